"""Why a pod waits: every reason's stable code, and its wording.

Filter, Events, `berth status` and `berth explain` all show `Reason.text`. The text must not vary
while the cause stays the same, because kube-scheduler retries a pod at once on any new text.
"""

from enum import Enum
from typing import NamedTuple

from profiles import keys, limits


class Code(Enum):
    """A kind of reason: the code that programs see, and the template of its text."""

    def __init__(self, public: str, template: str) -> None:
        self.public, self.template = public, template

    def reason(self, detail: str = "", /, **facts: object) -> "Reason":
        return Reason(self, self.template.format(**facts), detail)

    UNPLANNED = "Unplanned", "waiting for its turn to be planned"
    PLANNING_FAILED = "PlanningFailed", "Berth failed to plan it. Its log says why."
    ADMITTED = "Admitted", "admitted; kube-scheduler is placing it"

    # The pod itself cannot be queued.
    INVALID = "Invalid", "{why}"
    NO_POD_GROUP = "PodGroupNotReady", "{why}"
    PAUSED = "Paused", f"it is paused by the label {keys.PAUSED}. `berth resume` ends that."
    OWNER_UNKNOWN = "OwnerUnknown", "its owner is being looked up"
    GATED = "SchedulingGated", "waits for the scheduling gate {gates} to be removed"
    HANDED_OFF = (
        "HandedOff",
        "queue {queue} now hands its pods to Kueue or KAI, which takes only new ones. "
        "Create it again.",
    )
    VOLUME = "VolumeNotReady", "its PersistentVolumeClaim {claim} {problem}"
    DEVICE_CLAIM = "ResourceClaimNotReady", "its ResourceClaim {claim} {problem}"
    REPLACED = "Replaced", "it is being replaced, so that its successor can try another {what}"

    # Its gang cannot be queued.
    INCOMPLETE = "GangIncomplete", "the gang has {has} of its {size} members. Create the rest."
    RESOURCE_QUOTA = (
        "ResourceQuotaExceeded",
        "the gang has {has} of its {size} members, and the namespace's ResourceQuota {name} allows "
        "no more {resource}",
    )
    GROUP_INCOMPLETE = "GroupIncomplete", "replica {group} has {has} of its {size} hosts"
    JOINS_LATER = "JoinsLater", "joins once the gang's first {size} members are bound"
    MISMATCH = "GangMismatch", "the gang's members disagree on {what}: {sides}. Make them the same."
    ROLLING_BACK = "RollingBack", "the members that were bound in a failed start are being evicted"
    BACKOFF = "Backoff", "will be tried again, after: {why}"
    TOO_MANY_SHAPES = "TooManyShapes", limits.TOO_MANY_SHAPES
    STOPPED = "ReadyTimedOut", "it was stopped, and pauses for {pause} s, as {why}"

    # It is bound, and does not run.
    NOT_READY = "NotReady", "{why}"

    # It is over a limit, or may not start for some other rule. `fit.limits` checks these.
    QUEUE_PAUSED = "QueuePaused", "queue {queue} is {state}, and admits nothing until it is resumed"
    STRICT_FIFO = "StrictFIFO", "queue {queue} starts work in strict order, and other work is ahead"
    USER_LIMIT = (
        "UserLimit",
        "needs {need} {resource}, and user {user} has too little left of the {limit} that queue "
        "{queue} allows each user",
    )
    OVER_USER_LIMIT = (
        "LargerThanUserLimit",
        keys.NEVER + ": needs {need} {resource}, and queue {queue} allows each user {limit}",
    )
    BUDGET_SPENT = "BudgetSpent", "{whose} has spent its budget of {budget}. It renews at {until}."
    BUDGET_SHORT = (
        "InsufficientBudget",
        "its run-time limit comes to {need}, and {whose} has less left of its budget of {budget}. "
        "It renews at {until}.",
    )
    OVER_BUDGET = (
        "LargerThanBudget",
        keys.NEVER + ": it would overspend the whole budget of {whose}, which is {budget}",
    )

    # It does not fit. `fit.failures` words what is short on each flavor.
    NEVER_FITS = "NeverFits", keys.NEVER + ": {failures}"
    NO_QUOTA = "InsufficientQuota", "{failures}"
    NO_ROOM = "InsufficientRoom", "{failures}"
    SET_ASIDE = "NodesReserved", "the nodes that it needs are set aside by {reservation}"
    RESERVED = "CapacityHeld", "the capacity that it needs is held"

    # Something is under way for it.
    PREEMPTING = "Preempting", "waits for the pods that it preempted to end"
    ROOM_KEPT = "RoomKept", "its room is kept"
    PINNED = "Pinned", "it waits for the nodes that it is pinned to, until its start times out"
    SCALING_UP = "ScalingUp", "waits for an autoscaler to add nodes of flavor {flavors}"
    SCALE_UP_LATE = (
        "ScaleUpTimedOut",
        "no nodes of flavor {flavors} came in time, and it still asks for them. "
        "Check the autoscaler, or create it again to try other flavors.",
    )


class NoPreemption(Enum):
    """Why work that does not fit preempts nobody, as a clause to add to its reason."""

    NEVER = "its preemptionPolicy is Never"
    PDB = "a PodDisruptionBudget protects pods that it could preempt"
    REFUSED = "it has stopped preempting, as kube-scheduler refused the room that was freed"


class Reason(NamedTuple):
    """Why one pod or workload waits."""

    code: Code
    text: str
    detail: str = ""
    """The part that changes as the cluster churns, or names others' work. Pods do not carry it."""

    def __str__(self) -> str:
        return self.text + self.detail

    def of_pod(self, name: str) -> "Reason":
        """Returns one member's reason as the reason of its whole gang."""
        return self._replace(text=f"pod {name}: {self.text}")

    def but(self, clause: NoPreemption | None, detail: str) -> "Reason":
        return (
            Reason(self.code, f"{self.text}; {clause.value}", detail + self.detail)
            if clause
            else self
        )


UNPLANNED = Code.UNPLANNED.reason()


def reason_fields(reason: Reason | None) -> dict[str, str | None]:
    """Returns a reason as JSON output has it."""
    return {"reason": str(reason or ""), "reason_code": reason.code.public if reason else None}
