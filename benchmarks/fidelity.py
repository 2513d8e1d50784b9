"""A check of `berth simulate`: jobs run on the sandbox, and its history of them is replayed.

The sandbox's figures are from a watch of the pods, and owe nothing to Berth's records.
"""

import asyncio
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from benchmarks import month, objects, rig, tables
from berth.sandbox.nodes import GPU
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles import times
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

_RACKS, _RACK_SIZE, _JOBS, _SECONDS = 2, 4, 60, 300
_SIZES = (1, 1), (1, 2), (1, 4), (1, 8), (2, 8), (3, 8)
_TEAMS = "team-0", "team-1"
_PATIENCE = 600


class _Planned(NamedTuple):
    """A Job, and the second at which to create it."""

    at: float
    manifest: Json


class _Figures(NamedTuple):
    """What became of the jobs, in seconds."""

    gpu_time: float
    mean_wait: float
    longest_wait: float
    preemptions: int
    last_end: float


class _Observer:
    """When each pod was bound, and when it ended or began to be deleted."""

    def __init__(self) -> None:
        self.news, self.pods = Notifier(), dict[str, Json]()
        self.began, self.ended = dict[str, float](), dict[str, float]()

    def put(self, pod: Json) -> None:
        self.pods[uid := pod["metadata"]["uid"]] = pod
        self.began.setdefault(uid, time.time())
        if pod["status"]["phase"] == "Succeeded" or "deletionTimestamp" in pod["metadata"]:
            self.ended.setdefault(uid, time.time())
            self.news.tell()

    def succeeded(self) -> int:
        return sum(pod["status"]["phase"] == "Succeeded" for pod in self.pods.values())

    def figures(self, created: dict[str, float], sizes: dict[str, int]) -> _Figures:
        by_job: defaultdict[str, list[str]] = defaultdict(list)
        for uid, pod in self.pods.items():
            by_job[pod["metadata"]["labels"]["job-name"]].append(uid)
        ran = {uid: self.ended[uid] - self.began[uid] for uid in self.pods}
        waits = [
            max(map(self.ended.__getitem__, own))
            - created[name]
            - sum(map(ran.__getitem__, own)) / sizes[name]
            for name, own in by_job.items()
        ]
        return _Figures(
            sum(ran[uid] * _gpus(pod) for uid, pod in self.pods.items()),
            statistics.fmean(waits),
            max(waits),
            sum(len(own) // sizes[name] - 1 for name, own in by_job.items()),
            max(self.ended.values()) - min(created.values()),
        )


async def compare(rounds: int) -> None:
    tables.head(
        "Sandbox, then replay", "GPU-hours", "Mean wait", "Longest wait", "Preemptions", "Last end"
    )
    for seed in range(rounds):
        real, replayed = await _measure(list(_jobs(seed)))
        sides = zip(*(_texts(each) for each in (real, replayed)), strict=True)
        tables.row(f"Seed {seed}", *(", ".join(pair) for pair in sides))


def _texts(of: _Figures) -> list[str]:
    waits = f"{of.mean_wait:.1f} s", f"{of.longest_wait:.0f} s"
    return [f"{of.gpu_time / times.HOUR:.2f}", *waits, str(of.preemptions), f"{of.last_end:.0f} s"]


def _jobs(seed: int) -> Iterator[_Planned]:
    chance = random.Random(seed)
    for number, at in enumerate(sorted(chance.uniform(0, _SECONDS) for _ in range(_JOBS))):
        pods, gpus = chance.choice(_SIZES)
        job = objects.job(f"job-{number}", pods)
        pod = objects.running_for(chance.randint(15, 45), "", {GPU: gpus})
        job["metadata"]["labels"] = {"team": chance.choices(_TEAMS, (2, 1))[0]}
        job["spec"]["template"] = {"metadata": pod["metadata"], "spec": pod["spec"]}
        if pods == 1:
            del job["metadata"]["annotations"]
        yield _Planned(at, job)


def _config() -> SchedulerConfig:
    rules = [
        {"resource_queue": team, "selector": [{"key": "team", "operator": "in", "values": [team]}]}
        for team in _TEAMS
    ]
    queues = month.config(_TEAMS, _RACKS * _RACK_SIZE * 8)
    return SchedulerConfig.from_dict(queues | {"scheduling_rules": rules})


async def _measure(jobs: list[_Planned]) -> tuple[_Figures, _Figures]:
    sizes = {job["metadata"]["name"]: job["spec"]["completions"] for _, job in jobs}
    seen, created = _Observer(), {}
    async with rig.start(rig.racks(_RACKS, _RACK_SIZE)) as site:
        await site.start_berth(_config())
        bound = {"fieldSelector": "spec.nodeName!="}
        site.box.tasks.start(
            Watch(site.client, rig.PODS, seen.put, lambda _: None, params=bound).run()
        )
        site.box.tasks.start(site.box.kubelet.run())
        zero = time.time()
        for at, job in jobs:
            await asyncio.sleep(zero + at - time.time())
            created[job["metadata"]["name"]] = time.time()
            await site.client.post(rig.JOBS, job)
        if not await seen.news.until(lambda: seen.succeeded() == sum(sizes.values()), _PATIENCE):
            raise TimeoutError(f"only {seen.succeeded()} of {sum(sizes.values())} pods succeeded")
        command = "-m", "berth", "simulate", "--output=json", f"--kubeconfig={site.box.kubeconfig}"
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=pipe)
        answer = orjson.loads((await process.communicate())[0])
    [side] = answer["scenarios"]
    assert side["outcomes"]["finished"] == len(jobs), side["outcomes"]
    return seen.figures(created, sizes), _Figures(
        side["gpu_hours"] * times.HOUR,
        side["wait_seconds"]["mean"],
        side["wait_seconds"]["max"],
        side["preemptions"],
        times.moment(side["last_end"]) - min(created.values()),
    )


def _gpus(pod: Json) -> int:
    return int(pod["spec"]["containers"][0]["resources"]["limits"][GPU])
