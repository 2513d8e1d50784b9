"""A new configuration disturbs only the queues that it touches."""

import pytest

from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support.build import config, flavor, gang_profile, queue, rule
from tests.support.world import World


def teams(a=8, b=8, c=8, b_flavor=None, **more):
    """Queues `b` and `c` share a cohort. Each queue has a flavor of its own."""
    flavors = [
        flavor("a", {"pool": "a"}),
        b_flavor or flavor("b", {"pool": "b"}),
        flavor("c", {"pool": "c"}),
    ]
    queues = [
        queue(name, {name: {"gpu": gpus}}, cohort_name=None if name == "a" else "bc")
        for name, gpus in {"a": a, "b": b, "c": c}.items()
    ]
    return config(flavors, queues, [rule(name, {"team": name}) for name in "abc"], **more)


def busy():
    """Each queue has a pod that runs, one that is starting, and one with a reservation."""
    world = World(teams())
    for name in "abc":
        world.node(name, labels={"pool": name})
        world.pod(f"{name}-runs", gpu=4, queue=name, limit=600)
    world.run()
    for name in "abc":
        world.pod(f"{name}-starts", gpu=2, queue=name, limit=60)
        world.plan()
        world.pod(f"{name}-waits", gpu=8, queue=name)
    world.plan()
    return world


def in_progress(world):
    attempts = {name: world.members(f"{name}-starts")[0].assumed for name in "abc"}
    return attempts, {each.owner.queue: each for each in world.state.reservations.all}


@pytest.mark.parametrize(
    ("change", "withdrawn", "replanned"),
    [
        ({}, "", ""),
        ({"profiles": [gang_profile(timeoutSeconds=5)]}, "", ""),
        ({"a": 16}, "", "a"),
        ({"a": 6}, "", "a"),
        ({"a": 5}, "a", "a"),
        ({"b": 16}, "", "bc"),
        ({"b_flavor": flavor("b", {"pool": "b", "kubernetes.io/hostname": "b"})}, "b", "bc"),
    ],
)
def test_only_what_a_change_touches_is_planned_again(change, withdrawn, replanned):
    world = busy()
    attempts, reservations = in_progress(world)
    assert all(attempts.values()) and len(reservations) == 3

    world.configure(teams(**change))
    world.plan()

    attempts_now, reservations_now = in_progress(world)
    assert "".join(n for n in "abc" if attempts_now[n] is not attempts[n]) == withdrawn
    assert "".join(n for n in "abc" if reservations_now.get(n) is not reservations[n]) == replanned


def test_pods_are_routed_again_only_if_rules_or_profiles_change():
    def routing(**change):
        return Policy(SchedulerConfig.from_dict(teams(**change))).routing

    assert routing(a=1, b_flavor=flavor("b")) == routing()
    assert routing(scheduling_rules=[rule("a")]) != routing()
    assert routing(profiles=[gang_profile("other")]) != routing()
