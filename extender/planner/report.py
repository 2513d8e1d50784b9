"""The planner's state as `berth status` gives it."""

from collections import Counter

from extender.planner import forecast, quota, roster, steering
from extender.planner.books import Books
from extender.planner.workload import Cause, Request, Workload
from profiles import keys
from profiles.keys import Json
from profiles.policy import Account, Queue
from profiles.topology import Topology


def status(books: Books, now: float) -> Json:
    in_line = [request for request in books.line if request.can_start]
    counts: Counter[str] = Counter()
    places: dict[Workload, tuple[Request, int]] = {}
    for request in in_line:
        if request.workload not in places:
            counts[request.queue] += 1
            places[request.workload] = request, counts[request.queue]
    starts = forecast.starts(books, in_line, now)
    workloads = []
    for _, workload in sorted(books.workloads.items()):
        if workload.live():
            first, position = places.get(workload, (None, None))
            start = starts.get(first) if first else None
            in_turn = {"position": position, "estimated_start": start}
            workloads.append(_workload(books, workload) | in_turn)
    return {
        "queues": [_queue(books, queue) for queue in books.policy.queues.values()],
        "workloads": workloads,
        "stuck_pods": [
            {"namespace": member.pod.namespace, "name": member.pod.name, "node": member.pod.node}
            for member in books.stuck(now)
        ],
    }


def _queue(books: Books, queue: Queue) -> Json:
    tables: dict[str, dict[str, Json]] = {"usage": {}, "quota": {}, "borrowed": {}, "held": {}}
    for group in queue.groups:
        for flavor in group.flavors:
            for meter in group.meters:
                account = Account(queue.name, flavor.name, meter.name)
                used, limits = books.ledger.usage.get(account, 0), books.policy.quotas.get(account)
                holds = books.holds.on_account.get(account, ())
                amounts = (
                    used,
                    limits and limits.nominal,
                    quota.borrowed(books.policy, account, used) if queue.cohort else 0,
                    sum(dict(hold.plan.charges)[account] for hold in holds),
                )
                for table, amount in zip(tables.values(), amounts, strict=True):
                    shown = None if amount is None else meter.display(amount)
                    table.setdefault(flavor.name, {})[meter.name] = shown
    return {"name": queue.name, "cohort": queue.cohort, **tables}


def _workload(books: Books, workload: Workload) -> Json:
    live, gang = workload.live(), workload.gang
    waiting = sorted((m for m in live if m.waits), key=lambda m: (m.request is None, m.age))
    first = waiting[0] if waiting else live[0]
    if not workload.missing():
        state = "running"
    elif roster.is_in_repair(workload) and not workload.unfinished:
        state = "repairing"
    else:
        state = "starting" if workload.starts else "waiting"
    if workload.starts and state != "running":
        reason = "admitted; kube-scheduler is placing it"
    elif waiting:
        reason = steering.waiting_reason(books, first)
    else:
        reason = "" if state == "running" else workload.reason
    domain = {key: value for key, value in workload.domain() or () if key != keys.NODE_ID}
    topologies = (gang.within_groups, gang.topology) if gang else ()
    causes = {hold.cause for hold in workload.holds.values()}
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
        "hold": next((cause.name.lower() for cause in Cause if cause in causes), None),
        # Both as in Ray's state API, whose list has the innermost level first.
        "topology_strategy": [{"entries": each} for each in map(_entries, topologies) if each],
        "topology_assignments": [{"assignments": domain}] if domain else [],
    }


def _entries(topology: Topology | None) -> Json:
    return {label: str(strategy) for label, strategy in topology.over_labels} if topology else {}
