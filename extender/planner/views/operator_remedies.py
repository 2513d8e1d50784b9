"""The changes to the configuration or to the nodes that would start a waiting entry."""

from collections import Counter
from collections.abc import Iterator, Mapping

from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import QueueEntry
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced
from extender.planner.views import needs, settings
from extender.planner.views.settings import Setting
from extender.planner.views.trials import Change, Trials
from profiles.policy import NO_QUEUE

_MAX_ROUNDS = 8
"""How often to add to a change whose gain went to other work, or that met a further obstacle."""


class OperatorRemedies:
    """The search for one entry's remedies that only an operator can apply."""

    def __init__(self, state: ClusterState, entry: QueueEntry, now: float, trials: Trials) -> None:
        self._state, self._entry, self._now, self._trials = state, entry, now, trials
        self._policy = state.policy

    def all(self) -> Sliced[list[tuple[str, int]]]:
        """Returns each remedy's words, with the number of pods that it preempts."""
        found: list[tuple[Counter[Setting], int] | None] = [(yield from self._reclaim())]
        plain = yield from needs.of(self._state, self._entry, self._now, by_borrowing=False)
        borrowing = yield from needs.of(self._state, self._entry, self._now, by_borrowing=True)
        if borrowing != plain:
            found.append((yield from self._enough(borrowing, by_borrowing=True)))
        found.append((yield from self._enough(plain, by_borrowing=False)))
        told = {
            ", and ".join(each.words(self._policy, n) for each, n in steps.items()): victims
            for steps, victims in filter(None, found)
        }
        return [(words, victims) for words, victims in told.items() if words]

    def _reclaim(self) -> Sliced[tuple[Counter[Setting], int] | None]:
        queue = self._policy.queues.get(self._entry.queue, NO_QUEUE)
        if queue.cohort is None or queue.preemption.reclaim_within_cohort == "any":
            return None
        used, own = self._state.ledger.used, self._state.tree.node(queue.name)
        pools = {account.pool for account in own.accounts.values()}
        kin = (a for leaf in own.root.leaves() if leaf is not own for a in leaf.accounts.values())
        if not any(each.pool in pools and used(each) > each.quota for each in kin):
            return None
        steps = Counter[Setting]([settings.Reclaim(queue.name)])
        outcome = yield from self._trials.run(self._change(steps))
        return (steps, outcome.victims) if outcome and outcome.starts else None

    def _enough(
        self, steps: Counter[Setting], *, by_borrowing: bool
    ) -> Sliced[tuple[Counter[Setting], int] | None]:
        for number in range(_MAX_ROUNDS if steps else 0):
            if (outcome := (yield from self._trials.run(self._change(steps)))) is None:
                return None
            if outcome.starts:
                return (yield from self._pared(steps, outcome.victims))
            if outcome.waiting is None:
                return None
            more = yield from needs.of(
                outcome.state, outcome.waiting, self._now, by_borrowing=by_borrowing
            )
            if not more:
                return None
            more = yield from needs.with_those_ahead(outcome.state, outcome.waiting, more)
            # Other queues' work may take each addition in turn, so the additions double.
            nodes = {each.which: each for each in steps if isinstance(each, settings.MoreNodes)}
            steps = steps.copy()
            for each, count in more.items():
                alike = (
                    nodes.get(each.which, each) if isinstance(each, settings.MoreNodes) else each
                )
                steps[alike] += count << max(number - 1, 0)
        self._trials.is_cut_short |= bool(steps)
        return None

    def _pared(self, steps: Counter[Setting], victims: int) -> Sliced[tuple[Counter[Setting], int]]:
        """Lowers each setting as far as the entry still starts, with no more victims."""
        before: Counter[Setting] = Counter()
        while before != steps:
            before = steps.copy()
            for setting in before:
                fails, probe = -1, steps[setting] - 1
                while fails < probe:
                    fewer = +Counter({**steps, setting: probe})
                    outcome = yield from self._trials.run(self._change(fewer))
                    if outcome and outcome.starts and outcome.victims <= victims:
                        steps, victims = fewer, outcome.victims
                    else:
                        fails = probe
                    probe = (fails + steps[setting]) // 2
            if len(before) == 1:
                break
        return steps, victims

    def _change(self, steps: Mapping[Setting, int]) -> Change:
        def change(planner: Planner) -> Iterator[None]:
            policy = self._policy.varied()
            for setting, count in steps.items():
                setting.apply(policy, count)
                for node in setting.nodes(count):
                    planner.put_node(node, self._now)
                    yield
            planner.set_policy(policy, self._now)

        return change
