"""A preview of what a configuration would mean on this cluster."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from berth import lease
from berth.config import accelerators, apply, reservations, split_groups
from berth.config.versions import ConfigVersion
from extender.informers import convert
from extender.informers.devices import informer as devices
from extender.informers.devices.inventory import Inventory
from extender.kube.client import ApiError, Client
from extender.planner.model.objects import Node
from profiles import node_keys, resources
from profiles.config import models
from profiles.config.scheduler_config import SchedulerConfig
from profiles.config.warnings import lost_sections, warnings_for
from profiles.keys import Json
from profiles.policy import Flavor, Policy
from profiles.refusal import quote
from profiles.resources import QuotaResource


class FlavorSize(NamedTuple):
    """The number of nodes and GPUs that a flavor matches."""

    name: str
    nodes: int
    gpus: int


class _Guarantee(NamedTuple):
    """A flavor and a resource on which queues or cohorts have nominal quota."""

    flavor: str
    resource: QuotaResource


_Pool: TypeAlias = tuple[frozenset[str], str]
"""One Kubernetes resource on the nodes that are in exactly these flavors."""


class Preview(NamedTuple):
    """The active version, with a new configuration's flavor sizes and warnings."""

    active: ConfigVersion | None
    flavors: list[FlavorSize]
    warnings: list[str]


async def of(client: Client, config: SchedulerConfig) -> Preview:
    config = await apply.check(client, config)
    single_scheduler = (await lease.require_holder(client)).single_scheduler
    active = await apply.active(client)
    warnings = lost_sections(active.config, config) if active else []
    warnings += warnings_for(config, single_scheduler=single_scheduler)
    if (
        active
        and not active.knows_users
        and active.config.selects_on_user
        and config.selects_on_user
    ):
        warnings.append(
            "in the active version the selector key `user` is a label, and from now on it is "
            "whoever creates the work. To keep to the label, give the rule `user_label: user`."
        )

    policy = Policy(config, single_scheduler=single_scheduler)
    flavors = policy.flavors.values()
    listed = (
        await client.items("/api/v1/nodes")
        if policy.queues or flavors or policy.reservations
        else []
    )
    inventory = Inventory()
    try:
        inventory = await devices.read_once(client) if listed else inventory
    except ApiError as error:
        warnings.append(f"DRA's devices are left out of these counts: {error}")
    nodes = [inventory.equip(convert.node(raw)) for raw in listed]
    sizes = []
    for flavor in flavors:
        own = [node.allocatable for node in nodes if node.is_in(flavor)]
        gpus = sum(map(policy.counting.gpu_parts, own)) // resources.GPU_PARTS
        sizes.append(FlavorSize(flavor.name, len(own), gpus))
        if not own:
            warnings.append(f"flavor {quote(flavor.name)} matches no node")
    warnings += split_groups.warnings(policy, nodes)
    warnings += overcommitted(policy, nodes)
    warnings += reservations.warnings(policy, nodes, time.time())
    warnings += accelerators.uncounted(policy, nodes, inventory)
    return Preview(active, sizes, [*warnings, *_reopened(active, policy)])


def _reopened(active: ConfigVersion | None, policy: Policy) -> Iterator[str]:
    """Warns of the pauses that a file would undo, as `berth queue` changes no file."""
    for name, state in active.queue_states.items() if active else ():
        if state != "open" and name in policy.queues and policy.queues[name].state == "open":
            yield (
                f"queue {quote(name)} is {state}, and this resumes it. To keep it so, give it "
                f"`state: {state}`."
            )


async def effects(client: Client, config: SchedulerConfig) -> Json:
    """Returns which workloads would start, be victims or be refused. Only the leader can tell."""
    leader = await lease.require_holder(client)
    return await leader.post("/api/effects", config.to_dict(), timeout=120)


def overcommitted(policy: Policy, nodes: list[Node]) -> Iterator[str]:
    """Warns of nominal quotas that the nodes cannot all honour at once.

    A node in several flavors counts once. A flavor that an autoscaler can grow is not judged.
    """
    capacity: Counter[_Pool] = Counter()
    for node in nodes:
        names = frozenset(name for name, each in policy.flavors.items() if node.is_in(each))
        capacity.update({(names, r): n * _parts(r) for r, n in node.allocatable.items()})
        whole = QuotaResource.named(resources.GPU).read(node.allocatable.items())
        capacity[names, resources.GPU] += max(
            policy.counting.gpu_parts(node.allocatable) - whole, 0
        )
    guaranteed = _guarantees(policy.config, _fixed_flavors(policy, {pool[0] for pool in capacity}))
    pools = {
        each: [
            pool for pool in capacity if each.flavor in pool[0] and pool[1] in each.resource.counts
        ]
        for each in guaranteed
    }
    alone = [
        each for each in pools if guaranteed[each] > sum(map(capacity.__getitem__, pools[each]))
    ]
    others = {each: amount for each, amount in guaranteed.items() if each not in alone}
    for group in (*([each] for each in alone), *_short_together(others, pools, capacity)):
        resource = group[0].resource
        resource = resource._replace(unit=resource.unit * _parts(resource.name))
        wanted = resource.display(sum(guaranteed[each] for each in group))
        have = resource.display(sum(capacity[p] for p in {p for g in group for p in pools[g]}))
        flavors = [quote(name) for name in sorted({each.flavor for each in group})]
        subject = f"flavor {flavors[0]}"
        if len(flavors) > 1:
            subject = f"flavors {', '.join(flavors)}, which share nodes"
        yield (
            f"{subject}: nominal quotas add up to {wanted} {resource.name}, more than the {have} "
            "that the nodes have, so not all are guaranteed. Lower them, or add nodes."
        )


def _parts(name: str) -> int:
    """Returns the factor that brings a resource to the units of `gpu`, if that counts it."""
    return resources.GPU_PARTS if name in resources.ALIASES[resources.GPU] else 1


def _fixed_flavors(policy: Policy, overlaps: set[frozenset[str]]) -> set[str]:
    """Returns the flavors that Berth meters, that have nodes, and that no autoscaler adds to."""
    future = [_future_node(policy.flavors[name]) for name in policy.autoscaling]
    growing = {name for names in overlaps if names & policy.autoscaling for name in names}
    return {
        name
        for name in set().union(*overlaps) - growing
        if not policy.flavors[name].hands_off
        and not any(node.is_in(policy.flavors[name]) for node in future)
    }


def _future_node(flavor: Flavor) -> Node:
    """Returns what is known of a node that an autoscaler would add for the flavor."""
    labels = {each.key: each.values[0] for each in flavor.on_nodes if each.operator == "In"}
    labels |= flavor.scale_selector
    return Node("", labels, node_keys.of_node("", labels), (), {})


def _guarantees(config: SchedulerConfig, flavors: set[str]) -> Counter[_Guarantee]:
    holders: list[models.ResourceQueue | models.Cohort] = [*config.resource_queues, *config.cohorts]
    listed = (f for holder in holders for group in holder.resource_groups for f in group.flavors)
    total: Counter[_Guarantee] = Counter()
    for flavor in (each for each in listed if each.name in flavors):
        # The devices of a class need not be on any node.
        for quota in (q for q in flavor.resources if not q.name.startswith(resources.DEVICE_CLASS)):
            shown = QuotaResource.named("memory_gb" if quota.name == "memory" else quota.name)
            amount = QuotaResource.named(quota.name).limit(quota.nominal_quota or 0)
            total[_Guarantee(flavor.name, shown)] += amount * _parts(quota.name)
    return total


def _short_together(
    wanted: Mapping[_Guarantee, int],
    pools: Mapping[_Guarantee, Iterable[_Pool]],
    capacity: Mapping[_Pool, int],
) -> Iterator[list[_Guarantee]]:
    """Yields groups of guarantees that want more than their pools have: a maximum flow's cuts."""
    free = dict(capacity)
    given: defaultdict[_Pool, Counter[_Guarantee]] = defaultdict(Counter)

    def serve(start: _Guarantee, amount: int) -> tuple[int, list[_Guarantee]]:
        """Finds room by moving others. Returns how much, and the guarantees that it reached."""
        moves: dict[_Guarantee, list[tuple[_Guarantee, _Pool, _Guarantee]]] = {start: []}
        reached = [start]
        for taker in reached:
            for pool in pools[taker]:
                if free[pool]:
                    amount = min(amount, free[pool], *(given[p][g] for _, p, g in moves[taker]))
                    free[pool] -= amount
                    given[pool][taker] += amount
                    for gainer, shared, giver in moves[taker]:
                        given[shared].update({gainer: amount, giver: -amount})
                    return amount, reached
                for giver in (each for each in +given[pool] if each not in moves):
                    moves[giver] = [*moves[taker], (taker, pool, giver)]
                    reached.append(giver)
        return 0, reached

    groups: list[list[_Guarantee]] = []
    for guarantee, missing in wanted.items():
        while missing:
            served, reached = serve(guarantee, missing)
            if not served:
                joined = [each for group in groups if set(group) & set(reached) for each in group]
                groups = [group for group in groups if not set(group) & set(reached)]
                groups.append(list(dict.fromkeys(joined + reached)))
                break
            missing -= served
    yield from groups
