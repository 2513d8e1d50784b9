"""Seeded random work and faults on a real control plane, with the chart's two replicas."""

import argparse
import asyncio
import itertools
import json
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from berth import paths
from berth.sandbox import kubelet
from extender.kube.client import ApiError, pod_path
from extender.kube.runtime import Tasks
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from tests.soak.judge import EXPENDABLE, GUARANTEED, USER, Judge
from tests.support import build, installation
from tests.support.cluster import until
from tests.support.installation import Installation
from tests.support.observer import Observer, node_of

NAMESPACE, YEAR = "soak", 365 * 86_400
QUOTAS, BORROWS = {"a": 20, "b": 20, "lender": 16}, 12
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_LIFETIME = 75
"""Seconds after which a tenant deletes a workload, whatever has become of it."""


def configuration(hold_after=20, *, scale, is_flat):
    def queue(name, gpus):
        policies = {"own": "lower_priority", "reclaim": "any", "hold_after_seconds": hold_after}
        made = build.sharer(name, gpus * scale, borrows=BORROWS * scale, **policies)
        made["preemption"]["max_grace_seconds"] = 10
        return made

    profile = build.gang_profile(timeoutSeconds=20, readyTimeoutSeconds=15, repairTimeoutSeconds=30)
    a, b, lender = itertools.starmap(queue, QUOTAS.items())
    made = build.cohort(a, b, lender) | {"profiles": [profile]}
    for rule in made["scheduling_rules"]:
        rule["user_label"] = USER
    if is_flat:
        return made
    a |= {"cohort_name": "lab", "weight": 2, "user_limits": {"gpu": 24 * scale}}
    b |= {"cohort_name": "lab", "budget": {"gpu_hours": 10_000, "period": "day"}}
    return made | {
        "cohorts": [{"name": "lab", "parent": lender["cohort_name"]}],
        "fair_sharing": {"half_life": "2m", "preemption": True},
    }


class Soak:
    def __init__(self, site, judge, seed, configure):
        self.site, self.client, self.judge, self.configure = site, site.client, judge, configure
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self.tasks, self.counts = Tasks(), Counter()
        self.busy = set()
        """The kinds of move of which one is under way."""

    async def run(self, seconds):
        work = {self.job: 10, self.bare_gang: 4, self.lone_pod: 5, self.sick_gang: 1}
        work |= {self.lingering_pod: 1, self.guarded_pod: 1, self.greedy_replacement: 1}
        alone = {self.guaranteed_work: 6, self.leader_dies: 0.6, self.scheduler_dies: 0.3}
        alone |= {self.node_fails: 1, self.configuration_changes: 0.4}
        moves, ends = work | alone, time.monotonic() + seconds
        while time.monotonic() < ends:
            [move] = self.chance.choices(list(moves), list(moves.values()))
            own = random.Random(self.chance.random())
            if move not in self.busy:
                self.busy |= {move} & alone.keys()
                self.tasks.start(self.make(move, f"w{next(self.numbers)}", own))
            await asyncio.sleep(self.chance.expovariate(0.6))
            self.judge.tick()

    async def make(self, move, name, chance):
        self.counts[move.__name__.replace("_", " ")] += 1
        await move(name, chance)
        self.busy.discard(move)

    async def create(self, path, *objects):
        """A call that meets a dying replica fails, and a tenant would try again."""
        for each in objects:
            while True:
                try:
                    await self.client.post(path, each)
                    break
                except ApiError as error:
                    if error.status == 409:
                        break
                    if not error.is_passing:
                        raise
                    await asyncio.sleep(1)

    async def delete(self, name):
        for pod in self.pods_of(name):
            await self.client.delete(pod_path(NAMESPACE, pod["metadata"]["name"]))

    def pods_of(self, name):
        return [
            p
            for p in self.judge.pods.values()
            if f"{p['metadata']['name']}-".startswith(f"{name}-")
        ]

    def traits(self, chance, **notes):
        notes |= {
            kubelet.RUN_SECONDS: str(chance.randint(5, 40)),
            kubelet.EXIT_CODE: chance.choice(["0", "143"]),
        }
        notes.setdefault(kubelet.STOP_SECONDS, chance.choice(["0", "3"]))
        labels = {"team": chance.choice("ab"), USER: chance.choice(["ann", "bob"])}
        return {
            "gpu": chance.choice([1, 2, 4, 8]),
            "priority": chance.randrange(4),
            "labels": labels,
            "notes": notes,
        }

    async def live(self, name, *pods):
        await self.create(PODS, *pods)
        await asyncio.sleep(_LIFETIME)
        await self.delete(name)

    async def job(self, name, chance, image="example"):
        notes = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(build.ONE_RACK)}
        example = build.pod("x", **self.traits(chance, **notes))
        example["spec"]["containers"][0]["image"] = image
        labels = {EXPENDABLE: "true"} if chance.random() < 0.2 else {}
        await self.create(
            JOBS, build.job(name, example, chance.randint(1, 4), labels=labels, backoffLimit=99)
        )
        await asyncio.sleep(_LIFETIME / 5)
        for pod in self.pods_of(name)[: bool(labels)]:
            await self.client.delete(pod_path(NAMESPACE, pod["metadata"]["name"]))
        await asyncio.sleep(_LIFETIME * 4 / 5)
        await self.client.delete(f"{JOBS}/{name}", {"propagationPolicy": "Background"})

    async def sick_gang(self, name, chance):
        await self.job(name, chance, kubelet.BAD_IMAGE)

    async def bare_gang(self, name, chance):
        await self.live(
            name,
            *build.gang(name, chance.randint(2, 4), topology=build.ONE_RACK, **self.traits(chance)),
        )

    async def lone_pod(self, name, chance):
        await self.live(name, build.pod(name, **self.traits(chance)))

    async def lingering_pod(self, name, chance):
        traits = self.traits(chance, **{kubelet.STOP_SECONDS: str(YEAR)})
        del traits["notes"][kubelet.RUN_SECONDS]
        await self.create(PODS, build.pod(name, terminationGracePeriodSeconds=YEAR, **traits))
        await asyncio.sleep(10)
        await self.delete(name)
        await asyncio.sleep(200)
        await self.client.delete(pod_path(NAMESPACE, name), {"gracePeriodSeconds": 0})

    async def guarded_pod(self, name, chance):
        """It runs until it is deleted, under a PodDisruptionBudget that allows nothing."""
        traits = self.traits(chance, **chance.choice([{}, {keys.MAX_RUNTIME: "5s"}]))
        del traits["notes"][kubelet.RUN_SECONDS]
        traits["labels"]["app"] = "guarded"
        await self.create(PODS, build.pod(name, **traits))
        await asyncio.sleep(200)
        await self.delete(name)

    async def greedy_replacement(self, name, chance):
        traits = self.traits(chance) | {"gpu": 1}
        await self.create(PODS, *build.gang(name, 2, **traits))
        await asyncio.sleep(4)
        await self.delete(f"{name}-0")
        await self.live(name, build.member(name, "greedy", 2, **traits | {"gpu": 100}))

    async def guaranteed_work(self, name, chance):
        labels = {"team": "lender", USER: "cy", GUARANTEED: "true"}
        count = chance.randint(2, 12)
        await self.create(
            PODS, *(build.pod(f"{name}-{n}", gpu=1, labels=labels) for n in range(count))
        )
        await asyncio.sleep(5)
        while not all(map(node_of, self.pods_of(name))):  # noqa: ASYNC110
            await asyncio.sleep(1)
        await self.delete(name)
        while self.pods_of(name):  # noqa: ASYNC110
            await asyncio.sleep(1)

    async def leader_dies(self, _, chance):
        leader = await self.site.leader()
        leader.process.send_signal(how := chance.choice([signal.SIGKILL, signal.SIGTERM]))
        self.counts[f"{how.name} to a leader"] += 1
        await asyncio.sleep(40)

    async def scheduler_dies(self, *_):
        for container in self.site.containers.of("scheduler"):
            container.process.send_signal(signal.SIGKILL)
        await asyncio.sleep(60)

    async def node_fails(self, _, chance):
        names = sorted(name for name in self.judge.nodes if "system" not in name)
        path = f"/api/v1/nodes/{chance.choice(names)}"
        part, patch, states = chance.choice(
            [
                ("", lambda on: {"spec": {"unschedulable": on}}, (True, False)),
                (
                    "",
                    lambda why: {"metadata": {"annotations": {kubelet.REFUSES: why}}},
                    ("UnexpectedAdmissionError", None),
                ),
                (
                    "/status",
                    lambda is_so: {"status": {"conditions": [{"type": "Ready", "status": is_so}]}},
                    ("Unknown", "True"),
                ),
            ]
        )
        for state, seconds in zip(states, (chance.randint(5, 45), 5), strict=True):
            await self.client.patch(path + part, patch(state))
            await asyncio.sleep(seconds)

    async def configuration_changes(self, _, chance):
        spec = SchedulerConfig.from_dict(self.configure(chance.randint(5, 60))).dump()
        with suppress(ApiError):
            await self.client.patch(paths.CONFIG, {"spec": spec})


async def soak(seconds, seed, *, plants, is_flat):
    async with installation.site() as site:
        configure, tasks = partial(configuration, scale=1 + plants, is_flat=is_flat), Tasks()
        await site.release("install", {"config": configure()})
        observer = Observer(site.client)
        cluster = Installation(site, observer, NAMESPACE)
        ceilings = {name: gpus + BORROWS for name, gpus in QUOTAS.items()}
        judge = Judge(site.client, NAMESPACE, ceilings, sum(QUOTAS.values()))
        for watch in (*judge.watches, observer.watches[1]):
            tasks.start(watch.run())
        await cluster.add_namespace(NAMESPACE)
        await cluster.add_nodes(racks=3, nodes=3, gpus=8)
        await cluster.create(build.budget("guard", {"app": "guarded"}, minAvailable=999))

        run = Soak(site, judge, seed, configure)
        failed = asyncio.ensure_future(run.tasks.run())
        await run.run(seconds)
        if failed.done():
            failed.result()
        failed.cancel()
        await run.tasks.cancel()
        # With no leader, the last use of all the pods that are deleted next would be lost.
        await cluster.status()
        await site.client.delete(JOBS, {"propagationPolicy": "Background"})

        async def is_empty():
            await site.client.delete(PODS, {"gracePeriodSeconds": 0})
            return not judge.pods

        # Nothing that Berth wrote may keep a pod from going.
        await until(is_empty)

        async def is_idle():
            return not (await cluster.status())["workloads"]

        await until(is_idle)
        usage = await cluster.data("usage", "--by", "queue,user", "-n", NAMESPACE)
        judge.check_usage(usage["rows"])
        await tasks.cancel()
        return judge, run.counts, cluster.log()


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    help = "give Berth twice the quotas that the judge knows of, and succeed only if it notices"
    parser.add_argument("--plant", action="store_true", help=help)
    parser.add_argument("--flat", action="store_true", help="one cohort, and no fair sharing")
    given = parser.parse_args()
    judge, moves, log = asyncio.run(
        soak(given.minutes * 60, given.seed, plants=given.plant, is_flat=given.flat)
    )
    evictions = Counter(line["cause"] for line in log if line["event"] == "evicting")
    errors = [line for line in log if line["level"] == "error"]
    for title, counts in (
        ("Moves", moves),
        ("Seen", judge.counts),
        ("Evictions, by Berth's log", evictions),
    ):
        print(f"{title}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}")
    for whose, (seen, told) in judge.usage.items():
        print(f"GPU-seconds of {whose}: {seen:,.0f} seen, {told:,.0f} by `berth usage`")
    for line in (*(f"{at} {what}" for what, at in judge.violations.items()), *errors):
        print(line)
    print(f"{len(judge.violations)} violations, and {len(errors)} errors in the log")
    sys.exit(bool(judge.violations) != given.plant or bool(errors))


if __name__ == "__main__":
    main()
