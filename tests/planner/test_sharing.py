"""The invariants hold under every mix of policies."""

from collections import Counter

from extender.planner.model.actions import Cause
from tests.support.sharing import Sharing


def test_the_invariants_hold_under_every_mix_of_policies():
    causes = Counter()
    for seed in range(100):
        print("seed", seed)
        history = Sharing(seed)
        for _ in range(30):
            history.move()
        history.evictions_stop()
        world = history.world
        causes.update(each.message.split()[-1] for each in world.removals if each.preemptor)
        causes.update(each.cause for each in world.removals)

        for pod in list(world.pods.values()):
            world.delete(pod.name)
        world.plan()
        state, index = world.state, world.state.reservations
        assert not (state.ledger.usage or state.pods or state.workloads or state.by_owner)
        assert not (state.ending or state.leaving or state.running or state.queue.firsts())
        assert not (index.all or index.on_node or index.on_key or index.awaiting)

    policies = {"within_resource_queue", "reclaim_within_cohort", "borrow_within_cohort"}
    assert causes.keys() >= {*policies, Cause.OUT_OF_TIME}, causes
