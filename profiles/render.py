"""The renderer of the KubeSchedulerConfiguration file that kube-scheduler reads."""

from collections.abc import Collection
from typing import NamedTuple

from profiles import keys
from profiles.config.kube_profile import KubeSettings, Profile, idle_ratio
from profiles.config.plugin_args import GANG_TOPOLOGY, KUBE_API_VERSION
from profiles.keys import Json
from profiles.policy import Policy

_PRIORITIZE_WEIGHT = 30
"""kube-scheduler adds ten times the weight for each point, so five points outweigh the default
plugins' largest total of 1,400. Only gang members get points."""
_BIND_MARGIN = 60
"""Seconds for the Bindings that are under way when a gang's time runs out."""


class ClientTls(NamedTuple):
    """The TLS settings with which kube-scheduler calls the extender."""

    folder: str
    """Where kube-scheduler finds ca.crt, tls.crt and tls.key."""
    server_name: str
    """The name in the extender's certificate, by whatever address it is reached."""

    def entry(self) -> Json:
        # Paths are given, as kube-scheduler then rereads its certificate for each connection.
        files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
        paths = {key: f"{self.folder.rstrip('/')}/{name}" for key, name in files.items()}
        return {"enableHTTPS": True, "tlsConfig": {"serverName": self.server_name, **paths}}


def render(
    policy: Policy, extender_url: str, in_use: Collection[str] = (), tls: ClientTls | None = None
) -> Json:
    """Returns kube-scheduler's file. It keeps retired profiles that waiting pods have `in_use`."""
    profiles = {name: p for name, p in policy.retired.items() if name in in_use} | policy.profiles
    if policy.single_scheduler:
        profiles.setdefault(keys.DEFAULT_SCHEDULER, Profile(scheduler_name=keys.DEFAULT_SCHEDULER))
    longest_bind = max(
        gang.assembly_timeout + gang.timeout for gang in map(policy.gang_defaults, profiles)
    )
    given = policy.config.dump()
    rendered = [_for_kube_scheduler(profiles[name]) for name in sorted(profiles)]
    _share_queue_sort(rendered, [_for_kube_scheduler(p) for p in policy.config.profiles[:1]])
    # Whole nodes on the wire would cost far more, and kube-scheduler would score them as empty.
    extender = {"urlPrefix": extender_url.rstrip("/"), "nodeCacheCapable": True, "ignorable": False}
    extender |= tls.entry() if tls else {}
    return {
        "apiVersion": KUBE_API_VERSION,
        "kind": "KubeSchedulerConfiguration",
        # With the default, a second scheduler would wait for ever for the first one's lease.
        **({} if policy.single_scheduler else {"leaderElection": {"leaderElect": False}}),
        **{key: value for key, value in given.items() if key in KubeSettings.spellings()},
        "profiles": rendered,
        # Two entries, because bind is held open while a slow filter would stall every pod.
        "extenders": [
            extender
            | {
                "filterVerb": "filter",
                "prioritizeVerb": "prioritize",
                "preemptVerb": "preempt",
                "weight": _PRIORITIZE_WEIGHT,
                "httpTimeout": "10s",
            },
            extender | {"bindVerb": "bind", "httpTimeout": f"{longest_bind + _BIND_MARGIN}s"},
        ],
    }


def _for_kube_scheduler(profile: Profile) -> Json:
    rendered = profile.dump()
    for holder in (rendered, *rendered.get("plugins", {}).values()):
        for key in holder.keys() & {"pluginConfig", "enabled", "disabled"}:
            holder[key] = [entry for entry in holder[key] if entry["name"] != GANG_TOPOLOGY]
    for entry in rendered.get("pluginConfig", ()):
        if entry["name"] == "NodeResourcesFit" and idle_ratio(entry.get("args", {})):
            del entry["args"]["scoringStrategy"]["requestedToCapacityRatio"]
    return rendered


def _share_queue_sort(rendered: list[Json], users_first: list[Json]) -> None:
    """Gives all profiles, built-in ones too, the same `queueSort`, as kube-scheduler requires."""
    queue_sort = next((first.get("plugins", {}).get("queueSort") for first in users_first), None)
    for profile in rendered:
        if queue_sort:
            profile.setdefault("plugins", {})["queueSort"] = queue_sort
        elif profile.get("plugins", {}).get("queueSort"):
            # This is a retired profile, and `queueSort` may be its only source of PrioritySort.
            del profile["plugins"]["queueSort"]
            everywhere = profile["plugins"].setdefault("multiPoint", {}).setdefault("enabled", [])
            if all(plugin["name"] != "PrioritySort" for plugin in everywhere):
                everywhere.append({"name": "PrioritySort"})
