import itertools
import random
from collections import Counter

import pytest

from berth.sandbox.nodes import RACK
from extender.planner.facts import Role
from profiles.topology import Strategy
from tests.support.build import HOSTNAME, ZONE, container, expression, node_affinity
from tests.support.world import World


def exists_by_brute_force(nodes, shapes, strategy, in_one_rack):
    for chosen in itertools.product(nodes, repeat=len(shapes)):
        used = {name: Counter() for name in chosen}
        for name, shape in zip(chosen, shapes, strict=True):
            used[name].update(shape)
        racks = {nodes[name]["rack"] for name in chosen}
        if (
            all(
                u["gpu"] <= nodes[n]["gpus"] and u["cpu"] <= nodes[n]["cpu"]
                for n, u in used.items()
            )
            and (not in_one_rack or (len(racks) == 1 and None not in racks))
            and (strategy is not Strategy.STRICT_PACK or len(used) == 1)
            and (strategy is not Strategy.STRICT_SPREAD or len(used) == len(shapes))
        ):
            return True
    return False


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("kinds", [1, 3], ids=["identical", "mixed"])
def test_a_placement_is_found_exactly_when_brute_force_finds_one(strategy, kinds):
    outcomes = Counter()
    for seed in range(250):
        chance, world = random.Random(seed), World()
        nodes = {
            f"n{i}": {"gpus": chance.randint(1, 8), "cpu": chance.randint(2, 10)}
            | {"rack": chance.choice(["r1", "r1", "r2", None])}
            for i in range(chance.randint(2, 5))
        }
        options = [{"gpu": chance.randint(1, 4), "cpu": chance.randint(1, 4)} for _ in range(kinds)]
        shapes, in_one_rack = chance.choices(options, k=chance.randint(2, 5)), chance.random() < 0.5
        for name, node in nodes.items():
            world.node(name, **node)
        world.gang("g", len(shapes), shapes=shapes, strategy=strategy, within=[RACK] * in_one_rack)

        world.run()

        expected = exists_by_brute_force(nodes, shapes, strategy, in_one_rack)
        assert world.where("g").total() == len(shapes) * expected, f"seed {seed}"
        outcomes[expected] += 1
    assert min(outcomes[True], outcomes[False]) > 25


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
    world.planner.step(world.now), world.planner.step(world.now)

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


@pytest.mark.parametrize(("binds_all", "placed"), [(False, 3), (True, 0)])
def test_a_member_with_no_accelerator_is_outside_the_topology_unless_told(binds_all, placed):
    world = World()
    world.node("cpus", gpus=0)
    world.rack("r1", 2, cpu=1)
    world.gang("g", 3, shapes=[{"cpu": 8}, {"gpu": 8}, {"gpu": 8}], within=[RACK])
    world.change("g", gang=world.named("g")[0].gang._replace(binds_all=binds_all))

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
    world.pod("theirs", on="n", role=Role.UNMANAGED, initContainers=[sidecar])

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
