"""Replays whose figures can be worked out by hand, and random ones that must add up."""

import itertools
import random

import pytest

from berth.sandbox.nodes import RACK, NodeGroup
from berth.simulate import comparison, trace_file
from berth.simulate.comparison import Scenario
from berth.simulate.jobs import Comeback
from berth.simulate.replay import Outcome, Replay
from extender.informers import convert
from profiles.config.scheduler_config import SchedulerConfig
from profiles.times import HOUR
from tests.support import build
from tests.support.build import PREEMPTS, sharer


def trace(*rows, more=""):
    """Times are in hours. A row has submitted, duration, pods and GPUs, and then `more`."""
    lines = [f"submitted,duration (h),pods,gpus,{more}"]
    lines += (",".join(map(str, (round(at * HOUR), *rest))) for at, *rest in rows)
    return trace_file.read("jobs.csv", "\n".join(lines).encode())


def scenario(config, racks=1, nodes=1):
    group = NodeGroup("node", racks, nodes, gpus=8)
    nodes = list(map(convert.node, group.manifests()))
    return Scenario("active", "", SchedulerConfig.from_dict(config), nodes)


def results(jobs, on, step=0):
    replay = Replay(on.policy(), on.nodes, jobs[0].submitted, step)
    replay.play(jobs)
    return replay.results


def waits(jobs, on):
    return [result.waited / HOUR for result in results(jobs.jobs, on)]


def test_work_waits_for_quota():
    jobs = trace((0, 2, 1, 4), (1, 2, 1, 4), (4, 1, 1, 1))
    figures = comparison.play(jobs, scenario(build.one_queue(gpu=4)))
    assert figures["wait_seconds"] == {"mean": 1200, "median": 0, "p95": 3600, "max": 3600}
    assert (figures["gpus"], figures["gpu_use"], figures["gpu_hours"]) == (8, 0.5, 17)
    assert [(row["name"], row["jobs"]) for row in figures["sizes"]] == [
        ("up to 1 GPU", 1),
        ("2 to 4", 2),
    ]
    assert figures["gpus_waiting"] == [0] * 45 + [4] * 45 + [0] * 90
    assert figures["last_end"] == "2024-01-01T05:00:00Z"


def test_a_victim_starts_again_and_what_it_ran_is_lost():
    jobs = trace((0, 3, 1, 8, 0), (1, 2, 1, 8, 100), more="priority")
    on = scenario(build.one_queue(preemption=PREEMPTS))
    figures = comparison.play(jobs, on)
    assert (figures["preemptions"], figures["lost_gpu_hours"], figures["gpu_hours"]) == (1, 8, 48)
    assert waits(jobs, on) == [2, 0]
    bare = [jobs.jobs[0]._replace(comeback=Comeback.NONE), jobs.jobs[1]]
    assert [result.outcome for result in results(bare, on)] == [Outcome.LOST, Outcome.FINISHED]
    assert waits(jobs, scenario(build.one_queue())) == [0, 2]


def test_a_gang_waits_for_one_rack_unless_there_are_more():
    jobs = trace((0, 2, 3, 8, RACK), (0, 2, 3, 8, RACK), (1, 1, 2, 8, RACK), more="topology")
    assert waits(jobs, scenario(build.one_queue(), racks=2, nodes=4)) == [0, 0, 1]
    assert waits(jobs, scenario(build.one_queue(), racks=3, nodes=4)) == [0, 0, 0]


def test_only_work_that_ends_in_time_is_backfilled():
    rows = (0, 4, 1, 4, "4h"), (1, 1, 1, 8, "1h"), (2, 1, 1, 2, "1h"), (2, 1, 1, 2, "3h")
    assert waits(trace(*rows, more="limit"), scenario(build.one_queue())) == [0, 3, 0, 3]


def test_jobs_that_do_not_finish_are_counted_with_their_reasons():
    rows = (0, 5, 1, 1, "1h", "a"), (0, 1, 1, 9, "", "a"), (0, 1, 1, 1, "", "c")
    jobs = trace(*rows, more="limit,queue")
    figures = comparison.play(jobs, scenario(build.cohort(sharer("a", 16))))
    counts = {name: count for name, count in figures["outcomes"].items() if count}
    assert (counts, figures["gpu_hours"]) == ({"out_of_time": 1, "stuck": 1, "refused": 1}, 1)
    reasons = {each["example"]: each["reason"] for each in figures["not_run"]}
    assert "gpu" in reasons["line 3"]
    assert "rule" in reasons["line 4"]


def test_a_share_is_set_beside_what_quotas_and_weights_make_due():
    jobs = trace((0, 4, 1, 7, "a"), *[(0.001, 4, 1, 1, "b")] * 8, more="queue")
    tree = build.branch("all", gpus=6), build.leaf("a", "all", 2), build.leaf("b", "all", weight=2)
    figures = comparison.play(jobs, scenario(build.tree(*tree)))
    shares = [each for row in figures["queues"] for each in (row["share"], row["fair_share"])]
    assert shares == pytest.approx([7 / 8, (2 + 2) / 8, 1 / 8, 4 / 8], abs=0.001)


@pytest.mark.parametrize(("strategy", "wait"), [("LeastAllocated", 3), ("MostAllocated", 0)])
def test_a_profile_decides_where_lone_pods_go(strategy, wait):
    scoring = {"type": strategy, "resources": [{"name": "nvidia.com/gpu", "weight": 1}]}
    plugin = {"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}}
    config = build.one_queue(profiles=[{"schedulerName": "berth", "pluginConfig": [plugin]}])
    jobs = trace((0, 4, 1, 1), (0.5, 4, 1, 1), (1, 1, 1, 8))
    assert waits(jobs, scenario(config, nodes=2)) == [0, 0, wait]


def test_rounding_keeps_lengths_on_average_and_cuts_no_job_short():
    chance = random.Random(1)
    rows = [(chance.uniform(0, 100), 0.1, 1, 1, "7m") for _ in range(2000)]
    jobs = trace(*rows, more="limit")
    step = comparison.default_step(jobs)
    assert (step, comparison.default_step(jobs._replace(jobs=jobs.jobs[:1000]))) == (120, 0)
    rounded = [job.rounded(900) for job in jobs.jobs]
    assert sum(job.duration for job in rounded) == pytest.approx(200 * HOUR, rel=0.05)
    assert all(job.duration <= job.limit for job in rounded)


@pytest.mark.parametrize("step", [0, 600])
@pytest.mark.parametrize("seed", range(4))
def test_every_job_finishes_and_no_gpu_is_used_twice(seed, step):
    chance, rows = random.Random(seed), []
    for _ in range(60):
        pods, gpus = chance.choice([(1, 1), (1, 2), (1, 8), (2, 8), (3, 4)])
        runs, limit = round(chance.uniform(0.2, 3), 2), chance.choice(["3h", "6h", ""])
        more = chance.choice("ab"), chance.choice([0, 50]), limit, RACK * (pods > 1)
        rows.append((chance.uniform(0, 20), runs, pods, gpus, *more))
    jobs = trace(*rows, more="queue,priority,limit,topology").jobs
    jobs = [job.rounded(step) for job in jobs] if step else jobs
    queues = (sharer(name, 16, own="lower_priority", reclaim="any") for name in "ab")
    on = scenario(build.cohort(*queues), racks=2, nodes=2)
    found = results(jobs, on, step)
    assert {result.outcome for result in found} == {Outcome.FINISHED}
    assert any(result.preemptions for result in found)
    for result in found:
        *_, last = result.stints
        assert (last.end - last.start, last.gpus) == pytest.approx(
            (result.job.duration, result.gpus)
        )
        ran = sum(stint.end - stint.start for stint in result.stints)
        assert result.waited + ran == pytest.approx(result.ended - result.job.submitted)
    stints = [stint for result in found for stint in result.stints]
    changes = sorted([(s.start, s.gpus) for s in stints] + [(s.end, -s.gpus) for s in stints])
    assert max(itertools.accumulate(change for _, change in changes)) <= 32
    assert [r.stints for r in results(jobs, on, step)] == [r.stints for r in found]
