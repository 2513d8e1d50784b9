"""The built-in profiles, which every configuration has unless it redefines them."""

from functools import cache
from importlib import resources

import yaml

from profiles.config.kube_profile import KubeSettings, Profile


@cache
def profiles() -> dict[str, Profile]:
    files = (file for file in resources.files(__name__).iterdir() if file.name.endswith(".yaml"))
    read = [Profile.model_validate(yaml.safe_load(file.read_bytes())) for file in files]
    return {p.scheduler_name: p for p in sorted(read, key=lambda p: p.scheduler_name)}


def under(settings: KubeSettings) -> dict[str, Profile]:
    """Returns the built-in profiles, without their own sample size if `settings` gives one."""
    if settings.percentage_of_nodes_to_score is None:
        return profiles()
    unset = {"percentage_of_nodes_to_score": None}
    return {name: profile.model_copy(update=unset) for name, profile in profiles().items()}
