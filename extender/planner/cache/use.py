"""Use over time: what each user has and has lately had, and what each budget has spent.

A tally keeps a rate, and is settled only when the rate changes, so time costs nothing by itself.
Amounts are in scheduler units, by the names of pods' requests.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from extender.planner.cache.cohort_tree import CohortTree, TreeNode
from extender.planner.model.past_use import PastRow, PastUse
from extender.planner.slicing import Sliced
from profiles import times
from profiles.policy import Policy
from profiles.resources import Requests

MAX_IDLE_USERS = 10_000
"""Of the users who run nothing, the past use of this many is kept, the heaviest first."""

_DEFAULT_HALF_LIFE = 7 * times.DAY
_NEGLIGIBLE = 1e-7
"""A mean number of pods. One pod for a second of a week is more."""


class Counted(NamedTuple):
    """A placed pod as the tallies count it."""

    queue: str
    user: str
    amounts: Requests
    is_bound: bool
    ends: int | None
    """When its run-time limit ends it."""


class Decaying:
    """A mean of a rate, in which the past counts for half as much after each half-life."""

    __slots__ = ("at", "mean", "rate")

    def __init__(self, at: float) -> None:
        self.at = at
        self.rate: dict[str, int] = {}
        self.mean: dict[str, float] = {}

    def mean_at(self, now: float, half_life: float) -> dict[str, float]:
        if now <= self.at:
            return self.mean
        left = 0.5 ** ((now - self.at) / half_life) if half_life else 0
        mean = {name: amount * left for name, amount in self.mean.items()}
        _add(mean, self.rate.items(), 1 - left)
        return mean

    def settle(self, now: float, half_life: float) -> None:
        self.mean, self.at = self.mean_at(now, half_life), max(now, self.at)


class Spending:
    """What one queue or cohort has used in this day, week and month, and has yet to use."""

    __slots__ = ("at", "ends", "limited", "rate", "totals")

    def __init__(self, at: float) -> None:
        self.at = at
        self.rate: dict[str, int] = {}
        self.totals: dict[times.Period, dict[str, float]] = {each: {} for each in times.PERIODS}
        self.limited: dict[str, int] = {}
        self.ends: dict[str, int] = {}
        """Of the pods with a run-time limit: their amounts, and each amount times its end."""

    def spent(self, period: times.Period, now: float) -> dict[str, float]:
        start, _ = times.bounds(period, times.day_of(max(now, self.at)))
        total = dict(self.totals[period]) if self.at >= start else {}
        _add(total, self.rate.items(), max(now - max(self.at, start), 0))
        return total

    def committed(self, now: float) -> dict[str, float]:
        """Returns what the pods with a run-time limit will use if they run to it."""
        return {name: max(self.ends[name] - now * n, 0) for name, n in self.limited.items()}

    def settle(self, now: float) -> None:
        if now > self.at:
            self.totals, self.at = {p: self.spent(p, now) for p in times.PERIODS}, now


class Use:
    """The tallies of all users, queues and cohorts. They are kept whatever the configuration."""

    def __init__(self, policy: Policy, tree: CohortTree) -> None:
        self.current: dict[tuple[str, str], dict[str, int]] = {}
        """By queue and user, what is admitted or bound."""
        self.users: dict[tuple[str, str], Decaying] = {}
        """By queue and user, what is bound."""
        self.borrowing: dict[tuple[str, str], Decaying] = {}
        """By the kind and name of a tree node, what it borrows of each quota resource."""
        self._queues: dict[str, Spending] = {}
        self._cohorts: dict[TreeNode, Spending] = {}
        self._prunes_at = MAX_IDLE_USERS
        self.half_life: float = _DEFAULT_HALF_LIFE
        self.set_policy(policy, tree, 0)

    def set_policy(self, policy: Policy, tree: CohortTree, now: float) -> None:
        half_life = policy.fair_sharing.half_life if policy.fair_sharing else _DEFAULT_HALF_LIFE
        for tally in self.users.values() if half_life != self.half_life else ():
            tally.settle(now, self.half_life)
        self._tree, self.half_life = tree, half_life
        kinds = {"queue": tree.queues, "cohort": tree.cohorts} if policy.fair_sharing else {}
        self.borrowing = {k: v for k, v in self.borrowing.items() if k[1] in kinds.get(k[0], ())}
        self._sum_cohorts(now)

    def count(self, pod: Counted, sign: int, now: float) -> None:
        """Starts to count a pod, or with a sign of -1 stops."""
        key = pod.queue, pod.user
        _count(current := self.current.setdefault(key, {}), pod.amounts, sign)
        if not current:
            del self.current[key]
        if pod.is_bound:
            tally = self._user(key, now)
            tally.settle(now, self.half_life)
            _count(tally.rate, pod.amounts, sign)
        for spending in self._spendings(pod.queue, now) if pod.is_bound or pod.ends else ():
            if pod.is_bound:
                spending.settle(now)
                _count(spending.rate, pod.amounts, sign)
            if pod.ends:
                _count(spending.limited, pod.amounts, sign)
                _count(spending.ends, pod.amounts, sign * pod.ends)

    def note_borrowing(self, node: TreeNode, amounts: dict[str, int], now: float) -> None:
        key = node.kind, node.name
        if (tally := self.borrowing.get(key)) is None and amounts:
            tally = self.borrowing[key] = Decaying(now)
        if tally and tally.rate != amounts:
            tally.settle(now, self.half_life)
            tally.rate = amounts

    def spending(self, node: TreeNode) -> Spending:
        """Returns the tally of a node that has a budget."""
        return (self._queues.get(node.name) if node.queue else self._cohorts[node]) or Spending(0)

    def rows(self, now: float) -> Iterator[PastRow]:
        """Yields all that outlasts the pods. Events may come between any two rows."""
        for (queue, user), tally in list(self.users.items()):
            if (mean := tally.mean_at(now, self.half_life)).get("pods", 0) > _NEGLIGIBLE:
                yield PastRow("user", queue, user, dict(mean))
        for (kind, name), tally in list(self.borrowing.items()):
            yield PastRow(kind, name, "", dict(tally.mean_at(now, self.half_life)))
        for name, spending in list(self._queues.items()):
            for period in times.PERIODS:
                if spent := spending.spent(period, now):
                    yield PastRow(period, name, "", spent)

    def restore(self, past: PastUse, now: float) -> Sliced[None]:
        """Takes on an earlier planner's tallies in place of its own, with pauses."""
        for tally in self.users.values():
            tally.mean, tally.at = {}, now
        self._queues = {name: _restarted(each, now) for name, each in self._queues.items()}
        for kind, name, user, amounts in past.rows:
            yield
            if kind == "user":
                self._add_mean(self._user((name, user), now), amounts, past.at, now)
            elif kind in times.PERIODS:
                if past.at >= times.bounds(kind, times.day_of(now))[0]:
                    _add(self._queue(name, now).totals[kind], amounts.items(), 1)
            else:
                tally = self.borrowing.setdefault((kind, name), Decaying(now))
                tally.mean, tally.at = dict(amounts), past.at
        for queue, user, requests, began, ended in past.unseen:
            yield
            ran = Decaying(began)
            ran.rate = dict(requests)
            tally = self._user((queue, user), now)
            self._add_mean(tally, ran.mean_at(ended, self.half_life), ended, now)
            for period, total in self._queue(queue, now).totals.items():
                start, _ = times.bounds(period, times.day_of(now))
                _add(total, requests, max(ended - max(began, start), 0))
        self._sum_cohorts(now)

    def _add_mean(self, tally: Decaying, mean: Mapping[str, float], at: float, now: float) -> None:
        left = 0.5 ** (max(now - at, 0) / self.half_life) if self.half_life else 0
        _add(tally.mean, mean.items(), left)

    def _user(self, key: tuple[str, str], now: float) -> Decaying:
        if key not in self.users:
            if len(self.users) > self._prunes_at:
                self._prune(now)
            self.users[key] = Decaying(now)
        return self.users[key]

    def _prune(self, now: float) -> None:
        def weight(key: tuple[str, str]) -> float:
            return self.users[key].mean_at(now, self.half_life).get("pods", 0)

        idle = [key for key, tally in self.users.items() if not tally.rate]
        for key in heapq.nsmallest(len(idle) - MAX_IDLE_USERS, idle, weight):
            del self.users[key]
        self._prunes_at = len(self.users) + MAX_IDLE_USERS // 4

    def _queue(self, name: str, now: float) -> Spending:
        return self._queues.get(name) or self._queues.setdefault(name, Spending(now))

    def _spendings(self, queue: str, now: float) -> list[Spending]:
        above = self._tree.above(queue) if self._cohorts else ()
        return [self._queue(queue, now), *(self._cohorts[n] for n in above if n in self._cohorts)]

    def _sum_cohorts(self, now: float) -> None:
        """Gives each cohort that has a budget the sum of its queues, former ones included."""
        self._cohorts = {n: Spending(now) for n in self._tree.cohorts.values() if n.budget}
        for name, own in self._queues.items() if self._cohorts else ():
            own.settle(now)
            for cohort in self._spendings(name, now)[1:]:
                _count(cohort.rate, own.rate.items(), 1)
                _count(cohort.limited, own.limited.items(), 1)
                _count(cohort.ends, own.ends.items(), 1)
                for period, total in cohort.totals.items():
                    _add(total, own.totals[period].items(), 1)


def ends_at(since: float, *limits: float | None) -> int | None:
    """Returns when the first of some run-time limits ends. Whole seconds keep the sums exact."""
    least = min(filter(None, limits), default=None)
    return math.floor(since + least) if least else None


def _restarted(spending: Spending, now: float) -> Spending:
    spending.totals, spending.at = {each: {} for each in times.PERIODS}, now
    return spending


def _count(total: dict[str, int], amounts: Iterable[tuple[str, int]], factor: int) -> None:
    for name, amount in amounts:
        if after := total.get(name, 0) + amount * factor:
            total[name] = after
        else:
            total.pop(name, None)


def _add(total: dict[str, float], amounts: Iterable[tuple[str, float]], factor: float) -> None:
    for name, amount in amounts if factor else ():
        total[name] = total.get(name, 0) + amount * factor
