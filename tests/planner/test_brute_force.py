"""The planner's placements against every possible one, on small random clusters."""

import itertools
import random
from collections import Counter

import pytest

from berth.sandbox.nodes import RACK
from profiles import keys
from profiles.topology import Strategy
from tests.support.build import ZONE
from tests.support.world import World

POWER = "example.com/power"
LABELS = (ZONE, RACK, POWER)
"""Their values are drawn independently, so no label lies within another."""


def obeys(strategies, units, nodes):
    """`units` are lists of node names: groups, or members by themselves."""
    for key, strategy in strategies.items():
        if not strategy.startswith("STRICT"):
            continue
        parts = [[name] for unit in units for name in unit] if key == keys.NODE_ID else units
        values = [
            {n if key == keys.NODE_ID else nodes[n]["labels"].get(key) for n in p} for p in parts
        ]
        distinct = set().union(*values)
        wanted = 1 if strategy == "STRICT_PACK" else len(parts)
        if None in distinct or len(distinct) != wanted or any(len(each) > 1 for each in values):
            return False
    return True


def is_valid(chosen, shapes, outer, inner, nodes):
    used, groups = {name: Counter() for name in chosen}, {}
    for index, (name, shape) in enumerate(zip(chosen, shapes, strict=True)):
        used[name].update(gpus=shape["gpu"], cpu=shape["cpu"])
        groups.setdefault(shape.get("group", index), []).append(name)
    return (
        all(amount <= nodes[name][what] for name in used for what, amount in used[name].items())
        and obeys(outer, list(groups.values()), nodes)
        and all(obeys(inner or {}, [[name] for name in group], nodes) for group in groups.values())
    )


def random_strategies(chance):
    given = chance.sample([*LABELS, keys.NODE_ID], chance.choice([1, 1, 2, 2, 3, 4]))
    return {key: str(chance.choice(list(Strategy))) for key in given}


def compare(seed, kinds, *, grouped):
    """Whether a placement exists, and whether the planner found one."""
    chance, world = random.Random(seed), World()
    nodes = {
        f"n{index}": {
            "gpus": chance.randint(1, 8),
            "cpu": chance.randint(2, 10),
            "labels": {key: chance.choice("aabc") for key in LABELS if chance.random() < 0.9},
        }
        for index in range(chance.randint(3, 6))
    }
    options = [{"gpu": chance.randint(1, 4), "cpu": chance.randint(1, 4)} for _ in range(kinds)]
    shapes = chance.choices(options, k=chance.randint(2, 4))
    outer, inner = random_strategies(chance), random_strategies(chance) if grouped else None
    if grouped:
        shapes = [shape | {"group": chance.choice("xy")} for shape in shapes]
    for name, node in nodes.items():
        world.node(name, **node)
    world.gang("g", len(shapes), shapes=shapes, within=outer, groups=inner)

    world.run()

    found = [pod.node_name for pod in world.named("g")]
    assert not any(found) or is_valid(found, shapes, outer, inner, nodes), f"seed {seed}"
    every = itertools.product(nodes, repeat=len(shapes))
    return any(is_valid(each, shapes, outer, inner, nodes) for each in every), all(found)


@pytest.mark.parametrize("grouped", [False, True], ids=["members", "groups"])
@pytest.mark.parametrize("kinds", [1, 3], ids=["identical", "mixed"])
def test_a_placement_is_found_exactly_when_one_exists(kinds, grouped):
    outcomes = {seed: compare(seed, kinds, grouped=grouped) for seed in range(500)}

    assert [seed for seed, (exists, found) in outcomes.items() if exists != found] == []
    assert min(Counter(outcomes.values()).values()) > 100
