"""The phases of pods and of workloads, and the transitions that are allowed between them.

docs/architecture.md shows both tables, and a test keeps it equal to them.
"""

import logging
from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar

log = logging.getLogger(__name__)


class PodPhase(StrEnum):
    """Where a pod is on its way from the queue to the end of its run."""

    PENDING = "Pending"
    ADMITTED = "Admitted"
    AT_BARRIER = "AtBarrier"
    BINDING = "Binding"
    RUNNING = "Running"
    EVICTING = "Evicting"
    TERMINATING = "Terminating"
    OVERDUE = "Overdue"
    SUCCEEDED = "Succeeded"


class WorkloadPhase(StrEnum):
    """Where a gang or a lone pod stands as a whole. `lifecycle.phase` works it out."""

    PENDING = "Pending"
    STARTING = "Starting"
    BACKOFF = "Backoff"
    PARTLY_BOUND = "PartlyBound"
    ROLLING_BACK = "RollingBack"
    RUNNING = "Running"
    NOT_READY = "NotReady"
    REPAIRING = "Repairing"
    ENDED = "Ended"


Phase = TypeVar("Phase", PodPhase, WorkloadPhase)


def _table(kind: type[Phase], **rows: str) -> Mapping[Phase, tuple[Phase, ...]]:
    return {kind(phase): tuple(map(kind, row.split())) for phase, row in rows.items()}


# Any unbound pod may go straight to Running, as someone else may bind it.
POD_TRANSITIONS = _table(
    PodPhase,
    Pending="Admitted Running Evicting",
    Admitted="AtBarrier Pending Running",
    AtBarrier="Binding Admitted Pending Running",
    Binding="Running Pending",
    Running="Evicting Terminating Succeeded",
    Evicting="Running Terminating Succeeded",
    Terminating="Overdue",
    Overdue="",
    Succeeded="Running",
)

# Tenants add, delete and resize at will, so Pending, Running, NotReady, Repairing and Ended can
# follow any phase. The rows restrict the phases that only the planner brings about.
WORKLOAD_TRANSITIONS = _table(
    WorkloadPhase,
    Pending="Starting RollingBack Running NotReady Repairing Ended",
    Starting="Pending Backoff PartlyBound RollingBack Running NotReady Repairing Ended",
    Backoff="Pending RollingBack Running NotReady Repairing Ended",
    PartlyBound="Pending Starting Backoff RollingBack Running NotReady Repairing Ended",
    RollingBack="Pending Backoff Running NotReady Repairing Ended",
    Running="Pending Starting Backoff PartlyBound RollingBack NotReady Repairing Ended",
    NotReady="Pending Starting Backoff PartlyBound RollingBack Running Repairing Ended",
    Repairing="Pending Starting Backoff PartlyBound RollingBack Running NotReady Ended",
    Ended="Pending Backoff PartlyBound RollingBack Running NotReady Repairing",
)


def move(table: Mapping[Phase, tuple[Phase, ...]], old: Phase, new: Phase, name: object) -> Phase:
    """Returns the new phase. A transition that the table lacks is logged as an error."""
    if new is not old and new not in table[old]:
        log.error("illegal transition", extra={"of": str(name), "from": old, "to": new})
    return new
