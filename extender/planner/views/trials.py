"""Tries a change on a copy of the planner, to see whether a waiting entry then starts."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, ReservationKind
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced
from extender.planner.views import dry_run

T = TypeVar("T")

Change: TypeAlias = Callable[[Planner], Iterator[str | None]]
"""A change to a copy. It yields None to pause, and the UID of each pod that is to start."""

_MOST_STEPS = 150_000
"""The steps after which no further copy is made. A copy takes one a node and three a pod."""
_CHEAP = 3000
"""Nodes and pods, up to which there are steps to spare for trying smaller changes too."""


class Allowance:
    """The steps that the trials of one question may still take, whatever workloads it is about."""

    def __init__(self) -> None:
        self.steps = _MOST_STEPS

    def spend_on(self, work: Sliced[T]) -> Sliced[T]:
        while True:
            self.steps -= 1
            try:
                next(work)
            except StopIteration as done:
                result: T = done.value
                return result
            yield


class Outcome(NamedTuple):
    """What became of the pods in one trial."""

    state: ClusterState
    starts: bool
    """They are admitted, or will be once the pods that are leaving for them have gone."""
    victims: int
    waiting: QueueEntry | None


class Trials:
    """The trials of changes that are meant to start one entry."""

    def __init__(
        self, state: ClusterState, entry: QueueEntry, now: float, allowance: Allowance
    ) -> None:
        self._state, self._now, self._allowance = state, now, allowance
        self._uids = [member.pod.uid for member in entry.members if not member.expected]
        self.is_cut_short = False
        """A trial was left out for want of steps."""

    @property
    def are_cheap(self) -> bool:
        return len(self._state.pods) + len(self._state.nodes.by_name) <= _CHEAP

    def run(self, change: Change) -> Sliced[Outcome | None]:
        """Returns None if the allowance is spent."""
        if self._allowance.steps <= 0:
            self.is_cut_short = True
            return None
        return (yield from self._allowance.spend_on(self._run(change)))

    def least(
        self, changes: Callable[[int], Change], guess: int, most: int
    ) -> Sliced[tuple[int, int] | None]:
        """Returns the smallest step up to `most` whose change works, with its number of victims.

        A step that preempts more pods than one which is known to work does not count.
        """
        fails, step, stride, found = -1, guess, 1, None
        while fails < step <= most and (found is None or step < found[0]):
            if (outcome := (yield from self.run(changes(step)))) is None:
                break
            if outcome.starts and (found is None or outcome.victims <= found[1]):
                found = step, outcome.victims
                step = step - 1 if step == guess else (fails + step) // 2
            elif found:
                fails, step = step, (step + found[0]) // 2
            else:
                fails, step, stride = step, min(step + stride, most), stride * 4
            del outcome
            # The guess is what the entry alone would need, so less is seldom worth a large copy.
            if not self.are_cheap and (step < guess or found is None):
                break
        return found

    def resubmission(self, pods: Sequence[Pod]) -> Change:
        """Returns the change that deletes the entry's workload, and creates these pods anew."""

        def change(planner: Planner) -> Iterator[str | None]:
            member = next(filter(None, map(planner.state.pods.get, self._uids)), None)
            for uid in list(member.workload.members) if member and member.workload else ():
                planner.drop_pod(uid, self._now)
                yield None
            for pod in pods:
                uid = f"again-{pod.uid}"
                new = pod._replace(uid=uid, created=self._now, node_name=None, bound_at=None)
                planner.put_pod(new._replace(record=None, claim=None, pin=None), self._now)
                yield uid if pod.uid in self._uids or pod.node_name else None

        return change

    def _run(self, change: Change) -> Sliced[Outcome]:
        planner, uids = (yield from dry_run.of(self._state, self._now)), []
        for uid in change(planner):
            uids += [uid] if uid else []
            yield
        evictions = yield from dry_run.come_to_rest(planner, self._now)
        members = list(filter(None, map(planner.state.pods.get, uids or self._uids)))
        # Once they run, work of a higher priority may take their room at once.
        for member in members:
            if member.assumed and member.node:
                planner.note_bound(member.pod.uid, member.node.name, self._now)
            yield
        evictions += yield from dry_run.come_to_rest(planner, self._now)
        waiting = [member for member in members if not _is_provided_for(member)]
        workloads = {member.workload.key for member in members if member.workload}
        victims = sum(len(each.pods) for each in evictions if each.preemptor in workloads)
        entry = waiting[0].entry if waiting else None
        return Outcome(planner.state, bool(members) and not waiting, victims, entry)


def _is_provided_for(member: PodInfo) -> bool:
    own = member.entry.reservation if member.entry else None
    return bool(member.runs or member.assumed or (own and own.kind is ReservationKind.PREEMPTION))
