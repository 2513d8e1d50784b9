"""The `/metrics` route. Every replica reports on itself, and only the leader on the cluster."""

import asyncio

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from berth.server.replica import Replica
from extender.engine import Engine
from extender.kube.runtime import paced
from extender.planner.cache.state import ClusterState
from extender.planner.lifecycle import phase
from extender.planner.slicing import Sliced
from extender.planner.views import organisation, summary
from extender.planner.views.status import quota_tables

_TABLES = {
    "quota": "Nominal quota, in the configuration's units. Absent where unlimited.",
    "usage": "Charged to the queue, in the configuration's units.",
    "borrowed": "The part of the usage that is borrowed from the cohort.",
    "held": "Quota that is kept for workloads that wait.",
}
_COHORT_TABLES = {
    "quota": "The nominal quota of the cohort and of all under it.",
    "usage": "Charged to the queues under the cohort.",
    "borrowed": "The part of the usage that is borrowed from its parent.",
}
_SHARES = {
    "share": "The largest fraction that it borrows of what its parent can lend.",
    "weight": "Its weight in the configuration.",
    "effective_weight": "Its weight after past use.",
}
_BUDGETS = {
    "limit": "The budget for each period, in resource-hours.",
    "spent": "What has been used of it in this period.",
    "committed": "What running work will use if it runs to its limits.",
}


class _Gauges:
    """A Prometheus collector of the gauges for one scrape."""

    def __init__(self) -> None:
        self._families: list[GaugeMetricFamily] = []

    def family(self, name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        self._families.append(GaugeMetricFamily(f"berth_{name}", meaning, labels=labels))
        return self._families[-1]

    def single(self, name: str, meaning: str, value: float) -> None:
        self.family(name, meaning).add_metric((), value)

    def collect(self) -> list[GaugeMetricFamily]:
        return self._families


async def respond(replica: Replica, _: web.Request) -> web.Response:
    gauges, leader, status = _Gauges(), replica.leader, replica.active.status
    leads = replica.election.is_ours and leader.answers
    gauges.single("leader", "1 on the replica that schedules.", leads)
    version, is_refused = status.get("activeVersion") or 0, status.get("phase") == "Failed"
    gauges.single("config_version", "The active configuration's version, or 0.", version)
    gauges.single("config_refused", "1 if the latest change could not be used.", is_refused)
    if leads:
        gauges.single("bypassed", "1 while `berth bypass on` is in force.", leader.is_bypassed)
        rejected = leader.scheduler_pods.problem is not None
        gauges.single("scheduler_file_rejected", "1 if kube-scheduler exits on its file.", rejected)
    if leads and not leader.is_bypassed:
        await paced(_read(gauges, leader.engine))
    if policy := replica.policy:
        await paced(replica.metrics.keep_to(policy.queues))
    registry = CollectorRegistry()
    registry.register(gauges)
    registry.register(replica.metrics.registry)
    # The library cannot write in slices, and a thousand queues take it a third of a second.
    body = await asyncio.to_thread(generate_latest, registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _read(gauges: _Gauges, engine: Engine) -> Sliced[None]:
    state = engine.planner.state
    counts = (yield from summary.take(state)).counts
    now = engine.clock()
    workloads = gauges.family("workloads", "Gangs and lone pods.", "queue", "state")
    pods = gauges.family("waiting_pods", "Pods that are not admitted.", "queue")
    oldest = gauges.family("oldest_wait_seconds", "Age of the oldest waiting pod, or 0.", "queue")
    for name, count in counts.items():
        for shown in phase.STATES:
            workloads.add_metric((name, shown), count.workloads[shown])
        pods.add_metric((name,), count.waiting_pods)
        oldest.add_metric((name,), max(now - count.oldest, 0))
        yield
    labels = "queue", "cohort", "flavor", "resource"
    tables = {name: gauges.family(f"queue_{name}", text, *labels) for name, text in _TABLES.items()}
    for queue in state.policy.queues.values():
        for table, flavors in quota_tables(state, queue).items():
            for flavor, amounts in flavors.items():
                for resource, amount in amounts.items():
                    if amount is not None:
                        where = queue.name, queue.cohort or "", flavor, resource
                        tables[table].add_metric(where, amount)
        yield
    yield from _read_tree(gauges, state, now)
    _read_controls(gauges, state, now)
    gauges.single(
        "accounts_age_seconds",
        "Since usage and history were stored.",
        now - engine.accounts.stored_at,
    )
    nodes = sum(node.spec is not None for node in state.nodes.by_name.values())
    gauges.single("nodes", "Nodes in the cluster.", nodes)
    gauges.single("stuck_pods", "Pods long past their grace period.", len(state.stuck(now)))


def _read_controls(gauges: _Gauges, state: ClusterState, now: float) -> None:
    closed = gauges.family("queue_closed", "1 while it is paused or draining.", "queue", "state")
    for queue in (queue for queue in state.policy.queues.values() if queue.state != "open"):
        closed.add_metric((queue.name, queue.state), 1)
    labels = "reservation", "state"
    nodes = gauges.family("reservation_nodes", "The nodes that it has.", *labels)
    missing = gauges.family("reservation_missing_nodes", "How many it is short of.", *labels)
    for name, booking in state.calendar.bookings.items():
        if now < booking.spec.end:
            nodes.add_metric((name, booking.stage_at(now)), len(booking.nodes))
            missing.add_metric((name, booking.stage_at(now)), booking.missing)


def _read_tree(gauges: _Gauges, state: ClusterState, now: float) -> Sliced[None]:
    labels = "cohort", "parent", "flavor", "resource"
    tables = {n: gauges.family(f"cohort_{n}", text, *labels) for n, text in _COHORT_TABLES.items()}
    shares = {n: gauges.family(n, text, "kind", "name", "parent") for n, text in _SHARES.items()}
    labels = "kind", "name", "period", "resource"
    budgets = {n: gauges.family(f"budget_{n}_hours", text, *labels) for n, text in _BUDGETS.items()}
    limits = gauges.family("queue_user_limit", "What each user may have.", "queue", "resource")
    for node in (*state.tree.cohorts.values(), *map(state.tree.node, state.policy.queues)):
        parent = node.parent.name if node.parent else ""
        row = (organisation.standing if node.queue else organisation.cohort_row)(state, node, now)
        for name, table in () if node.queue else tables.items():
            for flavor, amounts in row[name].items():
                for resource, amount in amounts.items():
                    table.add_metric((node.name, parent, flavor, resource), amount)
        for name, family in shares.items() if parent else ():
            family.add_metric((node.kind, node.name, parent), row[name])
        for resource, hours in row["budget"]["hours"].items() if row["budget"] else ():
            for name, family in budgets.items():
                family.add_metric(
                    (node.kind, node.name, row["budget"]["period"], resource), hours[name]
                )
        for resource, limit in organisation.user_limits(node).items():
            limits.add_metric((node.name, resource), limit)
        yield
