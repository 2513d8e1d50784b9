"""The models of profiles, the part of the configuration that is kube-scheduler's."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from profiles.config import plugin_args
from profiles.config.fields import Integer, KubeModel, Name, fail_on, repeats
from profiles.config.plugin_args import GANG_TOPOLOGY, Count, GangTopologyArgs, Percentage
from profiles.config.problems import ConfigError, Problem
from profiles.refusal import quote, suggest

_FILTERS = ("pre_filter", "filter")
_SCORES = ("pre_score", "score")
PLUGINS: dict[str, tuple[str, ...]] = {
    "DefaultBinder": ("bind",),
    "DefaultPreemption": ("pre_enqueue", "post_filter"),
    "DynamicResources": ("pre_enqueue", *_FILTERS, "post_filter", "reserve", "pre_bind"),
    "ImageLocality": ("score",),
    "InterPodAffinity": (*_FILTERS, *_SCORES),
    "NodeAffinity": (*_FILTERS, *_SCORES),
    "NodeName": ("filter",),
    "NodePorts": _FILTERS,
    "NodeResourcesBalancedAllocation": _SCORES,
    "NodeResourcesFit": (*_FILTERS, *_SCORES),
    "NodeUnschedulable": ("filter",),
    "NodeVolumeLimits": _FILTERS,
    "PodTopologySpread": (*_FILTERS, *_SCORES),
    "PrioritySort": ("queue_sort",),
    "SchedulingGates": ("pre_enqueue",),
    "TaintToleration": ("filter", *_SCORES),
    "VolumeBinding": (*_FILTERS, *_SCORES, "reserve", "pre_bind"),
    "VolumeRestrictions": _FILTERS,
    "VolumeZone": _FILTERS,
}
"""Each in-tree plugin, with the extension points that it serves."""

_NEWER_POINTS = {("DynamicResources", "score")}
"""What kube-scheduler allows only after 1.34."""

DEFAULT_MAX_BACKOFF = 10


def _unknown_plugin(name: str) -> str | None:
    if name in PLUGINS or name == GANG_TOPOLOGY:
        return None
    if name == "Coscheduling":
        return "Coscheduling is not in kube-scheduler. Remove it: Berth holds gangs itself."
    if not plugin_args.is_misspelt(name, [*PLUGINS, GANG_TOPOLOGY]):
        return None
    return f"{quote(name)} is not a plugin. {suggest(name, [*PLUGINS, GANG_TOPOLOGY])}"


class Plugin(KubeModel):
    """A plugin's name, and its weight in scoring."""

    name: Name
    weight: Count | None = None


class PluginSet(KubeModel):
    """The plugins that are enabled and disabled at one extension point."""

    enabled: list[Plugin] = []
    disabled: list[Plugin] = []

    def enables(self, name: str) -> bool:
        return any(plugin.name == name for plugin in self.enabled)

    def disables(self, name: str) -> bool:
        return any(plugin.name in (name, "*") for plugin in self.disabled)

    def problems_at(self, point: str) -> Iterator[Problem]:
        named = [(("enabled", i, "name"), plugin.name) for i, plugin in enumerate(self.enabled)]
        yield from repeats(named, "plugin")
        for path, name in named:
            if message := _unknown_plugin(name):
                yield Problem(path, message)
            elif (name, point) in _NEWER_POINTS:
                continue
            elif point not in ("multi_point", *PLUGINS.get(name, (point,))):
                yield Problem(path, f"{name} does not work here. Enable it under multiPoint.")


class Plugins(KubeModel):
    """A profile's plugins, by extension point."""

    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()

    @field_validator("*")
    @classmethod
    def _serve_their_point(cls, plugins: PluginSet, info: ValidationInfo) -> PluginSet:
        fail_on(plugins.problems_at(str(info.field_name)))
        return plugins

    def runs(self, name: str, point: str) -> bool:
        at_point: PluginSet = getattr(self, point)
        everywhere = self.multi_point.enables(name) or not self.multi_point.disables(name)
        return at_point.enables(name) or (everywhere and not at_point.disables(name))


class PluginConfig(KubeModel):
    """The arguments that a profile gives to one plugin."""

    name: Name
    args: dict[str, Any] = {}

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if message := _unknown_plugin(name):
            raise ValueError(message)
        return name

    @field_validator("args")
    @classmethod
    def _suit_the_plugin(cls, args: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        model = plugin_args.BY_PLUGIN.get(info.data.get("name", ""))
        return model.checked(args) if model else args


class Profile(KubeModel):
    """A kube-scheduler profile: a scheduler name, with its plugins and their arguments."""

    scheduler_name: Name = "default-scheduler"
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: Plugins = Plugins()
    plugin_config: list[PluginConfig] = []

    @field_validator("scheduler_name")
    @classmethod
    def _is_not_reserved(cls, name: str) -> str:
        if name == "aks-system":
            raise ValueError("aks-system is reserved for AKS's own pods. Choose another name.")
        return name

    @field_validator("plugins")
    @classmethod
    def _can_schedule(cls, plugins: Plugins) -> Plugins:
        fail_on(
            Problem((), f"kube-scheduler cannot start without {name}. Leave it enabled.")
            for name, point in (("PrioritySort", "queue_sort"), ("DefaultBinder", "bind"))
            if not plugins.runs(name, point)
        )
        return plugins

    @field_validator("plugin_config")
    @classmethod
    def _distinct(cls, entries: list[PluginConfig]) -> list[PluginConfig]:
        fail_on(repeats((((i, "name"), e.name) for i, e in enumerate(entries)), "plugin"))
        return entries

    @property
    def gang_topology(self) -> GangTopologyArgs:
        given = (entry.args for entry in self.plugin_config if entry.name == GANG_TOPOLOGY)
        return GangTopologyArgs.model_validate(next(given, {}))

    @property
    def ignored_resources(self) -> frozenset[str]:
        """The extended resources, and the groups of them, that NodeResourcesFit is to ignore."""
        given = (entry.args for entry in self.plugin_config if entry.name == "NodeResourcesFit")
        args: dict[str, Any] = next(given, {})
        return frozenset(
            (*args.get("ignoredResources", ()), *args.get("ignoredResourceGroups", ()))
        )

    def passed_through(self) -> list[str]:
        """Returns, in words, what Berth does not know and gives to kube-scheduler unchecked."""
        enabled = [
            (each.name, point) for point, plugins in self.plugins for each in plugins.enabled
        ]
        names = (*(name for name, _ in enabled), *(entry.name for entry in self.plugin_config))
        found = [f"the plugin {quote(n)}" for n in names if n not in (*PLUGINS, GANG_TOPOLOGY)]
        found += (
            f"{name} under {point}" for name, point in enabled if (name, point) in _NEWER_POINTS
        )
        for entry in self.plugin_config:
            newer = (
                model.newer(entry.args) if (model := plugin_args.BY_PLUGIN.get(entry.name)) else ()
            )
            found += (f"the argument {quote(key)} of {entry.name}" for key in newer)
        return list(dict.fromkeys(found))


def idle_ratio(args: dict[str, Any]) -> bool:
    """Whether NodeResourcesFit's arguments have a curve that their type does not use."""
    strategy = args.get("scoringStrategy") or {}
    return "requestedToCapacityRatio" in strategy and strategy["type"] != "RequestedToCapacityRatio"


class KubeSettings(KubeModel):
    """The fields of a KubeSchedulerConfiguration that users may set, as on AKS."""

    percentage_of_nodes_to_score: Percentage | None = None
    pod_initial_backoff_seconds: Annotated[Integer, Field(gt=0, le=3600)] = 1
    pod_max_backoff_seconds: Annotated[Integer, Field(le=3600)] = Field(
        DEFAULT_MAX_BACKOFF, validate_default=True
    )
    profiles: list[Profile] = []

    def check_as_new(self) -> None:
        """Raises `ConfigError` for what only a stored version may still have."""
        message = (
            "has no effect beside this type, and kube-scheduler 1.36 does not start with it. "
            "Remove it, or set type: RequestedToCapacityRatio."
        )
        where = "args", "scoringStrategy", "requestedToCapacityRatio"
        problems = [
            Problem(("profiles", i, "pluginConfig", j, *where), message)
            for i, profile in enumerate(self.profiles)
            for j, entry in enumerate(profile.plugin_config)
            if entry.name == "NodeResourcesFit" and idle_ratio(entry.args)
        ]
        if problems:
            raise ConfigError(problems)

    @field_validator("pod_max_backoff_seconds")
    @classmethod
    def _not_below_initial(cls, seconds: int, info: ValidationInfo) -> int:
        if seconds < (initial := info.data.get("pod_initial_backoff_seconds", 1)):
            raise ValueError(f"{seconds} is below podInitialBackoffSeconds, {initial}. Raise it.")
        return seconds

    @field_validator("profiles")
    @classmethod
    def _share_a_queue_sort(cls, profiles: list[Profile]) -> list[Profile]:
        sorts = [profile.plugins.queue_sort.model_dump() for profile in profiles]
        fail_on(
            Problem((i, "plugins", "queueSort"), "must be the same in every profile. Remove it.")
            for i, sort in enumerate(sorts)
            if sort != sorts[0]
        )
        return profiles
