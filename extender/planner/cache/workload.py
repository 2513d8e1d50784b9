"""What the planner remembers of pods and of the workloads that they make up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from extender.planner.cache.gang_topology import Layout
from extender.planner.cache.nodes import Room
from extender.planner.cache.quota import Charges
from extender.planner.model.assignment import Hold, Option
from extender.planner.model.objects import Pod, Role
from extender.planner.model.records import Admission, Claim, Domain
from profiles.policy import Flavor
from profiles.topology import Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import SUBMITTER


@dataclass(slots=True, eq=False)
class Member:
    """Any pod that the planner knows. Only a managed one has a workload."""

    pod: Pod
    arrival: int
    """Orders pods created within one second."""
    workload: Workload | None = None
    room: Room | None = None
    """Where it is bound, or where its slot is."""
    admission: Admission | None = None
    charges: Charges = ()
    slot: Slot | None = None
    """From its admission until it is bound."""
    request: Request | None = None
    """Its place in line."""
    evicting: float | None = None
    """Since when Berth has been taking it off its node."""
    evicted_with: Sequence[Member] = ()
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
        unplaced = self.pod.node is None and self.slot is None
        return self.workload is not None and unplaced and self.evicting is None

    @property
    def runs(self) -> bool:
        pod = self.pod
        return pod.node is not None and not (pod.ending or pod.succeeded or self.evicting)

    @property
    def role(self) -> str:
        gang = self.pod.gang
        return gang.role if gang and (gang.crew.roles or gang.is_submitter) else ""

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
class Slot:
    member: Member
    start: Start
    admission: Admission
    flavors: tuple[Flavor, ...]
    inside: bool
    """Bound by its gang's topology."""
    released: bool = True
    """False while it waits for the target of its pod affinity to be held."""
    steered: bool = False
    """kube-scheduler is to be pointed at the slot's node."""
    takes_hints: bool = True
    """False once the API server has refused one."""
    held: bool = False
    """kube-scheduler has chosen the slot's node, and its bind call is open."""
    refused: frozenset[Room] = frozenset()
    """Nodes that kube-scheduler was pointed at and would not take."""
    stuck: tuple[float, str] | None = None
    """Since when, and why, it cannot get as far as a bind call."""
    preempting: bool = False
    victims: Sequence[Member] = ()
    """Those that kube-scheduler chose for it, and that Berth is removing."""


@dataclass(slots=True, eq=False)
class Start:
    """Members that were admitted together, and are bound together or not at all."""

    id: str
    workload: Workload
    option: Option
    deadline: float
    is_core: bool
    """It brings the gang up to its minimum, as opposed to adding to one that has it."""
    is_repair: bool
    slots: dict[str, Slot] = field(default_factory=dict)
    """By UID, of the members not yet bound."""
    held: int = 0
    clock_runs: bool = False
    """A member has been held, so the deadline moves no more."""
    staged: bool = False
    """Some members are not released yet."""
    committing: bool = False
    bound: int = 0


class Likeness(NamedTuple):
    """Equal for requests that either all fit or all do not."""

    kind: Hashable
    time_needed: float
    """It matters only beside a hold with a known start."""


class Rank(IntEnum):
    KEPT = 0
    """For a gang that runs and lacks a pod. It takes up room and does no work, so it goes first."""
    CLAIMED = 1
    NEW = 2


@dataclass(slots=True, eq=False)
class Request:
    """Members that wait to be admitted together."""

    workload: Workload
    members: list[Member]
    order: tuple[Rank, int, float, int]
    likeness: Likeness
    is_core: bool
    can_start: bool
    """False for one that only keeps room."""
    in_line: bool = True

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(member.pod.uid for member in self.members)

    @property
    def hold(self) -> Hold | None:
        return self.workload.holds.get(self.key) if self.workload.holds else None

    @property
    def rank(self) -> Rank:
        return self.order[0]

    @property
    def priority(self) -> int:
        return -self.order[1]

    @property
    def queue(self) -> str:
        return self.members[0].pod.queue or ""

    @property
    def pinned(self) -> list[Member]:
        return [member for member in self.members if member.pin]

    @property
    def preempts(self) -> bool:
        return all(member.pod.preempts for member in self.members)


@dataclass(slots=True)
class Patience:
    """How a workload's holds with no known start have fared."""

    blockers: set[Member] = field(default_factory=set)
    """Those that its present hold is waiting out."""
    held_since: float | None = None
    progress_at: float = 0
    stalls: int = 0
    immovable: set[str] = field(default_factory=set)
    """The UIDs of those that an earlier hold waited for in vain."""
    resumes_at: float = 0


@dataclass(slots=True)
class Retry:
    """After a start that kube-scheduler would not complete."""

    failed_at: float = 0
    at: float = 0
    reason: str = ""
    avoid: set[Option] = field(default_factory=set)
    rounds: int = 0
    """How often every option has been tried."""
    preempted_for: set[Option] = field(default_factory=set)
    """Victims made way for these, and the start still failed."""


class Unfinished(NamedTuple):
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
        if pod.role is not Role.MANAGED:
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
    members: dict[str, Member] = field(default_factory=dict)
    starts: list[Start] = field(default_factory=list)
    reason: str = ""
    """Why its waiting members have no place in line."""
    retry: Retry | None = None
    unfinished: Unfinished | None = None
    undone: frozenset[str] = frozenset()
    """Starts whose members must not run, even one whose Binding lands late."""
    alarm: float | None = None
    review: int = 0
    """The number of the latest that was asked for."""
    requests: list[Request] = field(default_factory=list)
    holds: dict[tuple[str, ...], Hold] = field(default_factory=dict)
    """By the key of their request, which they outlive."""
    patience: Patience | None = None
    rests_until: float = 0
    """After a costly search that found nothing, it makes no other until then."""
    preempted_for: Option | None = None
    spared_until: float = 0
    """Its eviction was refused, so until then other victims are chosen."""
    tellings: tuple[int, float] = (0, 0)
    """How often its pods have been told why they wait, and when last."""
    standing: tuple[str, int, float, int] | None = None
    """While it runs: its queue, and its place among that queue's victims."""

    # These last for one run of a gang.
    lost: list[Member] = field(default_factory=list)
    """Stand-ins for the members that it has lost, the latest last."""
    finished: int = 0
    """Members that succeeded and have since been deleted."""
    submitter: Member | None = None
    had_submitter: bool = False
    broken_since: float | None = None
    """Since when its replacements have waited."""

    @property
    def gang(self) -> Gang | None:
        """As its members that have a say in the topology tell it."""
        fallback = None
        for member in self.members.values():
            if (gang := member.pod.gang) and (member.pod.node is None or member.runs):
                if not (gang.abstains or gang.is_submitter) and member.pod.shape.accelerators:
                    return gang
                if fallback is None or fallback.abstains or fallback.is_submitter:
                    fallback = gang
        return fallback

    @property
    def size(self) -> int:
        return gang.size if (gang := self.gang) else 1

    def live(self) -> list[Member]:
        return [m for m in self.members.values() if m.slot or m.waits or m.runs]

    def placed(self) -> list[Member]:
        return [m for m in self.members.values() if m.slot or m.runs]

    def running(self) -> list[Member]:
        """Those that count towards the size."""
        return [m for m in self.members.values() if m.runs and m.role != SUBMITTER]

    def shortfall(self, without: Container[Member] = ()) -> Counter[str]:
        """By role, how far it is below its minimum."""
        return Counter({role: n for role, n in self._balance(without).items() if n > 0})

    def surplus(self) -> Counter[str]:
        """By role, how many it can lose. A gang that is short of any has none to spare."""
        balance = Counter(self._balance())
        return Counter() if +balance else -balance

    def _balance(self, without: Container[Member] = ()) -> dict[str, int]:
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
        short = dict(gang.crew.roles) or {"": gang.size}
        for role in [member.role for member in running + done]:
            short[role] = short.get(role, 0) - 1
        short[""] = short.get("", 0) - (self.finished if running else 0)
        if gang.crew.remaining is not None:
            short[""] = min(short[""], gang.crew.remaining - len(running))
        return short

    def missing(self) -> int:
        return sum(count for count in self._balance().values() if count > 0)

    def binds(self) -> Callable[[Pod], bool]:
        """Whether the topology binds a pod. In a gang that uses accelerators, it binds those."""
        gang, pods = self.gang, [m.pod for m in (*self.live(), *self.lost)]
        if gang is None:
            return lambda _: True
        everyone = gang.binds_all or not (
            gang.crew.accelerated or any(pod.shape.accelerators for pod in pods)
        )

        def is_bound(pod: Pod) -> bool:
            own = pod.gang or gang
            takes_part = not own.is_submitter and own.abstains <= gang.abstains
            return takes_part and (everyone or pod.shape.accelerators > 0)

        return is_bound

    def domain(self) -> Domain | None:
        """Where the members that have nodes are. With none left, any domain may be chosen."""
        gang = self.gang
        if gang is None or not (domain_keys := gang.topology.domain_keys):
            return ()
        binds = self.binds()
        for member in self.placed():
            if not binds(member.pod):
                continue
            recorded = dict(member.admission.domain) if member.admission else {}
            if recorded.keys() >= set(domain_keys):
                return tuple((key, recorded[key]) for key in domain_keys)
            if member.room and (domain := member.room.domain(domain_keys)):
                return domain
        return None

    def layout(self, without: Member | None = None) -> Layout:
        gang, binds = self.gang, self.binds()
        layout = Layout(gang.topology, gang.within_groups) if gang else Layout(Topology(), None)
        for member in self.placed() if gang else ():
            if member.room and member is not without and binds(member.pod):
                recorded = dict(member.admission.domain) if member.admission else None
                layout.add(member.room, member.group, known=recorded)
        return layout

    @property
    def keeps_records(self) -> bool:
        """After a restart, the records of its unbound members are what show a start half done."""
        return self.unfinished is not None or bool(
            self.undone and any(m.evicting and not m.pod.ending for m in self.members.values())
        )
