"""A configuration in the form that routing and planning use: resolved, in scheduler units."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from profiles import builtin, keys, node_keys, selectors
from profiles.config import instance_config, models
from profiles.config.kube_profile import Profile
from profiles.config.problems import ConfigError, Problem
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.resources import Meter, Requests
from profiles.selectors import Requirement, Selector
from profiles.topology import Topology

_WORKLOAD_KEYS = ("workload-type", "namespace")
_SCHEDULING_MARGIN = 5
"""Seconds for kube-scheduler to get to a pod whose backoff has ended."""


@dataclass(frozen=True, slots=True, eq=False)
class Flavor:
    name: str
    on_nodes: Selector
    on_workloads: Selector
    hands_off: bool
    """Its pods are queued by Kueue or KAI, and not by Berth."""
    # The rest is written onto the flavor's pods.
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    tolerations: tuple[Json, ...]
    node_selector: Mapping[str, str]

    def serves(self, namespace: str, workload_type: str) -> bool:
        facts = {"namespace": namespace, "workload-type": workload_type}
        return selectors.matches(self.on_workloads, facts)


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    meters: tuple[Meter, ...]
    flavors: tuple[Flavor, ...]
    limits: Mapping[tuple[str, str], int]
    """By flavor and meter. What is absent is unlimited."""

    def measure(self, requests: Requests) -> list[tuple[Meter, int]]:
        return [(meter, amount) for meter in self.meters if (amount := meter.read(requests))]


@dataclass(frozen=True, slots=True, eq=False)
class Queue:
    name: str
    groups: tuple[Group, ...]
    preempts_own: bool

    @property
    def hands_off(self) -> bool:
        return any(flavor.hands_off for group in self.groups for flavor in group.flavors)


@dataclass(frozen=True, slots=True)
class Rule:
    number: int
    """From 1, as people count."""
    selector: Selector
    queue: Queue
    profile: str | None
    priority: models.PriorityPolicy | None


@dataclass(frozen=True, slots=True)
class GangDefaults:
    topology: Topology
    timeout: int
    """Seconds for a start that broke to be completed, before it is undone."""
    hold: int
    """Seconds for the members to assemble. Less than a backoff, and they may never meet."""


class Policy:
    def __init__(
        self,
        config: SchedulerConfig,
        *,
        single_scheduler: bool = False,
        past_profiles: Iterable[Profile] = (),
    ) -> None:
        """`past_profiles` are those of earlier versions, oldest first."""
        self.config = config
        self.single_scheduler = single_scheduler
        self.is_empty = not any(config.dump().values())
        self.flavors = {flavor.name: _flavor(flavor) for flavor in config.resource_flavors}
        self.queues = {queue.name: _queue(queue, self.flavors) for queue in config.resource_queues}
        self.profiles = builtin.profiles() | self._own_profiles()
        self.default_profile = self.rename(config.default_profile or keys.DEFAULT_PROFILE)
        self.rules = tuple(
            Rule(
                number,
                _selector(rule.selector),
                self.queues[rule.resource_queue],
                rule.profile and self.rename(rule.profile),
                rule.priority_policy,
            )
            for number, rule in enumerate(config.scheduling_rules, 1)
        )
        self.retired = {
            name: profile
            for profile in past_profiles
            if (name := profile.scheduler_name) not in (*self.profiles, keys.DEFAULT_SCHEDULER)
        }
        """Closed to new pods. A waiting pod cannot change its profile, so it keeps one of these."""
        known = self.profiles | self.retired
        self._gangs = {name: self._gang_defaults(profile) for name, profile in known.items()}

    def rename(self, profile: str) -> str:
        """A second scheduler must not answer to the name of the cluster's own."""
        if profile == keys.DEFAULT_SCHEDULER and not self.single_scheduler:
            return keys.DEFAULT_PROFILE
        return profile

    def gang_defaults(self, profile: str) -> GangDefaults:
        return self._gangs.get(profile) or self._gangs[keys.DEFAULT_PROFILE]

    def _own_profiles(self) -> dict[str, Profile]:
        named = {self.rename(profile.scheduler_name): profile for profile in self.config.profiles}
        if len(named) < len(self.config.profiles):
            message = (
                f"{keys.DEFAULT_SCHEDULER} becomes {keys.DEFAULT_PROFILE} in a second scheduler, "
                "and a profile has that name already. Rename one, or use --single-scheduler."
            )
            raise ConfigError([Problem(("profiles",), message)])
        return {name: p.model_copy(update={"scheduler_name": name}) for name, p in named.items()}

    def _gang_defaults(self, profile: Profile) -> GangDefaults:
        args = profile.gang_topology
        hold = max(args.timeout_seconds, self.config.pod_max_backoff_seconds + _SCHEDULING_MARGIN)
        return GangDefaults(Topology.read(args.topology_strategy), args.timeout_seconds, hold)


def _selector(expressions: list[models.MatchExpression]) -> Selector:
    return tuple(
        Requirement(each.key, models.OPERATORS[each.operator], tuple(each.values))
        for each in expressions
    )


def _flavor(flavor: models.ResourceFlavor) -> Flavor:
    selector = _selector(flavor.selector)
    extras = instance_config.read(flavor.advanced_instance_config)
    # `exists`, or `not_in` some other value, lets spot nodes in without asking for them.
    selects_spot = any(
        (operator == "In" and node_keys.SPOT in values)
        or (operator == "NotIn" and node_keys.ON_DEMAND in values and node_keys.SPOT not in values)
        for key, operator, values in selector
        if key == node_keys.MARKET_TYPE
    )
    return Flavor(
        name=flavor.name,
        on_nodes=(*(r for r in selector if r.key not in _WORKLOAD_KEYS), *extras.reservation),
        on_workloads=tuple(r for r in selector if r.key in _WORKLOAD_KEYS),
        hands_off=extras.hands_off,
        labels=extras.labels,
        annotations=extras.annotations,
        tolerations=(*extras.tolerations, *(node_keys.SPOT_TOLERATIONS if selects_spot else ())),
        node_selector=extras.node_selector,
    )


def _queue(queue: models.ResourceQueue, flavors: Mapping[str, Flavor]) -> Queue:
    groups = tuple(
        Group(
            meters=tuple(map(Meter.named, group.covered_resources)),
            flavors=tuple(flavors[flavor.name] for flavor in group.flavors),
            limits={
                (flavor.name, quota.name): Meter.named(quota.name).limit(quota.nominal_quota)
                for flavor in group.flavors
                for quota in flavor.resources
                if quota.nominal_quota is not None
            },
        )
        for group in queue.resource_groups
    )
    return Queue(queue.name, groups, queue.preemption.within_resource_queue == "lower_priority")
