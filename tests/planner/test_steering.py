import itertools

from berth.sandbox.nodes import RACK
from extender.planner.lifecycle import attempts
from extender.planner.model.objects import Scope
from tests.support.build import one_queue
from tests.support.world import World


def screen(world, member, offered, nominated=None):
    return world.planner.filter(member.pod, offered, nominated, world.now)


def large_world():
    world = World()
    world.rack("big", 150)
    world.rack("small", 2)
    return world, [name for name in world.nodes if name.startswith("big")]


def test_a_missed_sample_steers_and_a_missed_hint_tries_the_next_node():
    world, elsewhere = large_world()
    world.gang("g", 1, gpu=1, within=[RACK])
    world.plan()
    [member] = world.members("g")

    screen(world, member, elsewhere)
    assert (member.node.name, member.assumed.nominated, member.assumed.stuck) == (
        "small-1",
        True,
        None,
    )
    screen(world, member, elsewhere, nominated="small-1")
    assert (member.node.name, member.assumed.stuck) == ("small-2", None)
    screen(world, member, elsewhere, nominated="small-2")
    # kube-scheduler has cleared the hint by its next try, which must not start the round again.
    screen(world, member, elsewhere)
    world.wait(attempts.STUCK_GRACE)

    assert f"rule out each node that has room in {RACK}=small" in world.reason("g")
    world.wait(attempts.FIRST_RETRY)
    assert world.racks("g") == {"big"}


def test_with_no_hints_a_missed_sample_is_tried_again_by_the_clock():
    world, elsewhere = large_world()
    world.gang("g", 1, gpu=1, within=[RACK])
    world.plan()
    [member] = world.members("g")

    world.planner.write_refused(member.pod.uid, "nomination", "no", world.now)

    assert screen(world, member, elsewhere).back_off
    assert screen(world, member, [*elsewhere, "small-2"]).passed == ["small-2"]


def test_tries_at_an_impossible_gang_grow_further_apart_and_a_new_node_ends_the_wait():
    world = World()
    world.node("n")
    world.gang("g", 1, gpu=1)
    world.change("g", refusal="no volume")
    admitted_at = []
    for _ in range(140):
        had_slot = bool(world.where("g"))
        world.wait(1)
        if world.where("g") and not had_slot:
            admitted_at.append(world.now)

    gaps = [later - earlier for earlier, later in itertools.pairwise(admitted_at)]
    assert gaps == [4, 6, 10, 18, 34, 34]
    assert not world.where("g")
    world.node("late")
    world.plan()
    assert world.where("g")


def test_a_start_that_kube_scheduler_never_takes_up_is_withdrawn_and_says_so():
    world = World()
    world.node("n")
    world.pod("p", gpu=1)
    world.plan()

    world.wait(60)

    assert "is a kube-scheduler running with the profile berth?" in world.reason("p")
    assert world.state.ledger.usage == {}


def test_alike_lone_pods_trade_slots():
    world = World()
    world.rack("r", 2)
    world.pod("a", gpu=8)
    world.pod("b", gpu=8)
    world.plan()

    assert world.offer(world.named("a")[0].uid, ["r-2"]) == "r-2"

    assert world.where("b") == {"r-1": 1}
    world.check()


def test_a_lone_slot_given_between_filter_and_bind_makes_way():
    world = World()
    world.node("n1", gpus=1)
    world.node("n2", gpus=2)
    world.node("n3", gpus=2)
    world.pod("a", gpu=1)
    world.plan()
    [member] = world.members("a")
    assert "n2" in screen(world, member, list(world.nodes)).passed
    world.pod("b", gpu=2)
    world.plan()
    assert world.where("b") == {"n2": 1}

    assert world.planner.reserve(member.pod, "n2", world.now) is None

    assert world.where("b") == {"n3": 1}


def test_a_passthrough_pod_is_kept_off_a_gangs_slots_and_an_unmanaged_one_is_not():
    world = World()
    world.rack("r", 2)
    world.gang("g", 1, gpu=8)
    world.pod("through", gpu=1, scope=Scope.PASSTHROUGH)
    world.pod("stranger", gpu=1, scope=Scope.UNMANAGED)
    world.plan()

    assert screen(world, *world.members("through"), ["r-1", "r-2"]).passed == ["r-2"]
    assert screen(world, *world.members("through"), ["r-1"]).back_off
    assert screen(world, *world.members("stranger"), ["r-1", "r-2"]).passed == ["r-1", "r-2"]


def allowed(world, preemptor, victims, *, is_system=False):
    candidates = {"n": [pod.uid for pod in victims]}
    [member] = world.members(preemptor)
    return world.planner.preempt(member.pod, candidates, world.now, is_system=is_system) == ["n"]


def test_only_members_above_a_gangs_size_or_the_whole_gang_may_be_preempted():
    world = World()
    world.node("n")
    world.gang("g", 3, count=4, gpu=1)
    world.run()
    world.pod("stranger", scope=Scope.UNMANAGED)
    pods = world.named("g")

    assert [allowed(world, "stranger", pods[:n]) for n in (1, 2, 3, 4)] == [
        True,
        False,
        False,
        True,
    ]
    assert allowed(world, "stranger", pods[:2], is_system=True)


def test_a_pod_found_running_is_never_a_managed_pods_victim():
    world = World(one_queue(cpu=9, preemption={"within_resource_queue": "lower_priority"}))
    world.node("n")
    world.pod("admitted")
    world.run()
    world.pod("found", on="n")
    world.pod("high", priority=9)
    world.plan()

    assert allowed(world, "high", world.named("admitted"))
    assert not allowed(world, "high", world.named("found"))


def test_a_system_pod_gets_a_held_members_room_without_its_death():
    world = World()
    world.node("n")
    world.gang("g", 2, gpu=4)
    world.pod("system", gpu=1, scope=Scope.UNMANAGED)
    world.plan()
    held = world.named("g")[0]
    world.offer(held.uid)

    assert not allowed(world, "system", [held], is_system=True)

    assert not world.where("g")


def test_a_member_lost_in_mid_commit_may_be_replaced_until_the_timeout():
    def broken_start():
        world = World()
        world.node("n")
        world.gang("g", 2, gpu=1)
        world.plan()
        first, second = world.members("g")
        world.offer(first.pod.uid), world.offer(second.pod.uid)
        world.plan()
        world.bind(first.pod.uid)
        world.delete(second.pod.name)
        world.wait(59)
        return world, first.pod

    world, survivor = broken_start()
    world.pod("g-again", gpu=1, gang=survivor.gang)
    world.run()
    world.wait(600)
    assert (world.evicted, world.where("g")) == ([], {"n": 2})

    world, survivor = broken_start()
    assert world.evicted == []
    world.wait(1)
    assert world.evicted == [survivor.name]


def test_a_replacement_that_cannot_be_bound_never_costs_the_survivors():
    world = World()
    world.node("n")
    world.gang("g", 3, gpu=1)
    world.run()
    lost = world.named("g")[0]
    world.delete(lost.name)
    world.pod("g-again", gpu=1, gang=lost.gang)
    world.plan()
    world.offer(world.named("g-again")[0].uid)
    world.plan()

    for _ in range(5):
        world.wait(61)
        world.restart()

    assert world.evicted == []


def test_a_start_waits_out_kube_schedulers_backlog_and_not_work_admitted_after_it():
    world = World(one_queue())
    world.rack("r", 1)
    for name in ("first", "second", "last", "after"):
        world.pod(name, gpu=1)
        world.plan()
        world.now += 1
    [last] = world.members("last")
    assumed = last.assumed

    def serve(name):
        world.now += 40
        world.plan()
        attempts.arrive(world.state, world.members(name)[0].assumed, world.now)
        world.plan()

    serve("first")
    serve("second")
    serve("after")
    assert last.assumed is assumed

    world.now += 40
    world.plan()
    assert "did not place pod last in time" in world.reason("last")
