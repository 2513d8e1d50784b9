"""Gathers the jobs, nodes and configurations to compare, from the options and the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from berth import lease
from berth.config import apply
from berth.errors import BerthError
from berth.sandbox.nodes import GPU, NodeGroup
from berth.scheduler import Client
from berth.simulate import history
from berth.simulate.comparison import Scenario
from berth.simulate.fair_shares import FairShares
from berth.simulate.jobs import Trace
from extender.informers import convert
from extender.kube import client as api
from extender.planner.model.objects import Node
from profiles import resources
from profiles.config.scheduler_config import SchedulerConfig
from profiles.refusal import quote

_TIMEOUT = 120
_NAMED = 5


class Asked(NamedTuple):
    """What the command was given. A configuration comes with the name of its file."""

    trace: Trace | None
    since: str
    baseline: tuple[str, SchedulerConfig] | None
    proposed: tuple[str, SchedulerConfig] | None
    nodes: Sequence[str]
    added_nodes: Sequence[str]


class _Base(NamedTuple):
    """The jobs and the nodes, with what the cluster has of a configuration."""

    trace: Trace
    nodes: list[Node]
    active: tuple[str, SchedulerConfig] | None = None
    single_scheduler: bool = False


def gather(asked: Asked, cluster: Client) -> tuple[Trace, list[Scenario]]:
    """Returns the trace, with all warnings so far, and the one or two scenarios."""
    nodes, added = _described(asked.nodes, "node"), _described(asked.added_nodes, "added")
    base, warnings = _base(asked, nodes, cluster)
    if not base.nodes + added:
        raise BerthError("there are no nodes. Describe some, as in --nodes racks=2,nodes=4,gpus=8.")
    if len({node.name for node in base.nodes + added}) < len(base.nodes + added):
        raise BerthError("two groups of nodes have the same name. Give each its own name=NAME.")
    first = asked.baseline or base.active or (asked.proposed if added else None)
    first = first or (None if asked.proposed else ("none, so no quotas", SchedulerConfig()))
    scenarios = []
    if first:
        name = "active" if first is base.active else "baseline"
        scenarios.append(Scenario(name, *first, base.nodes, base.single_scheduler))
    if second := asked.proposed or (first if added else None):
        description = second[0] + f", with {len(added):,} more nodes" * bool(added)
        scenarios.append(
            Scenario("proposed", description, second[1], base.nodes + added, base.single_scheduler)
        )
    warnings += (each for scenario in scenarios for each in _warnings(base.trace, scenario))
    return base.trace._replace(warnings=[*base.trace.warnings, *warnings]), scenarios


def _base(asked: Asked, nodes: list[Node], cluster: Client) -> tuple[_Base, list[str]]:
    """A trace on described nodes needs no cluster, and does without one that it cannot reach."""
    if not (asked.trace and asked.nodes):
        return cluster.run(lambda client: _from_cluster(client, asked, nodes)), []
    if asked.baseline:
        return _Base(asked.trace, nodes), []
    try:
        return cluster.run(lambda client: _from_cluster(client, asked, nodes)), []
    except BerthError as error:
        why = f"the active configuration is left out, and --baseline can give one: {error}"
        return _Base(asked.trace, nodes), [why]


async def _from_cluster(client: api.Client, asked: Asked, nodes: list[Node]) -> _Base:
    leader, trace = await lease.require_holder(client), asked.trace
    if trace is None:
        runs = await leader.get("/api/replay/runs", {"since": asked.since}, _TIMEOUT)
        trace = history.trace_of(runs)
    if not asked.nodes:
        nodes = history.nodes_of(await leader.get("/api/replay/nodes", timeout=_TIMEOUT))
    version = await apply.active(client)
    active = (f"version {version.version}", version.config) if version else None
    return _Base(trace, nodes, active or ("none", SchedulerConfig()), leader.single_scheduler)


def _described(texts: Sequence[str], name: str) -> list[Node]:
    """Returns the nodes of some descriptions. A group with no name is given one."""
    nodes = []
    for number, text in enumerate(texts, 1):
        group = NodeGroup.parse(text)
        if group.name == NodeGroup.name:
            group = replace(group, name=name if number == 1 else f"{name}{number}")
        # As the planner counts them, where NVIDIA's driver also serves the extended resource.
        devices = dict.fromkeys((resources.GPU_CLASSES[0], GPU), group.dra_gpus)
        for node in map(convert.node, group.manifests()):
            nodes.append(node._replace(allocatable={**devices, **node.allocatable}))
    return nodes


def _warnings(trace: Trace, scenario: Scenario) -> Iterator[str]:
    policy, which = scenario.policy(), f"the {scenario.name} configuration"
    named = {job.queues for job in trace.jobs if job.queues}
    unknown = sorted({own[0] for own in named if policy.queues.keys().isdisjoint(own)})
    if unknown and policy.queues:
        names = ", ".join(map(quote, unknown[:_NAMED])) + " and more" * (len(unknown) > _NAMED)
        yield f"{which} has no queue {names}, so its rules route those jobs"
    if policy.autoscaling:
        yield f"{which} has flavors that autoscale, and the replay adds no nodes"
    with_gpus = [node for node in scenario.nodes if policy.counting.gpu_parts(node.allocatable)]
    outside = [node for node in with_gpus if not any(map(node.is_in, policy.flavors.values()))]
    if policy.flavors and outside:
        yield (
            f"{len(outside):,} nodes with GPUs, such as {outside[0].name}, are in no flavor of "
            f"{which}. A described node gets its labels from label:KEY=VALUE."
        )
    gpus = sum(policy.counting.gpu_parts(node.allocatable) for node in with_gpus)
    if (quota := FairShares(policy).quota) < gpus // resources.GPU_PARTS and policy.queues:
        yield (
            f"the quotas of {which} add up to {quota:,g} of its nodes' "
            f"{gpus // resources.GPU_PARTS:,} GPUs, so the rest stay idle"
        )
