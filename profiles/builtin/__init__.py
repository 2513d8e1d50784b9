"""The profiles that every configuration has unless it redefines them."""

from functools import cache
from importlib import resources

import yaml

from profiles.config.kube_profile import Profile


@cache
def profiles() -> dict[str, Profile]:
    files = (file for file in resources.files(__name__).iterdir() if file.name.endswith(".yaml"))
    read = [Profile.model_validate(yaml.safe_load(file.read_bytes())) for file in files]
    return {p.scheduler_name: p for p in sorted(read, key=lambda p: p.scheduler_name)}
