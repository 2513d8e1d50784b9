"""The script that writes the chart's copies of the manifests into the folder that it is given."""

import json
import sys
from pathlib import Path

import yaml

from berth.manifests import crds, policies, webhooks

_HEADER = "# Written by `make chart` from berth/manifests. Make changes there.\n"
_FILES = {
    "crd.yaml": [crds.CONFIGURATION],
    "policies.yaml": policies.OBJECTS,
    "webhooks.yaml": webhooks.installed(lambda path: {"service": {"path": path}}),
}

for name, objects in _FILES.items():
    # A pass through JSON makes shared parts come out in full, and not as YAML aliases.
    text = yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False, width=96)
    Path(sys.argv[1], name).write_text(_HEADER + text)
