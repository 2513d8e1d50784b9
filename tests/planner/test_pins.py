"""Which gangs are pinned, and what becomes of a pin that is in the way."""

import pytest

from berth.sandbox.nodes import RACK
from extender.informers import convert, job_pods
from extender.planner.lifecycle import attempts
from extender.planner.model.actions import Cause
from extender.planner.model.objects import NOWHERE, Scope
from profiles import keys
from tests.support import build
from tests.support.build import PREEMPTS, expression, gang_profile, one_queue
from tests.support.world import World, pinnable


def pins_of(world, name):
    return [member.pin for member in world.members(name)]


def pinned(config=None):
    """A gang of two is released, pinned to the nodes of rack a."""
    world = World(config)
    world.rack("a", 2)
    world.rack("b", 2)
    world.gang("job", 2, gpu=8, within=[RACK], **pinnable())
    world.plan()
    for pod in world.named("job"):
        world.write(pod.uid)
    assert [pod.pin for pod in world.named("job")] == ["a-1", "a-2"]
    return world


def test_a_pinned_gang_gets_no_hints_and_keeps_to_its_nodes():
    world = pinned()
    first, second = world.members("job")

    assert not first.assumed.nominated
    assert world.offer(first.pod.uid, ["a-2"]) is None
    assert second.node.name == "a-2"


SPREADS = {"name": "PodTopologySpread", "args": {"defaultingType": "System"}}


@pytest.mark.parametrize(
    ("profile", "facts"),
    [
        (gang_profile(pinJobs=False), {}),
        ({"schedulerName": "berth", "pluginConfig": [SPREADS]}, {}),
        (gang_profile(), {"takes_pin": False}),
        (gang_profile(), {"volumes": build.mount("data")}),
    ],
    ids=["turned off", "the profile spreads", "no Job", "a volume"],
)
def test_a_gang_that_a_pin_could_harm_has_none(profile, facts):
    world = World(one_queue(profiles=[profile]))
    world.rack("a", 2)

    world.gang("job", 2, gpu=8, **pinnable() | facts)
    world.plan()

    assert (len(world.where("job")), pins_of(world, "job")) == (2, [None, None])


@pytest.mark.parametrize("preempts", [False, True])
def test_a_gang_that_has_waited_or_preempted_is_not_pinned(preempts):
    world = World(one_queue(preemption=PREEMPTS))
    world.rack("a", 1)
    world.pod("first", gpu=8)
    world.run()
    world.gang("job", 2, gpu=4, priority=int(preempts), **pinnable())
    world.wait(0 if preempts else 11)

    world.delete("first")
    world.plan()

    assert (world.where("job"), pins_of(world, "job")) == ({"a-1": 2}, [None, None])


@pytest.mark.parametrize("upset", [World.restart, lambda world: world.configure(one_queue(gpu=99))])
def test_it_is_planned_again_on_its_own_nodes_even_if_others_are_tighter(upset):
    world = pinned()
    world.node("a-3", rack="a")

    upset(world)
    world.run()

    assert (world.where("job"), world.runs("job"), world.evicted) == ({"a-1": 1, "a-2": 1}, 2, [])


UPSETS = {
    "cordon": lambda world: world.node("a-2", rack="a", unschedulable=True),
    "stranger": lambda world: world.pod("stranger", on="a-2", gpu=1, scope=Scope.UNMANAGED),
    "refusal": lambda world: attempts.fail(
        world.state, world.members("job")[0].assumed.attempt, "no", world.now
    ),
    "eviction cut short": lambda world: world.change(world.named("job")[0].name, pin=NOWHERE),
}


@pytest.mark.parametrize("upset", UPSETS)
def test_pods_that_cannot_start_on_their_pins_are_replaced_once_and_the_job_not_suspended(upset):
    world = pinned()

    UPSETS[upset](world)
    world.plan()
    for pod in world.reap():
        world.replace(pod)
    world.wait(3)

    assert [(r.cause, len(r.pods), r.owner) for r in world.removals] == [(Cause.UNPINNED, 2, None)]
    assert pins_of(world, "job") == [None, None]
    world.run()
    assert world.runs("job") == 2


def test_no_one_is_preempted_for_a_pin():
    world = pinned(one_queue(preemption=PREEMPTS))
    world.change("job", priority=9)
    record = world.members("job")[0].admission._replace(start="low", run="low", size=1)

    world.pod("low", on="a-2", gpu=8, record=record)
    world.plan()

    assert world.victims() == {"job": 2}


def test_a_half_bound_gang_keeps_its_pinned_pod_until_it_is_undone():
    world = pinned()
    first, second = world.members("job")
    for member in (first, second):
        world.offer(member.pod.uid, [member.pin])
    world.plan()
    world.bind(first.pod.uid)
    world.node("a-2", rack="a", unschedulable=True)

    world.restart()
    world.plan()
    assert (world.evicted, "pinned" in world.reason("job")) == ([], True)
    world.wait(60)

    assert [removal.cause for removal in world.removals] == [Cause.ROLLED_BACK, Cause.UNPINNED]


def test_a_pod_that_is_no_longer_queued_is_replaced_only_if_its_node_refuses_it():
    world = pinned()
    world.change("job", scope=Scope.PASSTHROUGH, gang=None)
    world.plan()
    assert world.evicted == []

    refused = world.named("job")[0].name
    world.change(refused, refusal="0/4 nodes are available")
    world.plan()

    assert world.evicted == [refused]


def jobs_pod(*terms, **metadata):
    raw = build.pod("p", gpu=1, **({"affinity": build.node_affinity(*terms)} if terms else {}))
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    own = {"ownerReferences": [job], "finalizers": [job_pods.JOB_TRACKING]}
    raw["metadata"] |= {"uid": "p", "namespace": "ns"} | own | metadata
    return raw


def with_pin(raw):
    affinity = job_pods.affinity(job_pods.terms_of(raw["spec"]), "a-1")
    return raw | {"spec": raw["spec"] | {"affinity": affinity}}


SSD = {"matchExpressions": [expression("disk", "In", "ssd")]}
NAMED = {"matchFields": [expression("metadata.name", "In", "a-1")]}


@pytest.mark.parametrize("terms", [(), (SSD,), (NAMED,), (SSD, {}, NAMED | SSD)])
def test_a_pin_is_told_from_the_pods_own_affinity(terms):
    before, after = convert.pod(jobs_pod(*terms)), convert.pod(with_pin(jobs_pod(*terms)))

    assert (before.pin, after.pin) == (None, "a-1")
    assert after.shape == before.shape


def test_a_pod_that_its_job_no_longer_tracks_can_go_nowhere():
    assert convert.pod(with_pin(jobs_pod(finalizers=[]))).pin == NOWHERE


def test_an_orphans_pin_is_affinity_like_any_other():
    orphan = convert.pod(with_pin(jobs_pod(ownerReferences=[], finalizers=[])))

    [term] = orphan.shape.needs.affinity
    assert (orphan.pin, term.labels[0].key) == (None, keys.PIN)
