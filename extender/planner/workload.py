"""What the planner remembers of pods and of the workloads that they make up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from extender.planner.admission import Admission, Domain
from extender.planner.facts import Pod, Role
from extender.planner.fleet import Room
from extender.planner.quota import Charges
from profiles.policy import Flavor
from profiles.workloads.gangs import Gang

Option: TypeAlias = tuple[frozenset[str], Domain]
"""A way to start a workload: its flavors and its domain."""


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
    evicting: bool = False
    offers: Offers | None = None

    @property
    def waits(self) -> bool:
        return self.workload is not None and self.pod.node is None and self.slot is None

    @property
    def runs(self) -> bool:
        pod = self.pod
        return pod.node is not None and not (pod.ending or pod.succeeded or self.evicting)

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


@dataclass(slots=True, eq=False)
class Start:
    """Members that were admitted together, and are bound together or not at all."""

    id: str
    workload: Workload
    option: Option
    deadline: float
    slots: dict[str, Slot] = field(default_factory=dict)
    """By UID, of the members not yet bound."""
    held: int = 0
    clock_runs: bool = False
    """A member has been held, so the deadline moves no more."""
    staged: bool = False
    """Some members are not released yet."""
    committing: bool = False
    bound: int = 0


@dataclass(slots=True, eq=False)
class Request:
    """Members that wait to be admitted together."""

    workload: Workload
    members: list[Member]
    order: tuple[bool, int, float, int]
    likeness: Hashable
    """Equal for requests that either all fit or all do not."""
    in_line: bool = True


@dataclass(slots=True)
class Retry:
    """After a start that kube-scheduler would not complete."""

    failed_at: float = 0
    at: float = 0
    reason: str = ""
    avoid: set[Option] = field(default_factory=set)
    rounds: int = 0
    """How often every option has been tried."""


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

    @property
    def gang(self) -> Gang | None:
        return next((member.pod.gang for member in self.live()), None)

    @property
    def size(self) -> int:
        return gang.size if (gang := self.gang) else 1

    def live(self) -> list[Member]:
        return [m for m in self.members.values() if m.pod.node is None or m.runs]

    def placed(self) -> list[Member]:
        return [m for m in self.members.values() if m.slot or m.runs]

    def started(self) -> int:
        """Members that count towards the size: the running, and the finished of their run."""
        running = [m for m in self.members.values() if m.runs]
        runs = {m.admission.run for m in running if m.admission}
        done = (m.pod.record for m in self.members.values() if m.pod.succeeded)
        return len(running) + sum(1 for record in done if record and record.run in runs)

    def outsiders(self) -> set[Member]:
        """In a gang that uses accelerators, the members that use none."""
        live, gang = self.live(), self.gang
        plain = {m for m in live if not m.pod.shape.accelerators}
        return set() if gang is None or gang.binds_all or len(plain) == len(live) else plain

    def domain(self) -> Domain | None:
        """Where the members that have nodes are. With none left, any domain may be chosen."""
        gang = self.gang
        if gang is None or not (domain_keys := gang.topology.domain_keys):
            return ()
        outsiders = self.outsiders()
        for member in self.placed():
            if member in outsiders:
                continue
            if member.admission and tuple(dict(member.admission.domain)) == domain_keys:
                return member.admission.domain
            if member.room and (domain := member.room.domain(domain_keys)):
                return domain
        return None

    def footprint(self, without: Member | None = None) -> Counter[Room]:
        """How many members that the topology binds are on each node."""
        outsiders = self.outsiders()
        return Counter(
            m.room for m in self.placed() if m.room and m is not without and m not in outsiders
        )

    @property
    def keeps_records(self) -> bool:
        """After a restart, the records of its unbound members are what show a start half done."""
        return self.unfinished is not None or bool(
            self.undone and any(m.evicting and not m.pod.ending for m in self.members.values())
        )
