"""What the planner remembers of pods and of the workloads that they make up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from extender.planner.cache.gang_topology import GangLayout
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.quota import Usage
from extender.planner.model.assignment import Option, Reservation
from extender.planner.model.objects import Pod, Scope
from extender.planner.model.records import Admission, Claim, Domain
from profiles.policy import Flavor
from profiles.topology import Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import SUBMITTER


@dataclass(slots=True, eq=False)
class PodInfo:
    """Any pod that the planner knows. Only a managed one has a workload."""

    pod: Pod
    arrival: int
    """Orders pods created within one second."""
    workload: Workload | None = None
    node: NodeInfo | None = None
    """Where it is bound, or where its slot is."""
    admission: Admission | None = None
    charges: Usage = ()
    assumed: AssumedPod | None = None
    """From its admission until it is bound."""
    entry: QueueEntry | None = None
    """Its place in line."""
    evicting: float | None = None
    """Since when Berth has been taking it off its node."""
    evicted_with: Sequence[PodInfo] = ()
    """For a victim, all of its unit. While none of them has gone, it can still be let off."""
    ends: float = math.inf
    """When its room is sure to be free."""
    claim: Claim | None = None
    pin: str | None = None
    """The only node that it can use. It counts from its admission, as the write may yet land."""
    offers: Offers | None = None
    told: str | None = None
    """The reason that is to be written on it."""
    expected: bool = False
    """It stands for a pod that does not exist yet, so that room can be kept for that pod."""

    @property
    def waits(self) -> bool:
        unplaced = self.pod.node_name is None and self.assumed is None
        return self.workload is not None and unplaced and self.evicting is None

    @property
    def runs(self) -> bool:
        pod = self.pod
        return pod.node_name is not None and not (pod.ending or pod.succeeded or self.evicting)

    @property
    def role(self) -> str:
        gang = self.pod.gang
        return gang.role if gang and (gang.spec.roles or gang.is_submitter) else ""

    @property
    def group(self) -> str:
        gang = self.pod.gang
        return gang.group if gang and gang.within_groups is not None else ""

    @property
    def age(self) -> tuple[float, int]:
        return self.pod.created, self.arrival


@dataclass(slots=True)
class Offers:
    """What kube-scheduler has offered a pod whose start once failed."""

    latest: frozenset[str] | None = None
    """Nodes that it is known to accept."""
    ever: set[str] = field(default_factory=set)
    bursts: int = 0
    """Calls that each came hard on the one before."""
    called_at: float = 0


@dataclass(slots=True, eq=False)
class AssumedPod:
    member: PodInfo
    attempt: Attempt
    admission: Admission
    flavors: tuple[Flavor, ...]
    inside: bool
    """Bound by its gang's topology."""
    released: bool = True
    """False while it waits for the target of its pod affinity to be held."""
    nominated: bool = False
    """kube-scheduler is to be pointed at the slot's node."""
    takes_hints: bool = True
    """False once the API server has refused one."""
    at_barrier: bool = False
    """kube-scheduler has chosen the slot's node, and its bind call is open."""
    refused: frozenset[NodeInfo] = frozenset()
    """Nodes that kube-scheduler was pointed at and would not take."""
    stuck: tuple[float, str] | None = None
    """Since when, and why, it cannot get as far as a bind call."""
    preempting: bool = False
    victims: Sequence[PodInfo] = ()
    """Those that kube-scheduler chose for it, and that Berth is removing."""


@dataclass(slots=True, eq=False)
class Attempt:
    """Members that were admitted together, and are bound together or not at all."""

    id: str
    workload: Workload
    option: Option
    deadline: float
    is_core: bool
    """It brings the gang up to its minimum, as opposed to adding to one that has it."""
    is_repair: bool
    assumed: dict[str, AssumedPod] = field(default_factory=dict)
    """By UID, of the members not yet bound."""
    at_barrier: int = 0
    clock_runs: bool = False
    """A member has been held, so the deadline moves no more."""
    staged: bool = False
    """Some members are not released yet."""
    committing: bool = False
    bound: int = 0


class EquivalenceKey(NamedTuple):
    """Equal for requests that either all fit or all do not."""

    kind: Hashable
    time_needed: float
    """It matters only beside a hold with a known start."""


class Tier(IntEnum):
    REPAIR = 0
    """For a gang that runs and lacks a pod. It takes up room and does no work, so it goes first."""
    NOMINATED = 1
    NEW = 2


@dataclass(slots=True, eq=False)
class QueueEntry:
    """Members that wait to be admitted together."""

    workload: Workload
    members: list[PodInfo]
    order: tuple[Tier, int, float, int]
    equivalence_key: EquivalenceKey
    is_core: bool
    can_start: bool
    """False for one that only keeps room."""
    is_queued: bool = True

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(member.pod.uid for member in self.members)

    @property
    def reservation(self) -> Reservation | None:
        return self.workload.reservations.get(self.key) if self.workload.reservations else None

    @property
    def tier(self) -> Tier:
        return self.order[0]

    @property
    def priority(self) -> int:
        return -self.order[1]

    @property
    def queue(self) -> str:
        return self.members[0].pod.queue or ""

    @property
    def pinned(self) -> list[PodInfo]:
        return [member for member in self.members if member.pin]

    @property
    def preempts(self) -> bool:
        return all(member.pod.preempts for member in self.members)


@dataclass(slots=True)
class ReservationBackoff:
    """How a workload's holds with no known start have fared."""

    blockers: set[PodInfo] = field(default_factory=set)
    """Those that its present hold is waiting out."""
    held_since: float | None = None
    progress_at: float = 0
    stalls: int = 0
    immovable: set[str] = field(default_factory=set)
    """The UIDs of those that an earlier hold waited for in vain."""
    resumes_at: float = 0


@dataclass(slots=True)
class AttemptBackoff:
    """After a start that kube-scheduler would not complete."""

    failed_at: float = 0
    at: float = 0
    reason: str = ""
    avoid: set[Option] = field(default_factory=set)
    rounds: int = 0
    """How often every option has been tried."""
    preempted_for: set[Option] = field(default_factory=set)
    """Victims made way for these, and the start still failed."""


class PartialBind(NamedTuple):
    """A start with some members bound and others not."""

    start: str
    deadline: float


class WorkloadKey(NamedTuple):
    namespace: str
    name: str
    identity: str
    """Tells a lone pod, or the gang of an owner, from others of the same name."""

    @classmethod
    def of(cls, pod: Pod) -> WorkloadKey | None:
        if pod.scope is not Scope.MANAGED:
            return None
        if pod.gang:
            return cls(pod.namespace, pod.gang.name, pod.gang.owner)
        return cls(pod.namespace, pod.name, pod.uid)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(slots=True, eq=False)
class Workload:
    """A gang, or a lone pod."""

    key: WorkloadKey
    members: dict[str, PodInfo] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    reason: str = ""
    """Why its waiting members have no place in line."""
    backoff: AttemptBackoff | None = None
    partial_bind: PartialBind | None = None
    rolled_back: frozenset[str] = frozenset()
    """Starts whose members must not run, even one whose Binding lands late."""
    alarm: float | None = None
    review: int = 0
    """The number of the latest that was asked for."""
    entries: list[QueueEntry] = field(default_factory=list)
    reservations: dict[tuple[str, ...], Reservation] = field(default_factory=dict)
    """By the key of their request, which they outlive."""
    stall_backoff: ReservationBackoff | None = None
    rests_until: float = 0
    """After a costly search that found nothing, it makes no other until then."""
    preempted_for: Option | None = None
    spared_until: float = 0
    """Its eviction was refused, so until then other victims are chosen."""
    tellings: tuple[int, float] = (0, 0)
    """How often its pods have been told why they wait, and when last."""
    victim_order: tuple[str, int, float, int] | None = None
    """While it runs: its queue, and its place among that queue's victims."""

    # These last for one run of a gang.
    lost: list[PodInfo] = field(default_factory=list)
    """Stand-ins for the members that it has lost, the latest last."""
    finished: int = 0
    """Members that succeeded and have since been deleted."""
    submitter: PodInfo | None = None
    had_submitter: bool = False
    broken_since: float | None = None
    """Since when its replacements have waited."""

    @property
    def gang(self) -> Gang | None:
        """As its members that have a say in the topology tell it."""
        fallback = None
        for member in self.members.values():
            if (gang := member.pod.gang) and (member.pod.node_name is None or member.runs):
                if not (gang.abstains or gang.is_submitter) and member.pod.shape.accelerators:
                    return gang
                if fallback is None or fallback.abstains or fallback.is_submitter:
                    fallback = gang
        return fallback

    @property
    def size(self) -> int:
        return gang.size if (gang := self.gang) else 1

    def live(self) -> list[PodInfo]:
        return [m for m in self.members.values() if m.assumed or m.waits or m.runs]

    def placed(self) -> list[PodInfo]:
        return [m for m in self.members.values() if m.assumed or m.runs]

    def running(self) -> list[PodInfo]:
        """Those that count towards the size."""
        return [m for m in self.members.values() if m.runs and m.role != SUBMITTER]

    def shortfall(self, without: Container[PodInfo] = ()) -> Counter[str]:
        """By role, how far it is below its minimum."""
        return Counter({role: n for role, n in self._balance(without).items() if n > 0})

    def surplus(self) -> Counter[str]:
        """By role, how many it can lose. A gang that is short of any has none to spare."""
        balance = Counter(self._balance())
        return Counter() if +balance else -balance

    def _balance(self, without: Container[PodInfo] = ()) -> dict[str, int]:
        """Members that succeeded in this run count as present."""
        gang = self.gang
        running = [member for member in self.running() if member not in without]
        if gang is None:
            return {"": 1 - len(running)}
        runs = {m.admission.run for m in running if m.admission}
        done = [
            m
            for m in self.members.values()
            if m.pod.succeeded and m.pod.record and m.pod.record.run in runs and m.role != SUBMITTER
        ]
        short = dict(gang.spec.roles) or {"": gang.size}
        for role in [member.role for member in running + done]:
            short[role] = short.get(role, 0) - 1
        short[""] = short.get("", 0) - (self.finished if running else 0)
        if gang.spec.remaining is not None:
            short[""] = min(short[""], gang.spec.remaining - len(running))
        return short

    def missing(self) -> int:
        return sum(count for count in self._balance().values() if count > 0)

    def in_topology(self) -> Callable[[Pod], bool]:
        """Whether the topology binds a pod. In a gang that uses accelerators, it binds those."""
        gang, pods = self.gang, [m.pod for m in (*self.live(), *self.lost)]
        if gang is None:
            return lambda _: True
        everyone = gang.all_in_topology or not (
            gang.spec.accelerated or any(pod.shape.accelerators for pod in pods)
        )

        def is_inside(pod: Pod) -> bool:
            own = pod.gang or gang
            takes_part = not own.is_submitter and own.abstains <= gang.abstains
            return takes_part and (everyone or pod.shape.accelerators > 0)

        return is_inside

    def domain(self) -> Domain | None:
        """Where the members that have nodes are. With none left, any domain may be chosen."""
        gang = self.gang
        if gang is None or not (domain_keys := gang.topology.domain_keys):
            return ()
        in_topology = self.in_topology()
        for member in self.placed():
            if not in_topology(member.pod):
                continue
            recorded = dict(member.admission.domain) if member.admission else {}
            if recorded.keys() >= set(domain_keys):
                return tuple((key, recorded[key]) for key in domain_keys)
            if member.node and (domain := member.node.domain(domain_keys)):
                return domain
        return None

    def layout(self, without: PodInfo | None = None) -> GangLayout:
        gang, in_topology = self.gang, self.in_topology()
        layout = (
            GangLayout(gang.topology, gang.within_groups) if gang else GangLayout(Topology(), None)
        )
        for member in self.placed() if gang else ():
            if member.node and member is not without and in_topology(member.pod):
                recorded = dict(member.admission.domain) if member.admission else None
                layout.add(member.node, member.group, known=recorded)
        return layout

    @property
    def keeps_records(self) -> bool:
        """After a restart, the records of its unbound members are what show a start half done."""
        return self.partial_bind is not None or bool(
            self.rolled_back and any(m.evicting and not m.pod.ending for m in self.members.values())
        )
