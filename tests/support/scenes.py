"""Clusters with something of everything to show."""

from berth.sandbox.nodes import GPU, RACK
from extender.planner.model.objects import Node, Pod, Scope, Shape
from extender.planner.planner import Planner
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support import build
from tests.support.build import ONE_RACK
from tests.support.cluster import until


async def busy_afternoon(cluster):
    """Three teams on four racks of 24 GPUs. One borrows, and a rack is held for a gang."""

    def gang(name, size, team, gpus, limit=None, **more):
        notes = {keys.MAX_RUNTIME: limit} if limit else {}
        more |= {"labels": {"team": team}, "notes": notes, "topology": ONE_RACK}
        return build.gang(name, size, gpu=gpus, **more)

    async def start(name, size, *rest):
        await cluster.create(*gang(name, size, *rest))
        await cluster.running(name, size)

    await cluster.add_nodes(racks=4, nodes=3, gpus=8)
    shares = {"research": 56, "serving": 16, "batch": 24}
    queues = [
        build.queue(name, {"h100": {"gpu": gpus}}, cohort_name="shared")
        for name, gpus in shares.items()
    ]
    rules = [build.rule(name, {"team": name}) for name in shares]
    await cluster.configure(build.config([build.flavor("h100")], queues, rules))
    await start("pretrain", 3, "research", 8)
    await start("chat", 3, "serving", 7)
    await start("ablation", 2, "research", 4, "90m")
    await start("embed", 3, "batch", 6)
    await cluster.create(*gang("finetune", 3, "research", 8, "4h", priority=40))
    await until_held(cluster, "finetune")
    await cluster.create(*gang("sweep", 4, "batch", 2, count=3))
    await cluster.create(build.pod("rerank", gpu=16, labels={"team": "serving"}))
    await cluster.waits("sweep", "3 of its 4 members")
    await cluster.waits("rerank", "gpu")


async def until_held(cluster, name):
    async def is_held():
        return (await cluster.workload(name)).get("hold")

    await until(is_held)


def crowd(*, nodes, running, waiting, now):
    """A planner at rest, with 20 nodes to a rack and ten queues. Running pods end within a day."""
    queues = [build.queue(f"team-{n}", {"any": {"gpu": nodes}}) for n in range(10)]
    planner = Planner(Policy(SchedulerConfig.from_dict(build.cohort(*queues))))
    for number in range(nodes):
        labels = {RACK: f"r{number // 20}", "zone": f"z{number % 3}"}
        planner.put_node(Node(f"n{number}", labels, labels, (), {GPU: 8, "pods": 110}), now)
    small, whole = (Shape(((GPU, gpus), ("pods", 1))) for gpus in (1, 8))
    for number in range(running + waiting):
        facts = {"scope": Scope.MANAGED, "queue": f"team-{number % 10}", "profile": "berth"}
        if number < running:
            facts |= {"shape": small, "node_name": f"n{number % nodes}", "bound_at": now}
            facts["active_deadline"] = 3600 + number * 7919 % 80_000
        else:
            facts |= {"shape": whole, "priority": number * 7919 % 3}
        planner.put_pod(Pod(f"u{number}", "ns", f"job-{number}", created=now, **facts), now)
    while planner.step(now):
        pass
    return planner
