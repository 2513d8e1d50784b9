"""The planner's mutable records: pods, workloads, attempts, queue entries and reservations.

They refer to each other, so they share a module. `lifecycle` makes their transitions.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from extender.planner.cache.charges import Usage
from extender.planner.cache.gang_topology import GangLayout
from extender.planner.cache.nodes import NodeInfo
from extender.planner.cache.use import Counted
from extender.planner.model import phases
from extender.planner.model.actions import Evict
from extender.planner.model.assignment import Choice, Option
from extender.planner.model.objects import Later, Pod, Shape, WorkloadKey
from extender.planner.model.ordering import QueueOrder, Tier, VictimOrder
from extender.planner.model.phases import PodPhase, WorkloadPhase
from extender.planner.model.reasons import Reason
from extender.planner.model.records import Admission, Claim, Domain
from profiles import resources
from profiles.policy import Flavor
from profiles.topology import Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import SUBMITTER

# Looking a member up on its enum costs several times as much, and these are read in every search.
_PENDING, _RUNNING = PodPhase.PENDING, PodPhase.RUNNING
_NO_LAYOUT = GangLayout(Topology(), None)


@dataclass(slots=True, eq=False)
class PodInfo:
    """A pod with its scheduling state. Only a managed pod is a member of a workload."""

    pod: Pod
    arrival: int
    """Orders pods created within one second."""
    workload: Workload | None = None
    phase: PodPhase = _PENDING
    node: NodeInfo | None = None
    """The node that it is bound to, or assumed on."""
    admission: Admission | None = None
    queue: str | None = None
    """The queue that it is charged to."""
    charges: Usage = ()
    counted: Counted | None = None
    assumed: AssumedPod | None = None
    """Set in the phases Admitted, AtBarrier and Binding."""
    entry: QueueEntry | None = None
    eviction: Eviction | None = None
    """Set from the phase Evicting on, or to cut a terminating pod's grace period short."""
    ends: float = math.inf
    """When its room is sure to be free."""
    claim: Claim | None = None
    pin: str | None = None
    """The only node that it can use. It counts from its admission, as the write may yet land."""
    offers: Offers | None = None
    expected: bool = False
    """It is a stand-in for a pod that does not exist yet, so that room can be reserved."""

    def enter(self, phase: PodPhase) -> None:
        self.phase = phases.move(phases.POD_TRANSITIONS, self.phase, phase, self.pod.name)

    @property
    def waits(self) -> bool:
        return self.phase is _PENDING and self.workload is not None

    @property
    def runs(self) -> bool:
        return self.phase is _RUNNING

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
    """The nodes that kube-scheduler has offered to filter for one pod."""

    latest: frozenset[str] | None = None
    """The nodes that it is known to accept."""
    ever: set[str] = field(default_factory=set)
    bursts: int = 0
    """How many calls each came right after the one before."""
    called_at: float = 0


class Stuck(NamedTuple):
    """Why an admitted pod cannot get as far as a bind call."""

    since: float
    why: str


@dataclass(slots=True, eq=False)
class AssumedPod:
    """The state of a pod that is admitted and not yet bound, as in kube-scheduler's cache."""

    member: PodInfo
    attempt: Attempt
    admission: Admission
    flavors: tuple[Flavor, ...]
    inside: bool
    """Its gang's topology applies to it."""
    released: bool = True
    """False while it waits for the target of its pod affinity to reach the barrier."""
    nominated: bool = False
    """Its `status.nominatedNodeName` is to name its node."""
    can_be_nominated: bool = True
    """False once the API server has refused that write."""
    refused: frozenset[NodeInfo] = frozenset()
    """The nodes that kube-scheduler was pointed at and would not take."""
    stuck: Stuck | None = None
    preempting: bool = False
    victims: Sequence[PodInfo] = ()
    """The victims that kube-scheduler chose for it, and that Berth is evicting."""

    @property
    def at_barrier(self) -> bool:
        return self.member.phase is not PodPhase.ADMITTED


@dataclass(slots=True, eq=False)
class Attempt:
    """Pods that were admitted together, and are bound together or not at all."""

    serial: int
    start: str
    """Its name in the admission records. An attempt that completes another shares its name."""
    workload: Workload
    option: Option
    deadline: float
    is_core: bool
    """It brings the gang up to its minimum, as opposed to adding to one that has it."""
    is_repair: bool
    assumed: dict[str, AssumedPod] = field(default_factory=dict)
    """The pods that are not yet bound, by UID."""
    at_barrier: int = 0
    clock_runs: bool = False
    """A pod has reached the barrier, so the deadline moves no more."""
    staged: bool = False
    """Some pods are not released yet."""
    committing: bool = False
    bound: int = 0

    @property
    def pods(self) -> tuple[Pod, ...]:
        return tuple(assumed.member.pod for assumed in self.assumed.values())


@dataclass(slots=True, eq=False)
class Eviction:
    """The state of one `Evict` action, shared by its pods."""

    action: Evict
    at: float
    group: Sequence[PodInfo]
    """The victims that were chosen together. Empty once the eviction cannot be cancelled."""
    is_due: bool
    """False until the preemptor's claim is stored."""


class EquivalenceKey(NamedTuple):
    """A key that is equal for queue entries which either all fit or all do not."""

    demand: Hashable
    """What the entry asks for, whoever asks."""
    submitter: Hashable
    """Its queue and namespace, and whatever else the queue's order and limits read of it."""
    time_needed: float
    """It matters only beside a reservation with a known start."""


@dataclass(slots=True, eq=False)
class QueueEntry:
    """Pods that wait to be admitted together."""

    workload: Workload
    members: list[PodInfo]
    order: QueueOrder
    equivalence_key: EquivalenceKey
    is_core: bool
    can_start: bool
    """False for an entry with stand-ins, which only reserves room."""
    is_queued: bool = True

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(member.pod.uid for member in self.members)

    @property
    def reservation(self) -> Reservation | None:
        return self.workload.reservations.get(self.key) if self.workload.reservations else None

    @property
    def as_owner(self) -> ReservationOwner:
        return ReservationOwner(self.workload.key, self.queue, self.user, self.order)

    @property
    def tier(self) -> Tier:
        return self.order.tier

    @property
    def priority(self) -> int:
        return self.order.priority

    @property
    def queue(self) -> str:
        return self.members[0].pod.queue or ""

    @property
    def user(self) -> str:
        return self.members[0].pod.user

    @property
    def preempts(self) -> bool:
        return all(member.pod.preempts for member in self.members)


class PodAssignment(NamedTuple):
    """One pod's node and flavors in a plan."""

    member: PodInfo
    node: NodeInfo | None
    """None on a node that is yet to come."""
    choice: Choice
    inside: bool
    """Its gang's topology applies to it."""
    domain: Domain = ()


class Plan(NamedTuple):
    """Flavors and nodes for every pod of a queue entry, and the quota that they take."""

    assignments: list[PodAssignment]
    option: Option
    charges: Usage
    borrows: int
    """The height of the cohort that it borrows from, or 0."""

    @property
    def scales(self) -> bool:
        return any(assigned.node is None for assigned in self.assignments)

    def shapes_by_node(self) -> dict[NodeInfo, list[Shape]]:
        shapes: dict[NodeInfo, list[Shape]] = {}
        for assigned in self.assignments:
            if assigned.node:
                shapes.setdefault(assigned.node, []).append(assigned.member.pod.shape)
        return shapes


class ReservationKind(StrEnum):
    """What a reservation waits for. The values are `hold` in `berth status`."""

    PREEMPTION = auto()
    SCALE_UP = auto()
    KNOWN_START = auto()
    """Run-time limits say when its owner can start."""
    OPEN_ENDED = auto()


class ReservationOwner(NamedTuple):
    """Whom a reservation is for. Its queue, user and order decide who must respect it."""

    workload: WorkloadKey
    queue: str
    user: str
    order: QueueOrder


@dataclass(slots=True, eq=False)
class Reservation:
    """Quota and room that are kept for waiting work. Users see it as held capacity."""

    id: tuple[str, ...]
    """The UIDs of the pods that it is for."""
    owner: ReservationOwner
    kind: ReservationKind
    plan: Plan
    awaits: set[PodInfo] = field(default_factory=set)
    """The pods that are to leave first. What they will free need not be kept free meanwhile."""
    starts_at: float = math.inf
    """For a known start, the time by which backfilled work must be gone."""
    ends_at: float = math.inf
    """When it is given up or planned again, if its owner has not started."""
    blockers: set[PodInfo] = field(default_factory=set)
    patience: float = 0
    """With no known start: each time that a blocker leaves, it lasts this many more seconds."""
    shapes: dict[NodeInfo, list[Shape]] = field(default_factory=dict)
    is_stale: bool = False
    """Something has happened that may allow a better plan."""
    planned_at: float = -math.inf

    @property
    def is_exclusive(self) -> bool:
        """Whether work of any priority must keep off it."""
        return self.kind in (ReservationKind.PREEMPTION, ReservationKind.SCALE_UP)

    @property
    def is_promised(self) -> bool:
        """Whether it counts against its user's limits and its budgets, as an admission does."""
        return self.is_exclusive or self.owner.order.tier is Tier.REPAIR

    @property
    def effect(self) -> object:
        """All that other entries see of it."""
        plan = self.plan
        return self.kind, self.starts_at, self.shapes, plan.charges, plan.borrows, self.awaits

    @property
    def is_ripe(self) -> bool:
        """Whether an exclusive reservation has nothing more to wait for."""
        return self.is_exclusive and (
            self.is_stale or (self.kind is ReservationKind.PREEMPTION and not self.awaits)
        )


@dataclass(slots=True)
class ReservationBackoff:
    """How a workload's open-ended reservations have fared."""

    reserved_since: float | None = None
    progress_at: float = 0
    stalls: int = 0
    immovable: set[str] = field(default_factory=set)
    """The UIDs of the pods that an earlier reservation waited for in vain."""
    resumes_at: float = 0


@dataclass(slots=True)
class AttemptBackoff:
    """When and how to try again, after an attempt that kube-scheduler would not complete."""

    failed_at: float = 0
    at: float = 0
    reason: str = ""
    avoid: set[Option] = field(default_factory=set)
    rounds: int = 0
    """How often every option has been tried."""
    wasted_victims: bool = False
    """Victims made way for it, and it failed all the same. It preempts no more until it changes."""


class PartialBind(NamedTuple):
    """An attempt that ended with some pods bound and others not."""

    start: str
    deadline: float


@dataclass(slots=True, eq=False)
class Workload:
    """A gang, or a lone pod. Each group of fields below has one module that changes it."""

    key: WorkloadKey
    members: dict[str, PodInfo] = field(default_factory=dict)

    # cache.state
    alarm: float | None = None
    generation: int = 0
    """The state's generation at the workload's latest change."""
    victim_order: VictimOrder | None = None
    reservations: dict[tuple[str, ...], Reservation] = field(default_factory=dict)

    # lifecycle.phase
    phase: WorkloadPhase | None = None

    # lifecycle.reconcile
    entries: list[QueueEntry] = field(default_factory=list)
    reason: Reason | None = None
    """Why some of its waiting pods have no queue entry."""

    # lifecycle.attempts
    attempts: list[Attempt] = field(default_factory=list)
    backoff: AttemptBackoff | None = None
    partial_bind: PartialBind | None = None
    rolled_back: frozenset[str] = frozenset()
    """The starts whose pods must not run, even one whose Binding lands late."""

    # cycle.apply sets these, and a completed attempt clears the first two.
    stall_backoff: ReservationBackoff | None = None
    has_preempted: bool = False
    rests_until: float = 0
    """After a costly search that found nothing, it makes no other until then."""

    # lifecycle.eviction
    spared_until: float = 0
    """Its eviction was refused, so other victims are chosen until then."""

    # cycle.recovery
    faults: int = 0
    quarantined_until: float = 0

    # lifecycle.repair. These last for one run of a gang.
    lost: list[PodInfo] = field(default_factory=list)
    """Stand-ins for the members that it has lost, the latest last."""
    finished: int = 0
    """How many members succeeded and have since been deleted."""
    submitter: PodInfo | None = None
    """A stand-in for the submitter pod that is yet to come."""
    had_submitter: bool = False
    broken_since: float | None = None
    """Since when its replacements have waited."""
    lost_since: float | None = None
    """Since when its lost members have been off their nodes."""

    # lifecycle.drivers
    grows_until: float = math.inf
    """Until when room is kept for the pods that it makes once it runs."""

    # lifecycle.readiness
    unready_since: float | None = None

    @property
    def gang(self) -> Gang | None:
        """The gang's settings, read from a member that has a say in its topology."""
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
        """Returns the running members that count towards the gang's size."""
        return [m for m in self.members.values() if m.runs and m.role != SUBMITTER]

    def shortfall(self, without: Container[PodInfo] = ()) -> Counter[str]:
        """Returns, by role, how far the gang is below its minimum.

        Workers that a driver makes later count only if some of them are to go.
        """
        balance = self._balance(without)
        for role, size, _ in self._later if without else ():
            if any(member.role == role and member in without for member in self.running()):
                balance[role] = balance.get(role, 0) + size
        return Counter({role: n for role, n in balance.items() if n > 0})

    def surplus(self) -> Counter[str]:
        """Returns, by role, how many members the gang can lose. If it is short of any, none."""
        balance = Counter(self._balance())
        declared = Counter({role: size for role, size, _ in self._later})
        return Counter() if +balance else -balance - declared

    @property
    def _later(self) -> tuple[Later, ...]:
        return next((member.pod.later for member in self.members.values()), ())

    def _balance(self, without: Container[PodInfo] = ()) -> dict[str, int]:
        """Returns the members missing, by role. Those that succeeded in this run are present."""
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
        """Returns a test of whether the gang's topology applies to a pod.

        In a gang that uses accelerators, it applies by default only to the pods that use them.
        """
        gang, pods = self.gang, [m.pod for m in (*self.live(), *self.lost)]
        if gang is None:
            return lambda _: True
        shapes = *(pod.shape for pod in pods), *(each.shape for each in self._later)
        asks = *(shape.requests for shape in shapes), gang.spec.min_resources
        everyone = gang.all_in_topology or not (
            gang.spec.accelerated or any(map(resources.accelerators, asks))
        )

        def is_inside(pod: Pod) -> bool:
            own = pod.gang or gang
            takes_part = not own.is_submitter and own.abstains <= gang.abstains
            return takes_part and (everyone or pod.shape.accelerators > 0)

        return is_inside

    def _placed_inside(self) -> Iterator[PodInfo]:
        if placed := self.placed():
            in_topology = self.in_topology()
            yield from (member for member in placed if in_topology(member.pod))

    def domain(self) -> Domain | None:
        """Returns the domain that the placed members are in, or None if any may be chosen."""
        gang = self.gang
        if gang is None or not (domain_keys := gang.topology.domain_keys):
            return ()
        for member in self._placed_inside():
            recorded = dict(member.admission.domain) if member.admission else {}
            if recorded.keys() >= set(domain_keys):
                return tuple((key, recorded[key]) for key in domain_keys)
            if member.node and (domain := member.node.domain(domain_keys)):
                return domain
        return None

    def layout(self, without: PodInfo | None = None, apart: tuple[str, ...] = ()) -> GangLayout:
        """Returns where the placed members are. The caller must not change it."""
        if (gang := self.gang) is None:
            return _NO_LAYOUT
        layout = GangLayout(gang.topology, gang.within_groups, apart)
        for member in self._placed_inside():
            if member.node and member is not without:
                recorded = dict(member.admission.domain) if member.admission else None
                layout.add(member.node, member.group, known=recorded)
        return layout

    def owed(self) -> int:
        """Returns how many members the running gang has lost, as opposed to having grown by."""
        admitted = [member.admission.size for member in self.running() if member.admission]
        missing = self.missing() if admitted else 0
        return max(min(missing, max(admitted) - (self.size - missing)), 0) if missing else 0

    @property
    def is_in_repair(self) -> bool:
        return self.owed() > 0

    @property
    def is_rolling_back(self) -> bool:
        return bool(self.rolled_back) and any(
            member.phase is PodPhase.EVICTING for member in self.members.values()
        )

    @property
    def keeps_records(self) -> bool:
        """Whether its unbound pods keep their admission records, to show a restart its state."""
        return self.partial_bind is not None or self.is_rolling_back
