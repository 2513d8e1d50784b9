"""A preview of what a configuration would mean on this cluster."""

from typing import NamedTuple

from berth import lease
from berth.config import apply
from berth.config.versions import ConfigVersion
from extender.informers import convert
from extender.kube.client import Client
from extender.planner.cache.nodes import in_flavor
from profiles import resources
from profiles.config.scheduler_config import SchedulerConfig
from profiles.config.warnings import lost_sections, warnings_for
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import quote


class FlavorSize(NamedTuple):
    """The number of nodes and GPUs that a flavor matches."""

    name: str
    nodes: int
    gpus: int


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

    flavors = Policy(config, single_scheduler=single_scheduler).flavors.values()
    nodes = [convert.node(raw) for raw in await client.items("/api/v1/nodes")] if flavors else []
    sizes = []
    for flavor in flavors:
        own = [node.allocatable for node in nodes if in_flavor(node, flavor)]
        gpus = sum(each.get(name, 0) for each in own for name in resources.ALIASES["gpu"])
        sizes.append(FlavorSize(flavor.name, len(own), gpus))
        if not own:
            warnings.append(f"flavor {quote(flavor.name)} matches no node")
    return Preview(active, sizes, warnings)


async def effects(client: Client, config: SchedulerConfig) -> Json:
    """Returns which workloads would start, be victims or be refused. Only the leader can tell."""
    leader = await lease.require_holder(client)
    return await leader.post("/api/effects", config.to_dict(), timeout=120)
