"""Why one workload waits, in numbers, and what would let it start. It only reads the books."""

from extender.planner.cache.reservations import heeded_by
from extender.planner.cache.state import Books
from extender.planner.cache.workload import Request, Workload
from extender.planner.cycle import schedule_one
from extender.planner.extension import filter
from extender.planner.fit.assigner import Search, Terms
from extender.planner.fit.view import Outlook
from extender.planner.model.assignment import Cause, Plan, flavors_of
from extender.planner.views import shortages, start_times
from extender.planner.views.remedies import Remedies
from profiles import keys
from profiles.keys import Json

_MAX_NAMED = 10


def of(books: Books, workload: Workload, now: float, max_priority: int = keys.MAX_PRIORITY) -> Json:
    """Its `verdict` is running, starting, not_now or never."""
    live = workload.live()
    waiting = sorted((m for m in live if m.waits), key=lambda m: (m.request is None, m.age))
    placed = [member.admission for member in live if member.admission]
    found: Json = {
        "verdict": "starting" if workload.starts else "running",
        "reason": workload.reason if workload.missing() and not workload.starts else "",
        "pods": len(live),
        "bound": sum(member.runs for member in live),
        "flavors": sorted({name for admission in placed for name in admission.flavor_names}),
        "domain": {k: v for k, v in workload.domain() or () if k != keys.NODE_ID},
        "scheduler_message": workload.retry.reason if workload.retry else None,
        "shortages": [],
        "position": None,
        "ahead": [],
        "held_for": [],
        "estimated_start": None,
        "no_estimate": None,
        "remedies": [],
    }
    if not waiting or any(start.is_core for start in workload.starts):
        return found | ({"verdict": "not_now"} if found["reason"] else {})
    found |= {"verdict": "not_now", "reason": filter.waiting_reason(books, waiting[0])}
    request = waiting[0].request
    if request is None or not request.can_start:
        return found | {"no_estimate": "it is not in line"}
    return found | _of_request(books, request, now, max_priority)


def _of_request(books: Books, request: Request, now: float, max_priority: int) -> Json:
    when_idle = Search(request, Outlook(books, idle=True))
    never = when_idle.run(Terms(scales=books.policy.autoscaling)) is None
    heeds = heeded_by(request, books.policy, borrowing=True)
    search = when_idle if never else Search(request, Outlook(books, heeds))
    in_line = [each for each in books.line if each.can_start]
    ahead = list(
        dict.fromkeys(
            each.workload
            for each in in_line[: in_line.index(request)]
            if each.queue == request.queue
        )
    )
    start = None if never else start_times.starts(books, in_line, now).get(request)
    hold = request.hold
    is_provided_for = hold is not None and hold.cause is Cause.PREEMPTION
    remedies = Remedies(books, request, now, max_priority)
    return {
        **(_where(hold.plan) if hold and hold.is_firm else {}),
        "verdict": "never" if never else "not_now",
        "shortages": _shortages(search),
        "position": len(ahead) + 1,
        "ahead": [str(workload.key) for workload in ahead[:_MAX_NAMED]],
        "held_for": sorted(
            {str(h.request.workload.key) for h in schedule_one.holds_in_the_way(books, request)}
        ),
        "estimated_start": start,
        "no_estimate": None if start else _why_no_estimate(request, in_line, never),
        "remedies": [] if is_provided_for else remedies.all(search.outlook),
    }


def _where(plan: Plan) -> Json:
    flavors, domain = plan.option
    return {"flavors": sorted(flavors), "domain": {k: v for k, v in domain if k != keys.NODE_ID}}


def _shortages(search: Search) -> list[Json]:
    by_flavor: dict[str | None, list[str]] = {}
    for choice, short in search.shortages():
        name = ", ".join(flavor.name for flavor in flavors_of(choice)) or None
        by_flavor.setdefault(name, []).extend(
            shortages.in_numbers(o, search.outlook) for o in short
        )
    # Each shape may fit by itself, or a flavor may not be for it at all.
    if not any(by_flavor.values()) and search.run() is None:
        by_flavor[None] = [shortages.in_numbers(each, search.outlook) for each in search.obstacles]
    return [{"flavor": name, "short": short} for name, short in by_flavor.items() if short]


def _why_no_estimate(request: Request, in_line: list[Request], never: bool) -> str:
    if never:
        return "it cannot fit"
    if request.hold and request.hold.cause is Cause.SCALE_UP:
        return "it depends on the autoscaler"
    if in_line.index(request) >= start_times.MAX_REQUESTS:
        return f"more than {start_times.MAX_REQUESTS} workloads are ahead of it"
    return f"work that must end first has no {keys.MAX_RUNTIME}"
