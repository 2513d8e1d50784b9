"""A configuration in the form that routing and planning use: resolved, in scheduler units."""

import copy
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from profiles import keys, node_keys, quantity, selectors, times
from profiles.config import builtin, instance_config, models
from profiles.config.kube_profile import Profile
from profiles.config.problems import ConfigError, Problem
from profiles.config.scheduler_config import SchedulerConfig
from profiles.counting import Counting
from profiles.keys import Json
from profiles.organisation import Budget, Cohort, FairSharing, budget_of, cohort_of
from profiles.refusal import quote
from profiles.resources import QuotaResource, Requests
from profiles.selectors import Requirement, Selector, Taint, Toleration
from profiles.topology import Topology
from profiles.workloads.kinds import Kinds

_WORKLOAD_KEYS = ("workload-type", "namespace")
_SCHEDULING_MARGIN = 5
"""Seconds for kube-scheduler to get to a pod whose backoff has ended."""
_LIVE: WeakValueDictionary[object, Any] = WeakValueDictionary()
T = TypeVar("T")


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Flavor:
    """A resource flavor: a kind of node, and the metadata that its pods are given."""

    name: str
    on_nodes: Selector
    on_workloads: Selector
    hands_off: bool
    """Its pods are queued by Kueue or KAI, and not by Berth."""
    autoscaling: models.Autoscaling | None
    # The rest is written onto the flavor's pods.
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    tolerations: tuple[Json, ...]
    node_selector: Mapping[str, str]
    taints: tuple[Taint, ...] = ()
    """What a pod must tolerate to be given the flavor. It leaves out what the flavor tolerates."""

    def untolerated(self, tolerations: Iterable[Toleration]) -> Taint | None:
        own = list(tolerations) if self.taints else ()
        return next((t for t in self.taints if not any(each.tolerates(t) for each in own)), None)

    @property
    def scale_selector(self) -> dict[str, str]:
        """The node selector of a pod that waits for new nodes."""
        return {
            **self.node_selector,
            **(self.autoscaling.node_selector if self.autoscaling else {}),
        }

    def serves(self, namespace: str, workload_type: str) -> bool:
        facts = {"namespace": namespace, "workload-type": workload_type}
        return selectors.matches(self.on_workloads, facts)


class QuotaKey(NamedTuple):
    """What usage is counted by: a queue, a flavor and a resource."""

    queue: str
    flavor: str
    resource: str

    @property
    def flavor_resource(self) -> tuple[str, str]:
        return self[1:]


class Quota(NamedTuple):
    """The limits of one quota key, in scheduler units."""

    nominal: int
    lendable: int
    ceiling: float
    """The nominal quota and the borrowing limit together."""


@dataclass(frozen=True, slots=True, eq=False)
class ResourceGroup:
    """Resources that a pod takes from one flavor, with the flavors to try in order."""

    resources: tuple[QuotaResource, ...]
    flavors: tuple[Flavor, ...]
    quotas: Mapping[tuple[str, str], Quota]
    """By flavor and resource. What is absent is unlimited."""

    def measure(self, requests: Requests) -> list[tuple[QuotaResource, int]]:
        return [
            (resource, amount) for resource in self.resources if (amount := resource.read(requests))
        ]


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Queue:
    """A resource queue: its quotas, its cohort and its preemption policies."""

    name: str
    groups: tuple[ResourceGroup, ...]
    cohort: str | None
    preemption: models.PreemptionPolicy
    hold_after: int
    """Seconds that its work waits before capacity is held with no known start."""
    weight: float = 1
    user_limits: tuple[tuple[QuotaResource, int], ...] = ()
    """What each of its users may have at once, in scheduler units."""
    budget: Budget | None = None
    state: str = "open"
    is_strict_fifo: bool = False
    tries_next_flavor: bool = False
    """It takes a later flavor on nearer quota before it borrows on an earlier one."""

    @property
    def behaviour(self) -> object:
        """A value that is equal for queues which treat equal work alike, given equal quota."""
        return self.preemption, self.hold_after, self.tries_next_flavor

    @property
    def covered(self) -> frozenset[str]:
        return frozenset(resource.name for group in self.groups for resource in group.resources)

    @property
    def preempts_own(self) -> bool:
        return self.preemption.within_resource_queue != "never"

    @property
    def reclaims(self) -> bool:
        return self.cohort is not None and self.preemption.reclaim_within_cohort != "never"

    @property
    def hands_off(self) -> bool:
        return any(flavor.hands_off for group in self.groups for flavor in group.flavors)


NO_QUEUE = Queue("", (), None, models.PreemptionPolicy(), models.DEFAULT_HOLD_AFTER)
"""The settings for work that no rule routes."""


@dataclass(frozen=True, slots=True)
class Rule:
    """A scheduling rule, which routes the pods that it selects to a queue."""

    number: int
    """From 1, as people count. 0 stands for an operator's move, which overrides the rules."""
    selector: Selector
    queue: Queue
    profile: str | None
    priority: models.PriorityPolicy | None
    user_label: str | None
    resumes_suspended: bool


class AdvanceReservation(NamedTuple):
    """Nodes that are set aside from one time to another. It is a reservation in the manual."""

    name: str
    lead: float
    """From this time on, others start there only if they are sure to be gone by the start."""
    start: float
    end: float
    selector: Selector
    flavor: Flavor | None
    size: int | None
    """How many of the matching nodes it takes, or None for all."""
    queues: frozenset[str]
    """Who may use the nodes meanwhile. With none, it is maintenance."""

    def __str__(self) -> str:
        start, end = times.rfc_3339(self.start), times.rfc_3339(self.end)
        return f"reservation {quote(self.name)}, from {start} to {end}"


class GangDefaults(NamedTuple):
    """The settings that a profile gives its gangs."""

    topology: Topology
    timeout: int
    """Seconds for a start that broke to be completed, before it is undone."""
    assembly_timeout: int
    """Seconds for the members to assemble. Less than a backoff, and they may never meet."""
    repair_timeout: int | None
    ready_timeout: int
    """Seconds for which a member may fail to start its containers. 0 is no limit."""
    pins_jobs: bool


class Policy:
    """One version of the configuration, resolved for routing and planning."""

    def __init__(
        self,
        config: SchedulerConfig,
        *,
        single_scheduler: bool = False,
        past_profiles: Iterable[Profile] = (),
        past_cohorts: Mapping[str, str | None] = {},
        user_is_a_label: bool = False,
    ) -> None:
        """`past_profiles` and `past_cohorts` are those of earlier versions, oldest first.

        `user_is_a_label` is for a version stored by a release that had no users. In its selectors,
        `user` is a label like any other.
        """
        self.user_is_a_label = user_is_a_label
        self.config = config
        self.single_scheduler = single_scheduler
        self.is_empty = not any(config.dump().values())
        self.flavors = {f.name: _shared(_flavor(f), f) for f in config.resource_flavors}
        self.queues = {q.name: _queue(q, self.flavors) for q in config.resource_queues}
        """Policies share the objects of the flavors and queues that they define alike."""
        self.cohort_of = {**past_cohorts, **{name: q.cohort for name, q in self.queues.items()}}
        """By the name of a present or a former queue."""
        named = (*(q.cohort for q in self.queues.values()), *(c.parent for c in config.cohorts))
        self.cohorts = {name: Cohort(name) for name in named if name}
        self.cohorts |= {cohort.name: cohort_of(cohort) for cohort in config.cohorts}
        fair = config.fair_sharing
        self.fair_sharing = (
            FairSharing(times.duration(fair.half_life) or 0, fair.preemption) if fair else None
        )
        self.orders_by_share = bool(fair or config.cohorts)
        """Shares decide who is held for, as well as who goes first. Without it, age does."""
        self.has_draining_queues = any(q.state == "draining" for q in self.queues.values())
        self.priority_classes = {each.name: each.value for each in config.priority_classes}
        self.reservations = {r.name: _reservation(r, self.flavors) for r in config.reservations}
        self.autoscaling = frozenset(name for name, f in self.flavors.items() if f.autoscaling)
        self.quotas = {
            QuotaKey(queue.name, *key): quota
            for queue in self.queues.values()
            for group in queue.groups
            for key, quota in group.quotas.items()
        }
        self.profiles = builtin.under(config) | self._own_profiles()
        self.default_profile = self.rename(config.default_profile or keys.DEFAULT_PROFILE)
        self.rules = tuple(
            Rule(
                number,
                _selector(rule.selector),
                self.queues[rule.resource_queue],
                rule.profile and self.rename(rule.profile),
                rule.priority_policy,
                rule.user_label,
                rule.resume_suspended,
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
        self.gangs = {name: self._gang_defaults(profile) for name, profile in known.items()}
        self.kinds = Kinds(config.workload_kinds)
        self.counting = Counting(config.counts_as)
        self.own_names = {
            name: frozenset(each for each in queue.covered if "/" in each)
            for name, queue in self.queues.items()
        }
        """By queue, the extended resources and DeviceClasses that it covers by their own names."""
        self.ignored = {n: p.ignored_resources for n, p in known.items() if p.ignored_resources}
        """By profile, the resources and groups of them that need no room on a node."""
        rules: list[object] = [
            (
                r.selector,
                r.queue.name,
                r.queue.hands_off,
                r.priority,
                r.user_label,
                r.resumes_suspended,
            )
            for r in self.rules
        ]
        rules += [user_is_a_label and config.selects_on_user, self.priority_classes]
        rules.append(self.kinds.declared)
        names = (self.own_names, self.ignored)
        rules += [self.counting, *({k: sorted(v) for k, v in each.items() if v} for each in names)]
        # Work may have been moved to any queue.
        rules.append([name for name, queue in self.queues.items() if not queue.hands_off])
        self.routing = sys.intern(repr((rules, list(self.profiles), self.gangs, single_scheduler)))
        """Equal for policies that give every pod the same queue, priority, gang and shape."""

    def varied(self) -> "Policy":
        """Returns a copy for a dry run, whose queues, cohorts and reservations may be replaced."""
        twin = copy.copy(self)
        twin.queues, twin.cohorts = dict(self.queues), dict(self.cohorts)
        twin.reservations = dict(self.reservations)
        return twin

    def rename(self, profile: str) -> str:
        """A second scheduler must not answer to the name of the cluster's own."""
        if profile == keys.DEFAULT_SCHEDULER and not self.single_scheduler:
            return keys.DEFAULT_PROFILE
        return profile

    def gang_defaults(self, profile: str, timeout: int | None = None) -> GangDefaults:
        """`timeout` is the gang's own, if it has one."""
        defaults = self.gangs.get(profile) or self.gangs[keys.DEFAULT_PROFILE]
        if timeout is None:
            return defaults
        return defaults._replace(timeout=timeout, assembly_timeout=self._assembly_timeout(timeout))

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
        topology, timeout = Topology.read(args.topology_strategy), args.timeout_seconds
        # These can rule out a node behind the planner's back.
        narrows = any(
            c.name in ("NodeAffinity", "PodTopologySpread") for c in profile.plugin_config
        )
        pins = args.pin_jobs and not narrows
        return GangDefaults(
            topology,
            timeout,
            self._assembly_timeout(timeout),
            args.repair_timeout_seconds,
            args.ready_timeout_seconds,
            pins,
        )

    def _assembly_timeout(self, timeout: int) -> int:
        return max(timeout, self.config.pod_max_backoff_seconds + _SCHEDULING_MARGIN)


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
    taints = (
        Taint(t.key, t.value, t.effect)
        for t in flavor.node_taints
        if t.effect != "PreferNoSchedule"
    )
    tolerated = list(map(Toleration.read, extras.tolerations))
    return Flavor(
        name=flavor.name,
        on_nodes=(*(r for r in selector if r.key not in _WORKLOAD_KEYS), *extras.reservation),
        on_workloads=tuple(r for r in selector if r.key in _WORKLOAD_KEYS),
        hands_off=extras.hands_off,
        autoscaling=flavor.autoscaling,
        labels=extras.labels,
        annotations=extras.annotations,
        tolerations=(*extras.tolerations, *(node_keys.SPOT_TOLERATIONS if selects_spot else ())),
        node_selector=extras.node_selector,
        taints=tuple(t for t in taints if not any(each.tolerates(t) for each in tolerated)),
    )


def _queue(queue: models.ResourceQueue, flavors: Mapping[str, Flavor]) -> Queue:
    groups = tuple(
        ResourceGroup(
            resources=tuple(map(QuotaResource.named, group.covered_resources)),
            flavors=tuple(flavors[flavor.name] for flavor in group.flavors),
            quotas={
                (flavor.name, quota.name): limits
                for flavor in group.flavors
                for quota in flavor.resources
                if (limits := _quota(quota))
            },
        )
        for group in queue.resource_groups
    )
    per_user = ((QuotaResource.named(name), most) for name, most in queue.user_limits.items())
    made = Queue(
        queue.name,
        groups,
        queue.cohort_name,
        queue.preemption,
        queue.hold_after_seconds,
        float(quantity.parse(str(queue.weight))),
        tuple((resource, resource.limit(most)) for resource, most in per_user),
        budget_of(queue.budget),
        queue.state,
        queue.queueing_strategy == "strict_fifo",
        queue.flavor_fungibility.when_can_borrow == "try_next_flavor",
    )
    return _shared(made, queue, *(flavor for group in groups for flavor in group.flavors))


def _reservation(given: models.Reservation, flavors: Mapping[str, Flavor]) -> AdvanceReservation:
    start = times.moment(given.start)
    return AdvanceReservation(
        given.name,
        start - (times.duration(given.lead) or 0),
        start,
        start + (times.duration(given.duration) or 0),
        _selector(given.selector),
        flavors.get(given.flavor or ""),
        given.nodes,
        frozenset(given.queues),
    )


def _shared(made: T, definition: BaseModel, *parts: Flavor) -> T:
    """Returns the live object with this definition, so that `is` tells what a change touches."""
    found: T = _LIVE.setdefault((definition.model_dump_json(), parts), made)
    return found


def _quota(quota: models.ResourceQuota) -> Quota | None:
    if quota.nominal_quota is None:
        return None
    resource, lending, borrowing = (
        QuotaResource.named(quota.name),
        quota.lending_limit,
        quota.borrowing_limit,
    )
    nominal = resource.limit(quota.nominal_quota)
    return Quota(
        nominal,
        lendable=nominal if lending is None else resource.limit(lending),
        ceiling=math.inf if borrowing is None else nominal + resource.limit(borrowing),
    )
