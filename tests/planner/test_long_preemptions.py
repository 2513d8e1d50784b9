"""A choice of victims that takes many steps, with events between them.

The world checks each choice against invariant 3 at the moment that it is acted on.
"""

import itertools

import pytest

from extender.planner.model.actions import Admitted, Evict
from extender.planner.model.objects import Scope
from extender.planner.model.records import Admission
from tests.support.build import PREEMPTS, one_queue
from tests.support.slices import calls_by_slice
from tests.support.world import World

RECORD = Admission("main", (("gpu", "any"),), (), "start", "start", 0)


def full(nodes, *, spare_nodes=0):
    """With spare nodes, it is the quota that is full."""
    world = World(one_queue(preemption=PREEMPTS, gpu=8 * nodes if spare_nodes else None))
    world.rack("r", nodes)
    world.several("low", 8 * nodes, gpu=1)
    world.run()
    world.rack("spare", spare_nodes)
    return world


def steps(world):
    while world.planner.step(world.now):
        world.now += 0.001
        yield


def node_of(world, name):
    return world.named(name)[0].node_name


def empty_a_node(world):
    node = node_of(world, BYSTANDER)
    for pod in [pod for pod in world.named("low") if pod.node_name == node]:
        world.delete(pod.name)


def a_stranger_lands(world):
    world.pod("stranger", on=node_of(world, VICTIM), cpu=64, scope=Scope.UNMANAGED)


BYSTANDER, VICTIM = "low-0", "low-14"
HARMS = {
    "a victim ends": lambda world: world.delete(VICTIM),
    "a victim is deleted": lambda world: world.terminate(VICTIM),
    "a victim is disowned": lambda world: world.change(VICTIM, scope=Scope.UNMANAGED, record=None),
    "a node goes": lambda world: world.remove_node(node_of(world, VICTIM)),
    "a stranger lands": a_stranger_lands,
    "a budget comes": lambda world: world.budget(0),
}
RELIEFS = {
    "a bystander ends": lambda world: world.delete(BYSTANDER),
    "a bystander is deleted": lambda world: world.terminate(BYSTANDER),
    "a node empties": empty_a_node,
}


def at_each_step(event, size, spare_nodes):
    """Yields the outcome with the event after the first step, then after the second, and so on.

    A gang of `size` takes all the nodes but the first. Over 50 victims are confirmed with pauses.
    """
    for taken in itertools.count():
        world = full(size + 1, spare_nodes=spare_nodes)
        # Taking these would be of no use, and looking at them makes the search longer.
        world.several("idle", 30, priority=-1, on="r-1", record=RECORD._replace(flavors=()))
        world.plan()
        world.gang("urgent", size, gpu=8, cpu=1, priority=9)
        work = steps(world)
        list(itertools.islice(work, 2))
        # So that the choice is checked in full, and the event may come during that too.
        world.change("low-15", grace=1)
        list(itertools.islice(work, taken))
        if world.state.actions:
            assert taken > 5
            return
        event(world)
        world.settle()
        yield world


@pytest.mark.parametrize("is_short_of_quota", [False, True], ids=["of room", "of quota"])
@pytest.mark.parametrize(
    ("event", "size"), [*itertools.product(HARMS, (6, 7)), *itertools.product(RELIEFS, (6,))]
)
def test_an_event_at_any_step_is_heeded(event, size, is_short_of_quota):
    for world in at_each_step((HARMS | RELIEFS)[event], size, size * is_short_of_quota):
        is_barred = event == "a budget comes"
        assert (world.runs("urgent"), bool(world.evicted)) == (
            size * (not is_barred),
            not is_barred,
        )


def test_a_large_choice_is_dropped_at_any_step_if_no_one_need_go():
    for world in at_each_step(lambda world: world.rack("new", 7), 7, 0):
        assert (world.runs("urgent"), world.evicted) == (7, [])


def test_events_that_never_cease_do_not_keep_it_from_choosing():
    world = full(20)
    world.gang("urgent", 20, gpu=8, priority=9)

    for grace, _ in enumerate(itertools.islice(steps(world), 1000), 1):
        if grace % 2 == 0:
            world.change("low-0", grace=grace)

    assert sum(isinstance(each, Evict) for each in world.planner.take_actions()) == 160


def crowded(nodes):
    world = World(one_queue(preemption=PREEMPTS))
    world.rack("r", nodes)
    for node in world.nodes:
        world.several(f"low-{node}", 8, gpu=1, on=node, record=RECORD)
    world.plan()
    return world


def test_victims_are_marked_a_few_at_a_time_and_no_one_is_planned_meanwhile():
    world = crowded(150)
    world.gang("urgent", 150, gpu=8, priority=9)
    world.pod("next", cpu=1, priority=8)
    order, marked, gone = [], set(), None

    for _ in steps(world):
        actions = world.planner.take_actions()
        marked |= {pod.uid for each in actions if isinstance(each, Evict) for pod in each.pods}
        order += {type(each) for each in actions if isinstance(each, Evict | Admitted)}
        if marked and gone is None:
            gone = next(pod for pod in world.named("low") if pod.uid not in marked)
            world.delete(gone.name)

    assert order == [Evict, Evict, Evict, Admitted]
    assert marked == {pod.uid for pod in world.named("low")}


def test_no_step_does_more_than_a_small_part_of_a_large_preemption():
    world = crowded(400)
    world.gang("urgent", 200, gpu=8, priority=9)

    def disturbed():
        for number, _ in enumerate(steps(world)):
            if number == 10:
                world.planner.drop_pod(next(iter(world.pods)), world.now)
            yield

    calls = calls_by_slice(disturbed())

    assert sum(len(e.pods) for e in world.planner.take_actions() if isinstance(e, Evict)) >= 1599
    assert max(calls) < sum(calls) / 15
