"""Replays one trace under each scenario, side by side, each in a process of its own."""

import gc
import multiprocessing
import signal
from collections.abc import Callable, MutableSequence, Sequence
from typing import NamedTuple

from berth.errors import BerthError
from berth.simulate import figures
from berth.simulate.jobs import Trace
from berth.simulate.replay import Replay
from extender.planner.model.objects import Node
from profiles import times
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy

FORMAT = 1

_EXACT_JOBS = 1000
_MOST_STEPS = 3000
_STEPS = 1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600
_REPORT_EVERY = 0.2

_ended: MutableSequence[int] = []
"""In a worker, how many jobs have ended in each scenario. The parent reads the same memory."""


class Scenario(NamedTuple):
    """A configuration on some nodes."""

    name: str
    description: str
    config: SchedulerConfig
    nodes: Sequence[Node]
    single_scheduler: bool = False

    def policy(self) -> Policy:
        return Policy(self.config, single_scheduler=self.single_scheduler)


def default_step(trace: Trace) -> int:
    """Returns the seconds to round times to, or 0 for a trace that is short enough to be exact."""
    if len(trace.jobs) <= _EXACT_JOBS:
        return 0
    first, last = trace.period
    return next((step for step in _STEPS if step * _MOST_STEPS >= last - first), _STEPS[-1])


def compare(
    trace: Trace, scenarios: Sequence[Scenario], step: int, report: Callable[[list[int]], None]
) -> Json:
    """Returns the answer of `berth simulate`. `report` is told how many jobs have ended in each."""
    context = multiprocessing.get_context("spawn")
    ended = context.RawArray("q", len(scenarios))
    with context.Pool(len(scenarios), _start_worker, (ended,)) as pool:
        workers = multiprocessing.active_children()
        tasks = [(trace, scenario, step, index) for index, scenario in enumerate(scenarios)]
        running = pool.starmap_async(_play_in_worker, tasks, chunksize=1)
        while not running.ready():
            # A pool replaces a worker that was killed, and waits for its task for ever.
            if not all(worker.is_alive() for worker in workers):
                raise BerthError("the replay was killed. If memory ran out, give a shorter time.")
            report(list(ended))
            running.wait(_REPORT_EVERY)
        sides = running.get()
    first, last = trace.period
    return {
        "format": FORMAT,
        "source": trace.source,
        "jobs": len(trace.jobs),
        "since": times.rfc_3339(first),
        "until": times.rfc_3339(last),
        "step_seconds": step,
        "recorded": trace.recorded,
        "scenarios": sides,
        "warnings": list(trace.warnings),
    }


def play(
    trace: Trace, scenario: Scenario, step: int = 0, report: Callable[[int], None] | None = None
) -> Json:
    """Replays one scenario in this process, and returns its figures."""
    jobs = [job.rounded(step) for job in trace.jobs] if step else trace.jobs
    policy = scenario.policy()
    replay = Replay(policy, scenario.nodes, jobs[0].submitted, step)
    replay.play(jobs, report)
    about = {"name": scenario.name, "description": scenario.description}
    return about | figures.of(replay.results, policy, scenario.nodes, trace.period)


def _start_worker(ended: MutableSequence[int]) -> None:
    global _ended
    _ended = ended
    # Ctrl-C is for the parent, which ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Nothing waits on this process, so it may collect garbage seldom and at length.
    gc.set_threshold(200_000, 20, 100)


def _play_in_worker(trace: Trace, scenario: Scenario, step: int, index: int) -> Json:
    return play(trace, scenario, step, lambda count: _ended.__setitem__(index, count))
