"""The planner's outputs: actions to carry out, and answers about what a pod should carry.

All are immutable values, so nothing outside the planner can reach its state through one.
"""

from enum import StrEnum
from typing import NamedTuple, TypeAlias

from extender.planner.model.assignment import Option
from extender.planner.model.objects import Pod, WorkloadKey
from extender.planner.model.records import Admission, Claim
from profiles.policy import Flavor, QuotaKey
from profiles.workloads.submission import OwnerRef


class Admitted(NamedTuple):
    """The pods have quota and room, and are to be released to kube-scheduler."""

    workload: WorkloadKey
    pods: tuple[Pod, ...]
    option: Option


class Withdrawn(NamedTuple):
    """The pods have lost their admission and wait again. Their open bind calls must fail."""

    workload: WorkloadKey
    pods: tuple[Pod, ...]
    reason: str


class Commit(NamedTuple):
    """Every pod of an attempt is at the barrier. All are to be bound before the deadline."""

    attempt: int
    pods: tuple[Pod, ...]
    option: Option
    is_repair: bool
    deadline: float


class SyncPod(NamedTuple):
    """The planner wants something new of this pod: a write on it, or its eviction."""

    uid: str


class Cause(StrEnum):
    """Why Berth evicts. The values are Event reasons and metric labels."""

    PREEMPTED = "Preempted"
    OUT_OF_TIME = "MaxRuntimeExceeded"
    BEYOND_REPAIR = "RepairTimedOut"
    ROLLED_BACK = "StartUndone"
    NO_NODES = "ScaleUpTimedOut"
    UNPINNED = "PinGivenUp"
    NOT_READY = "ReadyTimedOut"
    YIELDED = "ResourceQuotaYielded"
    DRAINED = "QueueDrained"
    RESERVED = "ReservationStarted"


class Evict(NamedTuple):
    """The pods are chosen to go. `Planner.eviction_of` says when it is time to remove them."""

    id: int
    pods: tuple[Pod, ...]
    cause: Cause
    message: str
    owner: OwnerRef | None
    """The owner to suspend. With none, the pods go through the Eviction API."""
    preemptor: WorkloadKey | None
    max_grace: int | None = None
    """The longest grace period that the pods may have."""
    force: bool = False
    """A pod is deleted if a PodDisruptionBudget refuses its eviction."""
    last: frozenset[str] = frozenset()
    """For each gang that goes whole, the UID of the pod that goes last and records that."""
    policy: str = ""
    """For a preemption, the policy that allowed it."""

    @property
    def requeues(self) -> bool:
        """Whether Berth resumes the owner once its pods are gone. If not, a person must."""
        return self.cause is not Cause.OUT_OF_TIME


class Notice(NamedTuple):
    """Something that the pod's submitter should hear of, in an Event."""

    pod: Pod
    cause: str
    message: str


class Metered(NamedTuple):
    """A managed pod has begun or ceased to run, or what it is charged has changed."""

    pod: Pod
    queue: str | None
    charges: tuple[tuple[QuotaKey, int], ...]
    is_running: bool
    evicted_by: Evict | None
    at: float


class Rebooked(NamedTuple):
    """The nodes that were chosen for an advance reservation have changed."""

    name: str
    nodes: tuple[str, ...]


class Cancelled(NamedTuple):
    """A managed pod was deleted before it ran, and not by Berth."""

    pod: Pod
    at: float


Action: TypeAlias = (
    Admitted | Withdrawn | Commit | SyncPod | Evict | Notice | Metered | Cancelled | Rebooked
)


class Release(NamedTuple):
    """What an admitted pod should carry in place of its gate."""

    admission: Admission
    flavors: tuple[Flavor, ...]
    pin: str | None
    nominated_node: str | None


class Withhold(NamedTuple):
    """What an unbound pod with no admission should carry."""

    pod: Pod
    claim: Claim | None
    scaling: tuple[Flavor, ...]
    """The flavors whose autoscalers are to see the pod."""
    keeps_record: bool
    """Its old admission record must stay, to show a restart that its gang is partly bound."""


class Binding(NamedTuple):
    """Where a pod of a committed attempt is to be bound."""

    node: str
    admission: Admission
    fits: bool
    """False while the node has no room for the pod."""


class Verdict(NamedTuple):
    """The answer to one filter call."""

    passed: list[str]
    reason: str
    """Why the other nodes fail. It must not vary between calls, as a new text wakes the pod."""
    back_off: bool = False
    """Answer with an error, so that kube-scheduler tries again by the clock and not on events."""
