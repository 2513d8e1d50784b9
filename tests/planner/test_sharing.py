"""The invariants hold under every mix of policies and trees."""

from collections import Counter

import pytest

from extender.planner.cycle import decisions
from extender.planner.cycle.schedule_one import Cycle
from extender.planner.model.actions import Cause
from extender.planner.slicing import at_once
from tests.support.histories import seeds
from tests.support.sharing import (
    Crowd,
    Organisation,
    OrganisationDayToDay,
    Sharing,
    SharingDayToDay,
)

POLICIES = {"within_resource_queue", "reclaim_within_cohort", "borrow_within_cohort"}
CLEARED = {"within_resource_queue", Cause.DRAINED, Cause.RESERVED}


def check_that_no_class_is_overlooked(world):
    """The tournament spares cycles and searches for victims, so those must be of no use."""
    state, heads = world.state, world.state.queue.heads()
    hidden = [entry for entry in state.queue.firsts() if entry not in heads]
    is_resting = any(entry.workload.rests_until > world.now for entry in heads)
    for entry in () if is_resting else state.queue.firsts():
        cycle = Cycle(state, entry, world.now, height=state.tree.node(entry.queue).root.height)
        assert not isinstance(at_once(cycle.decide()), decisions.Admit | decisions.Preempt)
    return len(hidden)


def play(kind, seed):
    history, hidden = kind(seed), 0
    world = history.world
    for _ in range(30):
        history.move()
        if world.state.queue.tournament and history.chance.random() < 0.5:
            world.run()
            hidden += check_that_no_class_is_overlooked(world)
    history.evictions_stop()
    for pod in list(world.pods.values()):
        world.delete(pod.name)
    world.plan()
    state, index = world.state, world.state.reservations
    assert not (state.ledger.usage or state.pods or state.workloads or state.by_owner)
    assert not (state.ending or state.leaving or state.running or state.queue.firsts())
    assert not (index.all or index.on_node or index.on_key or index.awaiting or index.of_queue)
    assert not (state.use.current or any(tally.rate for tally in state.use.users.values()))
    if tournament := state.queue.tournament:
        assert not (tournament.seats or tournament.heads)
    return world.removals, hidden


@pytest.mark.parametrize(
    ("kind", "count", "reached"),
    [
        (Sharing, 33, {*POLICIES, Cause.OUT_OF_TIME}),
        (Organisation, 14, {*POLICIES, "fair_sharing", Cause.OUT_OF_TIME}),
        (Crowd, 5, {"reclaim_within_cohort", "fair_sharing", "hidden"}),
        (SharingDayToDay, 20, CLEARED),
        (OrganisationDayToDay, 15, CLEARED),
    ],
)
def test_the_invariants_hold_under_every_mix_of_policies(kind, count, reached):
    seen = Counter()
    for seed in seeds(count):
        print("seed", seed)
        removals, hidden = play(kind, seed)
        seen.update({"hidden": hidden})
        seen.update(each.policy or each.cause for each in removals)
    assert set(+seen) >= reached, seen
