from collections import Counter

import pytest

from berth.sandbox.nodes import RACK
from extender.planner.model.objects import Scope
from tests.support.build import HOSTNAME, ZONE, container, expression, node_affinity
from tests.support.world import World


def test_a_gang_takes_the_tightest_rack_and_leaves_whole_ones():
    world = World()
    for rack, nodes in {"large": 4, "tiny": 1, "snug": 2}.items():
        world.rack(rack, nodes)

    world.gang("g", 12, gpu=1, within=[RACK])
    world.plan()

    assert world.racks("g") == {"snug"}


def test_pack_uses_the_fewest_nodes_and_for_its_last_members_the_tightest():
    world = World()
    for gpus in (1, 2, 3, 7, 8):
        world.node(f"has-{gpus}", gpus=gpus)

    world.gang("g", 10, gpu=1)
    world.plan()

    assert world.where("g") == {"has-8": 8, "has-2": 2}


def test_pack_keeps_mixed_shapes_on_one_node_where_one_holds_them():
    world = World()
    world.node("small", gpus=4)
    world.node("large", gpus=8)

    world.gang("g", 3, shapes=[{"gpu": 4}, {"gpu": 1}, {"gpu": 1}])
    world.plan()

    assert world.where("g") == {"large": 3}


def test_mixed_shapes_that_greedy_packing_misses_are_found():
    world = World()
    world.node("a", gpus=7)
    world.node("b", gpus=7)

    world.gang("g", 6, shapes=[{"gpu": gpus} for gpus in (3, 3, 2, 2, 2, 2)])
    world.plan()

    assert world.where("g") == {"a": 3, "b": 3}


def test_strict_spread_finds_the_one_matching_among_many_pinned_members():
    world = World()
    for index in range(300):
        world.node(f"n{index:03}")

    def on(*indices):
        names = (f"n{index:03}" for index in indices)
        return {
            "affinity": node_affinity({"matchExpressions": [expression(HOSTNAME, "In", *names)]})
        }

    # The last member can only take the first node, which moves every other along by one.
    shapes = [on(index, index + 1) | {"gpu": 2} for index in range(299)] + [on(0) | {"gpu": 1}]
    world.gang("g", 300, shapes=shapes, strategy="STRICT_SPREAD")
    while world.planner.step(world.now):
        pass

    assert len(world.where("g")) == 300


def test_several_labels_must_all_agree():
    world = World()
    for name, zone in {"a": "z1", "b": "z2", "c": "z2"}.items():
        world.node(name, rack="r1", labels={ZONE: zone})

    world.gang("g", 2, gpu=8, within=[RACK, "zone"])
    world.plan()

    assert world.where("g") == {"b": 1, "c": 1}


def test_a_node_with_a_missing_or_empty_label_is_in_no_domain():
    world = World()
    world.node("missing")
    world.node("empty", labels={RACK: ""})

    world.gang("g", 1, gpu=1, within=[RACK])
    world.plan()

    assert f"has the label {RACK}" in world.reason("g")


@pytest.mark.parametrize(("all_in_topology", "placed"), [(False, 3), (True, 0)])
def test_a_member_with_no_accelerator_is_outside_the_topology_unless_told(all_in_topology, placed):
    world = World()
    world.node("cpus", gpus=0)
    world.rack("r1", 2, cpu=1)
    world.gang("g", 3, shapes=[{"cpu": 8}, {"gpu": 8}, {"gpu": 8}], within=[RACK])
    world.change("g", gang=world.named("g")[0].gang._replace(all_in_topology=all_in_topology))

    world.plan()

    assert world.where("g").total() == placed


@pytest.mark.parametrize(
    ("theirs", "ours", "fits"),
    [
        ({}, {}, False),
        ({"hostIP": "127.0.0.2"}, {}, False),
        ({"hostIP": "127.0.0.2"}, {"hostIP": "127.0.0.2"}, False),
        ({"hostIP": "127.0.0.2"}, {"hostIP": "127.0.0.3"}, True),
        ({"protocol": "UDP"}, {}, True),
        ({"hostPort": 81}, {}, True),
    ],
)
def test_host_ports_clash_by_address_protocol_and_number(theirs, ours, fits):
    world = World()
    world.node("n")
    sidecar = container(ports=[{"hostPort": 80} | theirs], restartPolicy="Always")
    world.pod("theirs", on="n", scope=Scope.UNMANAGED, initContainers=[sidecar])

    world.pod("ours", containers=[container(ports=[{"hostPort": 80} | ours])])
    world.plan()

    assert bool(world.where("ours")) == fits


@pytest.mark.parametrize(
    ("effect", "toleration", "fits"),
    [
        ("NoSchedule", None, False),
        ("NoExecute", None, False),
        ("PreferNoSchedule", None, True),
        ("NoSchedule", {"key": "k", "value": "v"}, True),
        ("NoSchedule", {"key": "k", "value": "other"}, False),
        ("NoSchedule", {"key": "k", "operator": "Exists", "effect": "NoExecute"}, False),
        ("NoExecute", {"operator": "Exists"}, True),
    ],
)
def test_taints_and_tolerations(effect, toleration, fits):
    world = World()
    world.node("n", taints=[{"key": "k", "value": "v", "effect": effect}])

    world.pod("p", tolerations=[toleration] if toleration else [])
    world.plan()

    assert bool(world.where("p")) == fits


def racks_of(**gpus):
    world = World()
    for rack, nodes in gpus.items():
        world.rack(rack, nodes, labels={ZONE: rack[0]})
    return world


def by_label(world, name, key=RACK, group=None):
    pods = [pod for pod in world.named(name) if group in (None, pod.gang.group)]
    return Counter(world.nodes[pod.node_name].labels.get(key) for pod in pods if pod.node_name)


@pytest.mark.parametrize(
    ("size", "racks"),
    [(2, {"a2": 2}), (4, {"a4": 4}), (6, {"a5": 5, "a1": 1}), (9, {"a5": 5, "a4": 4})],
)
def test_pack_on_a_label_prefers_one_domain_and_spills_into_the_fewest(size, racks):
    world = racks_of(a1=1, a2=2, a4=4, a5=5)

    world.gang("g", size, gpu=8, within={RACK: "PACK"})
    world.run()

    assert by_label(world, "g") == racks


def test_pack_on_two_labels_takes_one_rack_over_a_tighter_zone():
    world = racks_of(a1=2, a2=2, b1=4, b2=9)

    world.gang("g", 4, gpu=8, within={RACK: "PACK", ZONE: "PACK"})
    world.run()

    assert by_label(world, "g") == {"b1": 4}


def test_spread_over_zones_packs_into_racks_and_nodes_within_each():
    world = racks_of(a1=1, a2=2, b1=2, b2=1)

    world.gang("g", 24, gpu=1, within={ZONE: "SPREAD", RACK: "PACK"})
    world.run()

    assert (by_label(world, "g"), len(world.where("g"))) == ({"a2": 12, "b1": 12}, 4)


def test_a_preference_uses_unlabelled_nodes_last():
    world = racks_of(a1=1)
    world.node("bare")

    world.gang("g", 10, gpu=1, within={RACK: "SPREAD"})
    world.run()

    assert by_label(world, "g") == {"a1": 8, None: 2}


def test_replicas_each_take_a_rack_in_a_zone_of_their_own_and_a_replacement_returns_to_its_own():
    world = racks_of(a1=3, a2=2, b1=1, b2=3)
    replicas = [{"group": group} for group in "xxyy"]
    inner = {RACK: "STRICT_PACK"}
    world.gang("g", 4, shapes=replicas, gpu=8, within={ZONE: "STRICT_SPREAD"}, groups=inner)
    world.run()
    assert [by_label(world, "g", group=group) for group in "xy"] == [{"a2": 2}, {"b2": 2}]

    lost = world.named("g")[-1]
    world.remove_node(lost.node_name)
    world.delete(lost.name)
    world.replace(lost)
    world.restart()
    world.run()

    assert by_label(world, "g", group="y") == {"b2": 2}


def test_groups_that_are_only_spread_stay_whole():
    world = racks_of(a1=2, b1=2)
    replicas = [{"group": group} for group in "xxyyzz"]

    world.gang("g", 6, shapes=replicas, gpu=2, within={ZONE: "SPREAD"}, groups={})
    world.run()

    assert sorted(by_label(world, "g", ZONE).values()) == [2, 4]
    assert all(len(by_label(world, "g", ZONE, group)) == 1 for group in "xyz")


def test_kube_scheduler_cannot_move_a_member_into_a_siblings_zone():
    world = racks_of(a1=2, b1=1)
    world.gang("g", 2, gpu=1, within={ZONE: "STRICT_SPREAD"})
    world.plan()
    first, second = (pod.uid for pod in world.named("g"))

    assert world.offer(first, ["a1-2"]) == "a1-2"
    assert world.offer(second, ["a1-1", "a1-2"]) is None
