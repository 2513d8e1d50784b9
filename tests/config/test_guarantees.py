"""The warning for nominal quotas that add up to more than the nodes have."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.config.preview import overcommitted
from extender.informers import convert
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy

GROWS = {"autoscaling": {"node_selector": {"pool": "c"}}}
HANDS_OFF = {"advanced_instance_config": {"metadata": {"labels": {"kai.scheduler/queue": "q"}}}}


def node(pool):
    allocatable = {"nvidia.com/gpu": "8", "memory": "64Gi"}
    metadata = {"name": pool, "labels": {"pool": pool}}
    return convert.node({"metadata": metadata, "spec": {}, "status": {"allocatable": allocatable}})


def holder(name, flavor, amount, resource="gpu"):
    flavors = [{"name": flavor, "resources": [{"name": resource, "nominal_quota": amount}]}]
    return {
        "name": name,
        "resource_groups": [{"covered_resources": [resource], "flavors": flavors}],
    }


def warnings(quotas, pools="ab", cohorts=(), **extras):
    """A flavor's name is the letters of its pools. Each pool that exists has one node."""
    flavors = [
        {"name": name, "selector": [{"key": "pool", "operator": "in", "values": list(name)}]}
        | extras.get(name, {})
        for name in sorted({quota[0] for quota in quotas})
    ]
    queues = [holder(f"q{number}", *quota) for number, quota in enumerate(quotas)]
    config = {"resource_flavors": flavors, "resource_queues": queues, "cohorts": cohorts}
    found = overcommitted(Policy(SchedulerConfig.from_dict(config)), list(map(node, pools)))
    return [warning.partition(" that the nodes have")[0] for warning in found]


def test_the_quotas_of_queues_and_cohorts_add_up():
    assert warnings([("a", 4), ("a", 4), ("a", None)]) == []
    assert warnings([("a", 4), ("a", 4)], cohorts=[holder("lab", "a", 1)]) == [
        "flavor 'a': nominal quotas add up to 9 gpu, more than the 8"
    ]


def test_two_names_for_a_resource_add_up():
    assert warnings([("a", "40Gi", "memory"), ("a", 40, "memory_gb")]) == [
        "flavor 'a': nominal quotas add up to 80 memory_gb, more than the 64"
    ]
    [warning] = warnings([("a", 5), ("a", 5, "nvidia.com/gpu")])
    assert "add up to 10 " in warning


def test_a_node_in_two_flavors_counts_once():
    assert warnings([("ab", 8), ("a", 8)]) == []
    assert warnings([("ab", 9), ("a", 8), ("c", 8)], "abc") == [
        "flavors 'a', 'ab', which share nodes: nominal quotas add up to 17 gpu, more than the 16"
    ]


@pytest.mark.parametrize("pools", ["a", "ac"], ids=["scaled to zero", "with a node"])
def test_a_flavor_that_can_grow_is_not_judged(pools):
    assert warnings([("c", 99), ("ac", 99), ("a", 9)], pools, c=GROWS) == [
        "flavor 'a': nominal quotas add up to 9 gpu, more than the 8"
    ]


def test_a_flavor_that_berth_does_not_meter_is_not_judged():
    assert warnings([("a", 99)], a=HANDS_OFF) == []


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(["a", "ab", "bc", "cd", "ad", "abc"]), st.integers(0, 16)))
def test_it_warns_exactly_when_some_flavors_want_more_than_their_nodes_have(quotas):
    groups = (group for size in range(1, 7) for group in combinations(quotas, size))
    is_short = any(sum(map(quotas.get, each)) > 8 * len(set("".join(each))) for each in groups)

    assert bool(warnings(list(quotas.items()), "abcd")) == is_short
