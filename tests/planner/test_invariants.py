"""Seeded random histories. The world checks the invariants after every move."""

import os
import subprocess
import sys

import pytest

from extender.planner.model.actions import Cause
from extender.planner.model.phases import PodPhase, WorkloadPhase
from tests.support import writes
from tests.support.histories import History, Unreliable, UnreliableDayToDay, seeds


def played(history, moves=150):
    for _ in range(moves):
        history.move()
    return history


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        (kind, seed)
        for kind, count in ((History, 150), (Unreliable, 80), (UnreliableDayToDay, 25))
        for seed in seeds(count)
    ],
)
def test_the_invariants_hold_through_any_history(kind, seed):
    history = played(kind(seed))
    world = history.world

    history.come_to_rest()

    for workload in world.state.workloads.values():
        assert (workload.attempts, workload.partial_bind) == ([], None)
    assert not any(member.eviction for member in world.state.pods.values())
    world.check_that_nothing_more_fits()

    for pod in list(world.pods.values()):
        world.delete(pod.name)
    world.plan()
    state = world.state
    assert (state.ledger.usage, state.pods, state.workloads, state.retrying) == ({}, {}, {}, {})
    assert (state.parked, state.reservations.all) == ({}, {})
    assert state.nodes.by_name.keys() == world.nodes.keys()
    assert not any(node.pods for node in state.nodes.by_name.values())
    assert not state.queue.firsts()


def test_the_histories_reach_every_phase_and_the_hard_cases():
    histories = [*map(History, range(40)), *map(Unreliable, range(20))]
    pod_phases, workload_phases = set(), set()
    for history in histories:
        for _ in range(150):
            history.move()
            pod_phases |= {member.phase for member in history.world.state.pods.values()}
            workload_phases |= {each.phase for each in history.world.state.workloads.values()}

    assert pod_phases == set(PodPhase)
    assert workload_phases >= set(WorkloadPhase)
    causes = {removal.cause for history in histories for removal in history.world.removals}
    assert causes >= {Cause.ROLLED_BACK, Cause.UNPINNED, Cause.PREEMPTED}
    mishaps = set().union(*(history.world.writes.mishaps for history in histories))
    assert mishaps == {(kind, fate) for kind in writes.KINDS for fate in writes.FATES}


def placements():
    histories = [played(kind(seed), 300) for kind in (History, Unreliable) for seed in (7, 8)]
    histories.append(played(UnreliableDayToDay(7), 100))
    return [[(p.name, p.node_name, p.record) for p in h.world.pods.values()] for h in histories]


def test_the_same_history_gives_the_same_placements_whatever_the_hash_seed():
    program = f"from {__name__} import placements; print(placements())"

    elsewhere = [
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in ("1", "2")
    ]

    assert elsewhere == [f"{placements()}\n"] * 2
