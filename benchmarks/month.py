"""A benchmark of `berth simulate`: a seeded month of 50,000 jobs on 500 nodes."""

import csv
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import orjson

from benchmarks import tables
from berth.sandbox.nodes import RACK
from profiles import times
from profiles.keys import Json
from profiles.times import DAY, HOUR

NODES = "racks=25,nodes=20,gpus=8"
_GPUS, _JOBS, _DAYS, _USERS = 4000, 50_000, 30, 100
_TEAMS = {f"team-{number}": share for number, share in enumerate((6, 4, 3, 2, 2, 1, 1, 1))}
"""Each with its part of the work, in twentieths. Their quotas are all the same."""
_SIZES = {
    (1, 1): 45,
    (1, 2): 12,
    (1, 4): 10,
    (1, 8): 18,
    (2, 8): 7,
    (4, 8): 5,
    (8, 8): 2,
    (16, 8): 1,
}
"""Pods and GPUs a pod, with how often each is submitted."""
_LIMITS = 1, 4, 12, 24, 48, 96
_CASES = (0.7, _DAYS, "15m"), (0.85, 10, "15m"), (0.85, 2, "15m"), (0.85, 2, "0")
"""The load, the days and the step. At 85% a backlog builds up from the fifth day."""
_FIRST = times.moment("2027-03-01T00:00:00Z")


def rows(load: float) -> list[Json]:
    """Returns jobs that ask for this fraction of the GPU-hours, three times as many by day."""
    chance = random.Random(1)
    mean_gpus = sum(pods * gpus * n for (pods, gpus), n in _SIZES.items()) / sum(_SIZES.values())
    mean_run = load * _GPUS * _DAYS * DAY / _JOBS / mean_gpus
    teams = chance.choices(list(_TEAMS), list(_TEAMS.values()), k=_USERS)
    found: list[Json] = []
    while len(found) < _JOBS:
        at = chance.uniform(0, _DAYS * DAY)
        if chance.uniform(0, 3) > 2 - math.cos(at / DAY * math.tau):
            continue
        [(pods, gpus)] = chance.choices(list(_SIZES), list(_SIZES.values()))
        runs = min(chance.lognormvariate(-0.5, 1) * mean_run, 95 * HOUR)
        limit = next(hours for hours in _LIMITS if hours * HOUR > runs)
        user = chance.randrange(_USERS)
        found.append(
            {
                "submitted": times.rfc_3339(_FIRST + at),
                "duration": math.ceil(runs),
                "pods": pods,
                "gpus": gpus,
                "user": f"user-{user}",
                "queue": teams[user],
                "priority": chance.choices((0, 50, 100), (2, 7, 1))[0],
                "limit": f"{limit}h" if chance.random() < 0.7 else "",
                "topology": RACK if pods > 1 else "",
            }
        )
    return found


def config(teams: Sequence[str], gpus: int) -> Json:
    """Returns queues of equal quota in one cohort, each of which reclaims its own."""
    quota = {"name": "gpus", "resources": [{"name": "gpu", "nominal_quota": gpus // len(teams)}]}
    queue = {
        "cohort_name": "all",
        "preemption": {"reclaim_within_cohort": "any"},
        "resource_groups": [{"covered_resources": ["gpu"], "flavors": [quota]}],
    }
    return {
        "resource_flavors": [{"name": "gpus"}],
        "resource_queues": [{"name": name, **queue} for name in teams],
        "scheduling_rules": [{"resource_queue": teams[0]}],
    }


def write(folder: Path, load: float, days: int) -> int:
    """Writes two configurations and the jobs of the first days. Returns the number of jobs."""
    jobs = [job for job in rows(load) if times.moment(job["submitted"]) < _FIRST + days * DAY]
    with (folder / "jobs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(jobs[0]))
        writer.writeheader()
        writer.writerows(jobs)
    plain = config(list(_TEAMS), _GPUS)
    (folder / "plain.json").write_bytes(orjson.dumps(plain))
    (folder / "fair.json").write_bytes(orjson.dumps(plain | {"fair_sharing": {}}))
    return len(jobs)


def measure() -> None:
    tables.head("Load", "Days", "Jobs", "Step", "Time", "GPUs in use", "Mean wait", "Preemptions")
    for load, days, step in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            jobs = write(Path(folder), load, days)
            command = [sys.executable, "-m", "berth", "simulate", "--trace=jobs.csv", "-ojson"]
            command += ["--baseline=plain.json", "--file=fair.json", f"--nodes={NODES}"]
            command += [f"--step={step}"]
            began = time.monotonic()
            printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
            seconds = time.monotonic() - began
        sides = orjson.loads(printed)["scenarios"]
        tables.row(
            f"{load:.0%}",
            str(days),
            f"{jobs:,}",
            step,
            f"{seconds:.0f} s",
            " and ".join(f"{side['gpu_use']:.1%}" for side in sides),
            " and ".join(f"{side['wait_seconds']['mean'] / 60:.0f} min" for side in sides),
            " and ".join(f"{side['preemptions']:,}" for side in sides),
        )
