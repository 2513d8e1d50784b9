"""The `berth config merge` command."""

import re
import sys

import yaml

from berth.cli import common, config_files
from berth.cli.common import Output, SingleScheduler
from berth.cli.config_files import Files
from profiles import keys


class _KubectlDumper(yaml.SafeDumper):
    """A YAML dumper that also quotes what only kubectl reads as a boolean or a number: y, 1e3."""


_KubectlDumper.add_implicit_resolver(
    "!typed-by-kubectl",
    re.compile(r"(?:[yYnN]|[-+]?(?:[\d_.]+(?:[eE][-+]?\d+)?|0[oOxXbB][\da-fA-F_]+))$"),
    list("yYnN+-.0123456789"),
)


def merge(files: Files, single_scheduler: SingleScheduler = False, output: Output = None) -> None:
    """Print the one SchedulerConfiguration that the files make, for GitOps. Needs no cluster."""
    from berth.config import versions

    config = config_files.check(files, single_scheduler)[0].config
    versions.check_size(config)
    resource = {
        "apiVersion": keys.API_VERSION,
        "kind": keys.CONFIG_KIND,
        "metadata": {"name": keys.CONFIG_NAME},
        "spec": config.dump(),
    }
    if output is common.Format.json:
        common.show(resource, output)
    else:
        yaml.dump(resource, sys.stdout, _KubectlDumper, sort_keys=False, allow_unicode=True)
