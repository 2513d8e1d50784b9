"""Tries a change on a copy of the planner, to see whether a waiting entry then starts."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, QueueEntry, ReservationKind
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced
from extender.planner.views import dry_run
from extender.planner.views.savepoint import Savepoint
from profiles.policy import Policy

Change: TypeAlias = Callable[[Planner], Iterator[str | None]]
"""A change to a copy. It yields None to pause, and the UID of each pod that is to start."""

_MOST_STEPS = 100_000
"""What the trials of one question may take, besides its first copy. It is some seconds' worth."""
_SLICE = 10
"""The steps that a slice of a search or of a rollback counts as. An event is one step."""


class Allowance:
    """The copy and the steps that one question's trials share, whatever its workloads."""

    def __init__(self, steps: int = _MOST_STEPS) -> None:
        self.steps = steps
        self._copy: _Copy | None = None

    def fresh_copy(self, state: ClusterState, entry: QueueEntry, now: float) -> Sliced[Planner]:
        """Returns the copy at rest, with no trace of an earlier trial."""
        copy = self._copy
        if copy and copy.policy is state.policy and entry.workload.generation <= copy.generation:
            for _ in copy.savepoint.roll_back():
                self.steps -= _SLICE // 2
                yield
            return copy.planner
        self.steps -= len(state.pods) if copy else 0
        yield from self.close()
        policy, generation, savepoint = state.policy, state.generation, Savepoint()
        planner = yield from dry_run.of(state, now)
        yield from dry_run.come_to_rest(planner, now)
        yield from savepoint.take(planner)
        self._copy = _Copy(planner, savepoint, policy, generation)
        return planner

    def close(self) -> Sliced[None]:
        """Frees the copy, with pauses."""
        copy, self._copy = self._copy, None
        if copy:
            yield from copy.savepoint.close()
            yield from dry_run.close(copy.planner)


class _Copy(NamedTuple):
    """A dry run, with the configuration and the generation of the state that it was made from."""

    planner: Planner
    savepoint: Savepoint
    policy: Policy
    generation: int


class Outcome(NamedTuple):
    """What became of the pods in one trial."""

    state: ClusterState
    """It lasts until the next trial."""
    starts: bool
    """They are admitted, or will be once the pods that are leaving for them have gone."""
    victims: int
    waiting: QueueEntry | None


class Trials:
    """The trials of changes that are meant to start one entry."""

    def __init__(
        self, state: ClusterState, entry: QueueEntry, now: float, allowance: Allowance
    ) -> None:
        self._state, self._entry, self._now, self._allowance = state, entry, now, allowance
        self._uids = [member.pod.uid for member in entry.members if not member.expected]
        self.is_cut_short = False
        """A search or a trial was left out or broken off, as it would have taken too long."""

    def run(self, change: Change) -> Sliced[Outcome | None]:
        """Returns None if the allowance runs out."""
        allowance = self._allowance
        if allowance.steps > 0:
            planner = yield from allowance.fresh_copy(self._state, self._entry, self._now)
            work = self._run(planner, change)
            while allowance.steps > 0:
                allowance.steps -= 1 if planner.is_busy else _SLICE
                try:
                    next(work)
                except StopIteration as done:
                    outcome: Outcome = done.value
                    return outcome
                yield
        self.is_cut_short = True
        return None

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

    def _run(self, planner: Planner, change: Change) -> Sliced[Outcome]:
        uids = []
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
