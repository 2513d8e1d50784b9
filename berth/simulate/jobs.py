"""The work that is replayed, whether it comes from the cluster's history or from a file."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from berth.sandbox.nodes import GPU
from extender.planner.model.objects import Shape
from profiles import keys
from profiles.keys import Json
from profiles.priority import OwnClass
from profiles.topology import Topology
from profiles.workloads.submission import Owner, OwnerRef, Submission

DEFAULT_GRACE = 30
_JOB = Owner(OwnerRef("batch/v1", "Job", "", ""), {}, {}, None)


class Comeback(Enum):
    """What becomes of a job's pods once they are evicted."""

    REQUEUED = auto()
    """Berth suspends their owner and resumes it, so they wait again at their original age."""
    RECREATED = auto()
    """Their controller makes new ones, which wait as new work."""
    NONE = auto()
    """They are bare pods, and are gone."""


class PodSet(NamedTuple):
    """The pods of a job that are alike."""

    size: int
    shape: Shape
    """Its `charged_as` is set only for DRA's devices. Each configuration counts the rest itself."""
    abstains: bool = False
    """They are outside the gang's topology."""


class Job(NamedTuple):
    """A gang or a lone pod, as it was submitted. Times are in seconds, and points since 1970."""

    name: str
    submitted: float
    duration: float
    pod_sets: tuple[PodSet, ...]
    submission: Submission
    """What the rules see of it."""
    queues: tuple[str, ...] = ()
    """It goes to the first of these that exists, as by `berth move`, and else by the rules."""
    own_class: OwnClass | None = None
    gang_size: int = 0
    """How many of its pods must start together, or 0 for a lone pod."""
    topology: Topology | None = None
    """None for that of its profile."""
    limit: float | None = None
    active_deadline: int | None = None
    grace: int = DEFAULT_GRACE
    preempts: bool = True
    comeback: Comeback = Comeback.REQUEUED
    was_running: bool = False
    """It ran already when the replayed time began. Its duration is what was left of it."""

    def rounded(self, step: int) -> "Job":
        """Returns the job with its times on multiples of a step, to replay many events as one.

        Its start and its end are rounded, and not its duration, so that on average short jobs keep
        their length. Its limits are rounded up, so that they cut off no job that kept to them.
        """
        first, last = (
            round(at / step) * step for at in (self.submitted, self.submitted + self.duration)
        )
        limit = self.limit and math.ceil(self.limit / step) * step
        deadline = self.active_deadline and math.ceil(self.active_deadline / step) * step
        return self._replace(
            submitted=first, duration=last - first, limit=limit, active_deadline=deadline
        )


class Trace(NamedTuple):
    """The jobs to replay, in the order of their submission."""

    source: str
    jobs: Sequence[Job]
    warnings: Sequence[str] = ()
    recorded: Json | None = None
    """What became of the same jobs in the cluster, where that is known."""

    @property
    def period(self) -> tuple[float, float]:
        """The time over which use is measured, which is the same for every configuration.

        It ends with the last submission, as the cluster empties after that. So that a burst of jobs
        has a period too, it is at least as long as the longest job.
        """
        first, longest = self.jobs[0].submitted, max(job.duration for job in self.jobs)
        return first, max(self.jobs[-1].submitted, first + longest)


@lru_cache(maxsize=4096)
def plain_shape(cpu: int, memory: int, gpus: int) -> Shape:
    """Returns the shape of a pod that may run on any node. CPU is in thousandths of a core."""
    amounts = ("cpu", cpu), ("memory", memory), (GPU, gpus), ("pods", 1)
    return Shape(tuple(each for each in amounts if each[1]))


@lru_cache(maxsize=4096)
def plain_submission(namespace: str, user: str, priority: int | None) -> Submission:
    """Returns what the rules see of a Kubernetes Job with no labels but its priority."""
    labels = {} if priority is None else {keys.PRIORITY: str(priority)}
    return Submission(
        namespace,
        labels,
        {},
        "default",
        keys.DEFAULT_SCHEDULER,
        {},
        _JOB.ref,
        (_JOB,),
        creator=user,
    )
