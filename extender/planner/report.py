"""The planner's state as `berth status` gives it."""

from extender.planner import steering
from extender.planner.books import Books
from extender.planner.quota import Account
from extender.planner.workload import Workload
from profiles import keys
from profiles.keys import Json
from profiles.policy import Queue


def status(books: Books) -> Json:
    live = (workload for _, workload in sorted(books.workloads.items()) if workload.live())
    return {
        "queues": [_queue(books, queue) for queue in books.policy.queues.values()],
        "workloads": [_workload(books, workload) for workload in live],
    }


def _queue(books: Books, queue: Queue) -> Json:
    usage: dict[str, Json] = {}
    quota: dict[str, Json] = {}
    for group in queue.groups:
        for flavor in group.flavors:
            for meter in group.meters:
                used = books.ledger.usage.get(Account(queue.name, flavor.name, meter.name), 0)
                limit = group.limits.get((flavor.name, meter.name))
                usage.setdefault(flavor.name, {})[meter.name] = meter.display(used)
                shown = None if limit is None else meter.display(limit)
                quota.setdefault(flavor.name, {})[meter.name] = shown
    return {"name": queue.name, "usage": usage, "quota": quota}


def _workload(books: Books, workload: Workload) -> Json:
    live, gang = workload.live(), workload.gang
    waiting = sorted((m for m in live if m.waits), key=lambda m: (m.request is None, m.age))
    if workload.started() >= workload.size:
        state = "running"
    else:
        state = "starting" if workload.starts else "waiting"
    first = waiting[0] if waiting else live[0]
    if waiting and state != "starting":
        reason = steering.waiting_reason(books, first)
    elif state == "waiting":
        reason = (
            f"the gang has {workload.started()} of its {workload.size} members. Create the rest."
        )
    else:
        reason = "admitted; kube-scheduler is placing it" if state == "starting" else ""
    labels = gang.topology.labels if gang else ()
    domain = {key: value for key, value in workload.domain() or () if key != keys.NODE_ID}
    return {
        "namespace": workload.key.namespace,
        "name": workload.key.name,
        "queue": first.admission.queue if first.admission else first.pod.queue,
        "state": state,
        "reason": reason,
        "priority": max(member.pod.priority for member in live),
        "size": workload.size,
        "pods": len(live),
        "bound": sum(member.runs for member in live),
        # Both as in Ray's state API.
        "topology_strategy": [{"entries": dict.fromkeys(labels, "STRICT_PACK")}] if labels else [],
        "topology_assignments": [{"assignments": domain}] if domain else [],
    }
