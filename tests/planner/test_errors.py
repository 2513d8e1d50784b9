"""An error anywhere in the planner leaves the state sound, and the other workloads unharmed."""

import sys
from contextlib import contextmanager

import pytest

from extender.planner.cycle.schedule_one import Cycle
from extender.planner.lifecycle import enqueue, pod_events
from extender.planner.planner import Planner
from tests.support.preempting import preempting, start
from tests.support.world import pinnable

ENTRY_POINTS = "put_pod drop_pod put_node drop_node set_policy step filter reserve".split()  # noqa: SIM905


@contextmanager
def failing_call(number):
    """Raises in the planner's call of this number. Yields a list that is empty until then."""
    count, raised = 0, []
    entry_points = {getattr(Planner, name).__code__ for name in ENTRY_POINTS}

    def trace(frame, *_):
        nonlocal count
        code = frame.f_code
        # The interpreter also enters a generator to close it, where no error can be handled.
        if raised or "extender/planner/" not in code.co_filename or code.co_flags & 0x20:
            return
        callers, below = [], frame
        while below := below.f_back:
            callers.append(below.f_code)
        is_inside = not code.co_filename.endswith(("planner.py", "objects.py"))
        if is_inside and entry_points.intersection(callers) and (count := count + 1) == number:
            raised.append(code.co_qualname)
            raise RuntimeError(f"injected in {code.co_qualname}")

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield raised
    finally:
        sys.settrace(before)


def busy_morning(world):
    """A gang starts and is preempted, while a node, a pod and the configuration come and go."""
    world.gang("low", 2, gpu=8, **pinnable("low"))
    world.run()
    world.gang("urgent", 2, gpu=8, priority=9)
    world.pod("small", cpu=1)
    world.node("extra", gpus=0)
    world.settle()
    world.configure(world.config)
    world.remove_node("extra")
    world.delete("small")


def test_after_an_error_in_any_call_the_state_is_whole_and_the_work_goes_on(planner_errors):
    places = set()
    for number in range(1, 100_000, 23):
        world = preempting(nodes=2, gpu=16)
        with failing_call(number) as raised:
            busy_morning(world)
        if not raised:
            break
        places.update(raised)
        assert [str(error.exc_info[1]) for error in planner_errors] == [f"injected in {raised[0]}"]
        planner_errors.clear()

        for _ in range(3):
            world.wait(61)
            world.settle()

        assert (world.runs("urgent"), world.runs("low")) == (2, 0), raised
        assert world.ledger == {("main", "any", "gpu"): 16}
    assert len(places) > 70


@pytest.mark.parametrize(
    ("where", "name"), [(enqueue, "entries_of"), (pod_events, "put"), (Cycle, "decide")]
)
def test_a_workload_that_always_fails_does_not_stop_the_others(
    monkeypatch, planner_errors, where, name
):
    real = getattr(where, name)

    def failing(*args):
        about = args[0].entry.workload if name == "decide" else args[1]
        if getattr(about, "key", about).name == "cursed":
            raise RuntimeError("cursed")
        return real(*args)

    monkeypatch.setattr(where, name, failing)
    world = preempting()
    start(world, "before", gpu=2)
    world.pod("cursed", gpu=1)
    cursed = world.pods.pop(world.named("cursed")[0].uid)
    start(world, "after", gpu=2)
    for _ in range(10):
        world.wait(60)

    assert (world.runs("before"), world.runs("after"), world.evicted) == (1, 1, [])
    assert 1 <= len(planner_errors) <= 5
    if world.planner.pod(cursed.uid):
        assert world.status("cursed")["reason_code"] == "PlanningFailed"
    planner_errors.clear()
