"""Benchmarks of fair sharing in virtual time: a month's shares, and the cost of one event."""

import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum

from benchmarks import tables, virtual
from benchmarks.virtual import ONE_RACK, TimedCluster
from berth.server import gc_tuning
from berth.simulate.replay import Replay
from extender.planner.model.objects import Pod
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.times import DAY, HOUR

TEAMS = {"vision": ("research", 3), "language": ("research", 1)}
TEAMS |= {"ranking": ("product", 1), "speech": ("product", 1)}
DEPARTMENTS = {"research": 2, "product": 1}

_RACKS, _RACK_SIZE = 4, 8
_GPUS = _RACKS * _RACK_SIZE * 8
_SIZES = {(1, 1): 8, (1, 2): 4, (1, 4): 3, (1, 8): 3, (2, 8): 1.5, (4, 8): 0.5}
"""Pods and GPUs a pod, with how often each is submitted."""
_ROUNDS = 400
"""Of three events each. They take five minutes, so the means include one sample of past use.
Of the costlier cases, a tenth as many are run."""


class Case(StrEnum):
    """The state of the cluster in which events are timed."""

    LEVEL = "Shares stay level"
    """The pods that end for a gang are of its own queue."""
    UNEVEN = "Shares are uneven"
    """They are of any queue, so the gang may have to wait, preempt or be preempted."""
    HELD = "Capacity is held"
    """Shares stay level, and the waiting work is old enough to have capacity held."""


def due(team: str) -> float:
    """Returns the fraction of the cluster that the weights give a team."""
    department, weight = TEAMS[team]
    peers = sum(each for home, each in TEAMS.values() if home == department)
    return DEPARTMENTS[department] / sum(DEPARTMENTS.values()) * weight / peers


def month(seed: int, fair_sharing: Json | None, days: float = 30) -> dict[str, float]:
    """Returns each team's GPU-hours as a fraction of the cluster's.

    Each of 40 users always has two jobs waiting. The teams differ in their numbers of users and in
    how long their jobs run, so that equal treatment of jobs would not give equal shares.
    """
    cohorts = [{"name": "company", **_quota(_GPUS)}]
    cohorts += [{"name": n, "parent": "company", "weight": w} for n, w in DEPARTMENTS.items()]
    queues = [_queue(name, home, 0, weight=weight) for name, (home, weight) in TEAMS.items()]
    config = _config(queues, cohorts=cohorts, fair_sharing=fair_sharing)
    replay = Replay(Policy(config), virtual.nodes(_RACKS * _RACK_SIZE, _RACK_SIZE), 0)
    cluster, last = replay.cluster, days * DAY
    chances: dict[str, random.Random] = {}

    def submit(team: str, user: str) -> None:
        chance = chances[user]
        [(size, gpus)] = chance.choices(list(_SIZES), list(_SIZES.values()))
        runs = min(chance.lognormvariate(0, 1) * HOUR * (1 + list(TEAMS).index(team)), DAY)
        limit = (
            next(h * HOUR for h in (2, 8, 25) if h * HOUR > runs) if size > 1 or gpus > 2 else None
        )
        job = virtual.job(cluster.now, runs, size, gpus, limit, user)
        replay.submit(job._replace(queues=(team,)))

    for team, users in zip(TEAMS, (6, 14, 4, 16), strict=True):
        for user in (f"{team}-{number}" for number in range(users)):
            chances[user] = random.Random(f"{seed} {user}")
            submit(team, user)
            submit(team, user)
    while cluster.now < last:
        for result in (started := replay.schedule()):
            submit(result.queue or "", result.user)
        if not started:
            replay.advance(min(replay.next_event(), last))
    replay.stop()
    hours = dict.fromkeys(TEAMS, 0.0)
    for result in replay.results:
        hours[result.queue or ""] += sum(s.gpus * (s.end - s.start) for s in result.stints)
    return {team: used / (_GPUS * days * DAY) for team, used in hours.items()}


def shares() -> None:
    tables.head("Fair sharing", "Furthest that a team is from its share", "GPUs in use")
    settings: dict[str, Json | None] = {"Off": None, "On": {}}
    for name, fair_sharing in settings.items():
        used = month(1, fair_sharing)
        worst = max(abs(used[team] / sum(used.values()) / due(team) - 1) for team in TEAMS)
        tables.row(name, f"{worst:.1%}", f"{sum(used.values()):.1%}")


def events() -> None:
    names = (
        "A pod ends and the next starts",
        "A pod joins the queue",
        "8 end and a gang of 8 arrives",
    )
    tables.head("Case", "Queues", "Users", *names)
    sizes = (1, 1), (1000, 5000)
    for case in Case:
        # The two take turns, so that a change in the machine's speed is the same for both.
        rounds = zip(*(_rounds(*size, case) for size in sizes), strict=True)
        for size, costs in zip(sizes, zip(*rounds, strict=True), strict=True):
            means = map(tables.ms, map(statistics.mean, zip(*costs, strict=True)))
            tables.row(case, *(f"{count:,}" for count in size), *means)


def _rounds(queues: int, users: int, case: Case) -> Iterator[list[float]]:
    """Yields the CPU time of three events, with all that they set off, at four events a second.

    On 5,000 nodes, 15,000 pods run and 10,000 wait for quota, in ten priorities. Eight pods end
    as each gang arrives.
    """
    world, chance = TimedCluster(_large(queues), 5000), random.Random(1)
    running: defaultdict[str | None, list[Pod]] = defaultdict(list)
    numbers = itertools.count()

    def pods(number: int, *, as_gang: bool = False) -> list[Pod]:
        priority = (number // users + number // 7) % 10
        made = world.pods(8, 1, ONE_RACK, 99) if as_gang else world.pods(1, 1, None, priority)
        return [
            pod._replace(queue=f"q{number % queues}", user=f"u{number % users}") for pod in made
        ]

    def run() -> list[Pod]:
        started = world.settle()
        for pod in (pod for pod in started if not pod.gang):
            running[pod.queue].append(pod)
        return started

    def ending(queue: str | None) -> Pod:
        own = running[
            queue if queue and case is not Case.UNEVEN else f"q{chance.randrange(queues)}"
        ]
        pod = own.pop(chance.randrange(len(own)))
        return pod if world.planner.pod(pod.uid) else ending(queue)

    with gc_tuning.loading():
        for number in itertools.islice(numbers, 25_000):
            world.submit(pods(number))
            if number < 15_000:
                run()
        # The timers of all those starts run out. Capacity is held after ten minutes.
        world.now += 601 if case is Case.HELD else 120
        run()
    for number in itertools.islice(numbers, _ROUNDS if case is Case.LEVEL else _ROUNDS // 10):
        costs = []
        for ends, new in ((1, []), (0, pods(number)), (8, pods(number, as_gang=True))):
            world.now += 0.25
            ended = [ending(new[0].queue if new else None) for _ in range(ends)]
            began = time.process_time()
            world.submit(new)
            for pod in ended:
                world.planner.drop_pod(pod.uid, world.now)
            started = run()
            costs.append(time.process_time() - began)
            assert len(started) >= ends or case is Case.UNEVEN
        yield costs


def _large(queues: int) -> SchedulerConfig:
    """Returns one queue, or a tree in which each queue owns a third of what it gets."""
    if queues == 1:
        return _config([_queue("q0", None, 15_000)])
    cohorts = [{"name": "c", **_quota(15_000 - 5 * queues)}]
    cohorts += [{"name": f"c{n}", "parent": "c"} for n in range(5)]
    cohorts += [{"name": f"c{n % 5}-{n}", "parent": f"c{n % 5}"} for n in range(25)]
    cohorts += [{"name": f"t{n}", "parent": f"c{n % 5}-{n % 25}"} for n in range(125)]
    leaves = [_queue(f"q{n}", f"t{n % 125}", 5) for n in range(queues)]
    return _config(leaves, cohorts=cohorts, fair_sharing={"preemption": True})


def _quota(gpus: int) -> Json:
    quota = {"name": "gpus", "resources": [{"name": "gpu", "nominal_quota": gpus}]}
    return {"resource_groups": [{"covered_resources": ["gpu"], "flavors": [quota]}]}


def _queue(name: str, cohort: str | None, gpus: int, **more: object) -> Json:
    preemption = {"reclaim_within_cohort": "any"} if cohort else {}
    return {"name": name, "cohort_name": cohort, "preemption": preemption, **_quota(gpus), **more}


def _config(queues: list[Json], **more: object) -> SchedulerConfig:
    rules = [{"resource_queue": queues[0]["name"]}]
    sections = {"resource_flavors": [{"name": "gpus"}], "resource_queues": queues}
    return SchedulerConfig.from_dict(sections | {"scheduling_rules": rules} | more)
