"""The one copy on which a question's remedies are tried, and the allowance for them."""

import gc
import itertools

import pytest

from extender.planner.cache.workload import PodInfo
from extender.planner.slicing import at_once
from extender.planner.views import dry_run, explain
from extender.planner.views.savepoint import Savepoint
from extender.planner.views.trials import Allowance
from tests.support.build import one_queue
from tests.support.histories import UnreliableDayToDay, seeds
from tests.support.sharing import OrganisationDayToDay
from tests.support.world import World


def picture(planner):
    """What each object holds, as the garbage collector finds it. It keeps them all alive."""
    seen, unseen = {}, [planner]
    while unseen:
        each = unseen.pop()
        is_ours = type(each).__module__.startswith("extender.planner")
        is_ours &= not type(each).__module__.startswith("extender.planner.model")
        is_container = isinstance(each, dict | list | set | tuple) or type(each).__name__ == "deque"
        if id(each) not in seen and (is_ours or is_container):
            held = [*each, *each.values()] if isinstance(each, dict) else gc.get_referents(each)
            held = sorted(held, key=id) if isinstance(each, set) else held
            seen[id(each)] = list(map(id, held)), held
            unseen += held
    return seen


def upset(planner, world):
    """Ends a third of the pods, takes a node and the queues away, and lets an hour pass."""
    for uid in list(planner.state.pods)[::3]:
        planner.drop_pod(uid, world.now)
    planner.drop_node(next(iter(planner.state.nodes.by_name), ""), world.now)
    at_once(dry_run.come_to_rest(planner, world.now + 3600))
    found = {uid: (m.phase, m.node and m.node.name) for uid, m in planner.state.pods.items()}
    planner.set_policy(World().state.policy, world.now + 3600)
    at_once(dry_run.come_to_rest(planner, world.now + 3600))
    return found


@pytest.mark.parametrize(("kind", "moves"), [(UnreliableDayToDay, 60), (OrganisationDayToDay, 15)])
def test_a_rollback_leaves_no_trace_and_the_same_events_then_end_alike(kind, moves):
    for seed in seeds(4):
        history = kind(seed)
        for _ in range(moves):
            history.move()
        world, savepoint = history.world, Savepoint()
        planner = at_once(dry_run.of(world.state, world.now))
        at_once(dry_run.come_to_rest(planner, world.now))
        at_once(savepoint.take(planner))
        before, first = picture(planner), upset(planner, world)
        assert picture(planner).keys() != before.keys()

        at_once(savepoint.roll_back())

        assert {k: v[0] for k, v in picture(planner).items()} == {
            k: v[0] for k, v in before.items()
        }
        assert upset(planner, world) == first


def test_a_field_that_cannot_be_rolled_back_is_an_error():
    world = World()
    world.state.actions.append(bytearray())

    with pytest.raises(TypeError, match="bytearray"):
        at_once(Savepoint().take(world.planner))


def line_of(waiting):
    """The queue's quota is used up, and there are nodes for all that waits."""
    world = World(one_queue(gpu=4))
    world.rack("r", 1 + waiting // 8)
    world.several("job", 4 + waiting, gpu=1)
    world.run()
    return world


def told(world, name, allowance):
    workload = world.members(name)[0].workload
    found = at_once(explain.of(world.state, workload, world.now, allowance=allowance))
    return found["remedies"], found["remedies_cut_short"]


def raise_by(gpus):
    return f"raise the quota of queue 'main' on flavor 'any' by {gpus} gpu"


def test_one_copy_serves_a_question_until_its_workload_or_the_configuration_changes(monkeypatch):
    world, allowance, copies, copy = line_of(2), Allowance(), [], dry_run.of
    monkeypatch.setattr(dry_run, "of", lambda *given: copies.append(1) or copy(*given))

    assert told(world, "job-4", allowance) == ([raise_by(1)], False)
    assert told(world, "job-5", allowance)[0][-1] == raise_by(2)
    assert len(copies) == 1

    world.pod("late", gpu=1)
    world.run()
    assert told(world, "late", allowance)[0][-1] == raise_by(3)
    world.configure(one_queue(gpu=5))
    world.run()
    assert told(world, "late", allowance)[0][-1] == raise_by(2)


def test_work_far_back_in_line_gets_the_quota_that_covers_all_that_is_ahead():
    remedies, is_cut_short = told(line_of(200), "job-203", Allowance())

    assert (remedies[-1], is_cut_short) == (raise_by(200), False)


def test_whatever_the_allowance_a_remedy_is_true_and_it_says_if_there_may_be_better():
    world = line_of(11)
    whole = told(world, "job-14", Allowance())

    answers = [told(world, "job-14", Allowance(steps)) for steps in range(0, 6000, 300)]

    assert (answers[0], answers[-1]) == (([], True), whole)
    for remedies, is_cut_short in answers:
        assert is_cut_short or remedies == whole[0]
        assert all(int(each.split()[-2]) >= 11 for each in remedies if each.startswith("raise"))


def pod_records():
    return sum(type(each) is PodInfo for each in gc.get_objects())


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_a_question_frees_its_copy_without_the_garbage_collector(is_abandoned):
    world = line_of(50)
    gc.collect()
    gc.disable()
    try:
        before = pod_records()
        answering = explain.of(world.state, world.members("job-4")[0].workload, world.now)
        assert any(pod_records() > before + 10 for _ in itertools.islice(answering, 0, None, 20))

        answering.close() if is_abandoned else at_once(answering)

        assert pod_records() < before + 5
    finally:
        gc.enable()


def test_closing_frees_the_copy_a_few_pods_at_a_time():
    world, allowance = line_of(50), Allowance()
    # What is frozen is not counted, which makes each count quick.
    gc.freeze()
    gc.disable()
    try:
        told(world, "job-4", allowance)

        left = [pod_records(), *(pod_records() for _ in allowance.close())]

        assert left[0] > 50 and left[-1] < 5
        assert max(more - fewer for more, fewer in itertools.pairwise(left)) < 5
    finally:
        gc.unfreeze()
        gc.enable()
