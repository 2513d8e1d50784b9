"""Why one workload waits, in numbers, and what would let it start."""

from extender.planner.cache.precedence import closed_to, respected_by
from extender.planner.cache.state import ClusterState
from extender.planner.cache.strict_fifo import IN_LINE
from extender.planner.cache.workload import Plan, QueueEntry, ReservationKind, Workload
from extender.planner.fit import limits
from extender.planner.fit.assigner import Assigner, FitOptions, reservations_in_the_way
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import phase
from extender.planner.model.assignment import flavors_of
from extender.planner.model.reasons import reason_fields
from extender.planner.slicing import Effort, Sliced
from extender.planner.views import bookings, shortages, start_times, summary
from extender.planner.views.remedies import Remedies
from profiles import keys
from profiles.keys import Json

_MAX_NAMED = 10
_TRIES = 3


def of(
    state: ClusterState, workload: Workload, now: float, max_priority: int = keys.MAX_PRIORITY
) -> Sliced[Json]:
    """Returns the explanation. Its `verdict` is running, starting, not_now or never.

    If the workload changes during a pause, it begins again. The last try gives only the reason.
    """
    for _ in range(_TRIES):
        work, entries = (
            _of(state, workload, now, max_priority),
            [e for e in workload.entries if e.is_queued],
        )
        while all(entry.is_queued for entry in entries):
            try:
                next(work)
            except StopIteration as done:
                found: Json = done.value
                return found
            yield
        yield
    return _summary(state, workload)


def _of(state: ClusterState, workload: Workload, now: float, max_priority: int) -> Sliced[Json]:
    found, waiting = _summary(state, workload), phase.waiting_members(workload)
    found["stopped_by"] = bookings.first_to_stop(state, workload, now)
    if found["verdict"] != "not_now" or not waiting:
        return found
    if (entry := waiting[0].entry) is None or not entry.can_start:
        return found | {"no_estimate": "it is not in line"}
    over = limits.exceeded(state, entry, now)
    if over and over.eased_by == IN_LINE:
        found |= (yield from _of_entry(state, entry, now, max_priority)) | {"remedies": []}
        if found["no_estimate"] and not found["shortages"]:
            found["no_estimate"] = "its queue is strict, and work that is ahead has no estimate"
        return found
    if over:
        return found | {
            **reason_fields(over.reason),
            "verdict": "never" if over.is_final else "not_now",
            "no_estimate": "it is kept back",
            "remedies": list(over.remedies),
        }
    return found | (yield from _of_entry(state, entry, now, max_priority))


def _summary(state: ClusterState, workload: Workload) -> Json:
    live, verdict = workload.live(), phase.verdict_of(workload)
    placed = [member.admission for member in live if member.admission]
    return {
        "verdict": verdict,
        **reason_fields(
            phase.workload_reason(state, workload)
            if verdict == "not_now" or not workload.attempts
            else None
        ),
        "pods": len(live),
        "bound": sum(member.runs for member in live),
        "flavors": sorted({name for admission in placed for name in admission.flavor_names}),
        "domain": {k: v for k, v in workload.domain() or () if k != keys.NODE_ID},
        "scheduler_message": workload.backoff.reason if workload.backoff else None,
        "shortages": [],
        "position": None,
        "ahead": [],
        "held_for": [],
        "estimated_start": None,
        "no_estimate": None,
        "remedies": [],
        "stopped_by": None,
    }


def _of_entry(
    state: ClusterState, entry: QueueEntry, now: float, max_priority: int
) -> Sliced[Json]:
    yield from Assigner(entry, ClusterView(state)).prepare(Effort(), idle_too=True)
    when_idle = Assigner(entry, ClusterView(state, idle=True))
    never = when_idle.run(FitOptions(scales=state.policy.autoscaling)) is None
    respects = respected_by(entry, state, height=state.tree.node(entry.queue).root.height)
    closed = closed_to(state, entry, now)
    assigner = when_idle if never else Assigner(entry, ClusterView(state, respects, closed=closed))
    yield
    queued = yield from summary.in_line(state, state.queue.startable())
    ahead = list(
        dict.fromkeys(
            each.workload for each in queued[: queued.index(entry)] if each.queue == entry.queue
        )
    )
    start = None if never else (yield from start_times.estimate(state, queued, now)).get(entry)
    reservation = entry.reservation
    is_provided_for = reservation is not None and reservation.kind is ReservationKind.PREEMPTION
    remedies = (
        []
        if is_provided_for
        else (yield from Remedies(state, entry, now, max_priority).all(assigner.view))
    )
    short = yield from _shortages(assigner)
    return {
        **(_where(reservation.plan) if reservation and reservation.is_exclusive else {}),
        "verdict": "never" if never else "not_now",
        "shortages": short,
        "position": len(ahead) + 1,
        "ahead": [str(workload.key) for workload in ahead[:_MAX_NAMED]],
        "held_for": sorted({str(r.owner.workload) for r in reservations_in_the_way(state, entry)}),
        "estimated_start": start,
        "no_estimate": None if start else _why_no_estimate(entry, queued, never),
        "remedies": remedies,
    }


def _where(plan: Plan) -> Json:
    flavors, domain = plan.option
    return {"flavors": sorted(flavors), "domain": {k: v for k, v in domain if k != keys.NODE_ID}}


def _shortages(assigner: Assigner) -> Sliced[list[Json]]:
    by_flavor: dict[str | None, list[str]] = {}
    for choice, short in assigner.shortages():
        name = ", ".join(flavor.name for flavor in flavors_of(choice)) or None
        by_flavor.setdefault(name, []).extend(shortages.in_numbers(o, assigner.view) for o in short)
        yield
    # Each shape may fit by itself, or a flavor may not be for it at all.
    if not any(by_flavor.values()) and assigner.run() is None:
        by_flavor[None] = [shortages.in_numbers(each, assigner.view) for each in assigner.failures]
    return [{"flavor": name, "short": short} for name, short in by_flavor.items() if short]


def _why_no_estimate(entry: QueueEntry, queued: list[QueueEntry], never: bool) -> str:
    if never:
        return "it cannot fit"
    if entry.reservation and entry.reservation.kind is ReservationKind.SCALE_UP:
        return "it depends on the autoscaler"
    if queued.index(entry) >= start_times.MAX_ENTRIES:
        return f"more than {start_times.MAX_ENTRIES} workloads are ahead of it"
    return f"work that must end first has no {keys.MAX_RUNTIME}"
