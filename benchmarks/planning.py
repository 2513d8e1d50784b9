"""Benchmarks of the planner alone: large gangs, and the cost of one event as the cluster grows."""

import gc
import statistics
import time

import psutil

from benchmarks import tables
from benchmarks.objects import PREEMPTS, one_queue
from benchmarks.virtual import ONE_RACK, ZONE, TimedCluster
from berth.sandbox.nodes import RACK
from extender.planner.model.actions import Admitted, Evict
from profiles import keys
from profiles.topology import Topology

ZONE_AND_RACKS = Topology.read({ZONE: "STRICT_PACK", RACK: "PACK"})
_REPEATS = 5


def large_gangs() -> None:
    tables.head("A gang of 1,000, in one zone and the fewest racks", "Planning", "Longest step")
    cases = (
        ("One GPU each, on an idle cluster", 1, 0),
        ("Eight GPUs each, on an idle cluster", 8, 0),
        ("Eight GPUs each, preempting on 5,000 pods of eight", 8, 1),
        ("One GPU each, preempting on 40,000 pods of one", 1, 8),
        ("Eight GPUs each, preempting on 40,000 pods of one", 8, 8),
    )
    for name, gpus, per_node in cases:
        runs = [_plan_gang(gpus, per_node) for _ in range(3 if per_node else _REPEATS)]
        tables.row(name, *(tables.ms(statistics.median(each)) for each in zip(*runs, strict=True)))


def _plan_gang(gpus: int, per_node: int) -> tuple[float, float]:
    world = TimedCluster(one_queue(40_000, preemption=PREEMPTS), 5000)
    if per_node:
        world.fill(per_node, 8 // per_node)
    # Plan once first, as a running server has planned for these nodes before.
    world.submit(world.pods(1, 9, ZONE_AND_RACKS))
    world.plan()
    world.submit(world.pods(1000, gpus, ZONE_AND_RACKS, priority=1))
    gc.collect()
    gc.freeze()
    world.longest_step = 0
    # Time passes between steps, so the choice is checked again before it takes effect.
    seconds = world.plan(in_real_time=True)
    gc.unfreeze()
    actions = world.planner.take_actions()
    if per_node:
        victims = sum(len(each.pods) for each in actions if isinstance(each, Evict))
        assert victims == 1000 * gpus * per_node // 8, victims
    else:
        assert any(isinstance(each, Admitted) for each in actions)
    return seconds, world.longest_step


def growth() -> None:
    events = "A pod ends and the next starts", "A pod joins the queue", "A gang of 8 starts"
    tables.head("Nodes", "Running", "Waiting", *events)
    for nodes, running, waiting in (
        (500, 1500, 500),
        (5000, 15_000, 5000),
        (50_000, 150_000, 50_000),
    ):
        costs = map(tables.ms, _events(nodes, running, waiting))
        tables.row(f"{nodes:,}", f"{running:,}", f"{waiting:,}", *costs)


def _events(nodes: int, running: int, waiting: int) -> list[float]:
    """Returns the median cost of each event. The waiting pods lack quota, in ten priorities."""
    world = TimedCluster(one_queue(running), nodes)
    pods = world.fill(running // nodes, 1)
    for priority in range(10):
        world.submit(world.pods(waiting // 10, priority=priority))
    world.settle()
    ends, joins, gangs, bound = [], [], [], []
    for _ in range(100):
        began = time.perf_counter()
        world.planner.drop_pod(pods.pop().uid, world.now)
        bound += world.settle()
        ends.append((ended := time.perf_counter()) - began)
        world.submit(world.pods(1))
        world.settle()
        joins.append((joined := time.perf_counter()) - ended)
        world.submit(world.pods(8, topology=ONE_RACK, priority=keys.MAX_PRIORITY))
        for _ in range(8):
            world.planner.drop_pod(pods.pop().uid, world.now)
        bound += world.settle()
        gangs.append(time.perf_counter() - joined)
    assert len(bound) == 900
    return [statistics.median(each) for each in (ends, joins, gangs)]


def churn() -> None:
    world, sizes = TimedCluster(one_queue(40_000), 500), []
    for wave in range(110):
        for _ in range(62):
            world.submit([*world.pods(8, topology=ONE_RACK), *world.pods(8)])
        world.submit(pod._replace(max_runtime=86_400) for pod in world.pods(8))
        world.remove(pod.uid for pod in world.settle())
        world.settle()
        if wave in (9, 109):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    grown = sizes[1] - sizes[0]
    print(f"\nOver 100,000 pods come and gone, the planner's memory grows by {grown:.1f} MiB.")
