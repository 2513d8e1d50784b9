"""A benchmark of the longest time for which a tenant's largest inputs keep the event loop."""

import gc
import time
from collections.abc import Callable, Iterable

from benchmarks import tables
from benchmarks.objects import PREEMPTS, one_queue
from benchmarks.planning import ZONE_AND_RACKS
from benchmarks.virtual import ONE_RACK, TimedCluster
from berth.server import gc_tuning
from extender.planner.cache.workload import Workload
from extender.planner.model.objects import NodeNeeds, Pod, PodRules, PodTerm, Term
from extender.planner.slicing import Sliced
from extender.planner.views import dry_run, explain
from extender.planner.views.trials import Allowance
from profiles import limits
from profiles.selectors import Requirement, Toleration
from profiles.topology import Topology


def measure() -> None:
    gc_tuning.shorten_pauses()
    cases: dict[str, Callable[[TimedCluster], list[Pod]]] = {
        "A pod at the limits of node affinity and tolerations": lambda w: _costly(w.pods(1), 1),
        "A pod at the limit of anti-affinity": lambda w: _repelling(w.pods(1)),
        "A one-rack gang of 160, in 16 such kinds": lambda w: _costly(w.pods(160, 1, ONE_RACK), 16),
        "A gang of 1,000 in one zone": lambda w: w.pods(1000, 1, ZONE_AND_RACKS),
        "The same, in 16 such kinds": lambda w: _costly(w.pods(1000, 1, ZONE_AND_RACKS), 16),
        "The same, with no topology": lambda w: _costly(w.pods(1000, 1, Topology()), 16),
    }
    tables.head(
        "On 5,000 nodes with 40,000 pods",
        "`check`",
        "Waiting",
        "`explain`",
        "A node changes",
        "Preempting",
    )
    for name, make in cases.items():
        tables.row(name, *map(tables.ms, _stalls(make)))


def _stalls(make: Callable[[TimedCluster], list[Pod]]) -> list[float]:
    world = TimedCluster(one_queue(40_000, preemption=PREEMPTS), 5000)
    world.fill(8, 1)
    pods, node = make(world), next(iter(world.state.nodes.by_name.values())).spec
    assert node is not None
    gc.collect()
    gc.freeze()

    def steps() -> Iterable[None]:
        while world.planner.step(world.now):
            world.now += 0.001
            yield

    def check() -> Sliced[None]:
        copy = yield from dry_run.of(world.state, world.now)
        yield from dry_run.come_to_rest(copy, world.now)
        for pod in pods:
            copy.put_pod(pod, world.now)
            yield
        yield from dry_run.come_to_rest(copy, world.now)
        yield from dry_run.close(copy)

    def explanation(workload: Workload) -> Sliced[None]:
        allowance = Allowance()
        yield from explain.of(world.state, workload, world.now, allowance=allowance)
        yield from allowance.close()

    stalls = [_longest(check())]
    world.submit(pods)
    stalls.append(_longest(steps()))
    workload = world.state.pods[pods[0].uid].workload
    assert workload is not None
    stalls.append(_longest(explanation(workload)))
    world.planner.put_node(node._replace(labels={**node.labels, "new": "label"}), world.now)
    stalls.append(_longest(steps()))
    world.now += 60
    world.submit(pod._replace(priority=1) for pod in pods)
    stalls.append(_longest(steps()))
    assert world.state.leaving, "nobody was preempted"
    gc.unfreeze()
    return stalls


def _longest(work: Iterable[None]) -> float:
    longest, last = 0.0, time.process_time()
    for _ in work:
        longest, last = max(longest, (now := time.process_time()) - last), now
    return max(longest, time.process_time() - last)


def _costly(pods: list[Pod], kinds: int) -> list[Pod]:
    """Gives the pods requirements that all hold, so that each is tried on every node."""
    values = tuple(map(str, range(limits.NODE_VALUES // limits.NODE_REQUIREMENTS)))

    def needs(kind: int) -> NodeNeeds:
        keys = [f"key-{kind}-{n}" for n in range(limits.NODE_REQUIREMENTS)]
        term = Term(tuple(Requirement(key, "NotIn", values) for key in keys), ())
        return NodeNeeds((), (term,), tuple(Toleration(key, "Exists", "", "") for key in keys))

    shapes = [pods[0].shape._replace(needs=needs(kind)) for kind in range(kinds)]
    return [pod._replace(shape=shapes[index % kinds]) for index, pod in enumerate(pods)]


def _repelling(pods: list[Pod]) -> list[Pod]:
    apps = (Requirement("app", "In", (str(n),)) for n in range(limits.POD_REQUIREMENTS // 2))
    rules = PodRules(anti_affinity=tuple(PodTerm("zone", (app,), None) for app in apps))
    return [pod._replace(rules=rules) for pod in pods]
