"""Why one workload waits, in numbers, and what would let it start."""

from extender.planner.cache.state import ClusterState
from extender.planner.cache.strict_fifo import IN_LINE
from extender.planner.cache.workload import Plan, QueueEntry, ReservationKind, Workload
from extender.planner.fit import failures, limits
from extender.planner.fit.assigner import Assigner, FitOptions, reservations_in_the_way
from extender.planner.fit.failures import Failure, NoQuota
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import phase
from extender.planner.model.assignment import flavors_of
from extender.planner.model.reasons import Code, NoPreemption, Reason, reason_fields
from extender.planner.slicing import Effort, Sliced
from extender.planner.views import bookings, holders, needs, shortages, start_times, summary
from extender.planner.views.remedies import Remedies
from extender.planner.views.trials import Allowance, Trials
from profiles import keys
from profiles.keys import Json
from profiles.refusal import quote

_MAX_NAMED = 10
_MAX_NODES = 100
_TRIES = 3
_DOES_NOT_FIT = (Code.NO_QUOTA, Code.NO_ROOM, Code.NEVER_FITS)


def of(
    state: ClusterState,
    workload: Workload,
    now: float,
    max_priority: int = keys.MAX_PRIORITY,
    allowance: Allowance | None = None,
) -> Sliced[Json]:
    """Returns the explanation. Its `verdict` is running, starting, not_now or never.

    If the workload or the configuration changes during a pause, it begins again. The last try
    gives only the reason.
    """
    allowance = allowance or Allowance()
    for _ in range(_TRIES):
        work, policy = _of(state, workload, now, max_priority, allowance), state.policy
        entries = [entry for entry in workload.entries if entry.is_queued]
        while state.policy is policy and all(entry.is_queued for entry in entries):
            try:
                next(work)
            except StopIteration as done:
                found: Json = done.value
                return found
            yield
        yield
    return _summary(state, workload)


def _of(
    state: ClusterState, workload: Workload, now: float, max_priority: int, allowance: Allowance
) -> Sliced[Json]:
    found, waiting = _summary(state, workload), phase.waiting_members(workload)
    found["stopped_by"] = bookings.first_to_stop(state, workload, now)
    if found["verdict"] != "not_now" or not waiting:
        return found
    if (entry := waiting[0].entry) is None or not entry.can_start:
        return found | {"no_estimate": "it has no place in its queue yet"}
    over = limits.exceeded(state, entry, now)
    if over and over.eased_by != IN_LINE:
        found |= reason_fields(over.reason) | {"obstacle": str(over.reason)}
        found |= {"verdict": "never" if over.is_final else "not_now"}
        found["no_estimate"] = "it is over a limit, or its queue is paused"
    else:
        found |= yield from _of_entry(state, entry, now)
        if over and found["no_estimate"] and not found["shortages"]:
            found["no_estimate"] = "its queue is strict, and work that is ahead has no estimate"
    if entry.reservation and entry.reservation.kind is ReservationKind.PREEMPTION:
        return found
    trials = Trials(state, entry, now, allowance)
    remedies = yield from Remedies(state, entry, now, max_priority, trials).all()
    return found | {"remedies": remedies, "remedies_cut_short": trials.is_cut_short}


def _summary(state: ClusterState, workload: Workload) -> Json:
    live, verdict = workload.live(), phase.verdict_of(workload)
    placed = [member.admission for member in live if member.admission]
    has_reason = verdict == "not_now" or not workload.attempts
    reason = phase.workload_reason(state, workload) if has_reason else None
    return {
        "verdict": verdict,
        **reason_fields(reason),
        "obstacle": str(reason or ""),
        "pods": len(live),
        "bound": sum(member.runs for member in live),
        "nodes": sorted({member.node.name for member in live if member.node})[:_MAX_NODES],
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
        "remedies_cut_short": False,
        "stopped_by": None,
    }


def _of_entry(state: ClusterState, entry: QueueEntry, now: float) -> Sliced[Json]:
    yield from Assigner(entry, ClusterView(state)).prepare(Effort(), idle_too=True)
    when_idle = Assigner(entry, ClusterView(state, idle=True))
    never = when_idle.run(FitOptions(scales=state.policy.autoscaling)) is None
    assigner = when_idle if never else Assigner(entry, needs.view_of(state, entry, now))
    yield
    queued = yield from summary.in_line(state, state.queue.startable())
    ahead = list(
        dict.fromkeys(
            each.workload for each in queued[: queued.index(entry)] if each.queue == entry.queue
        )
    )
    start = None if never else (yield from start_times.estimate(state, queued, now)).get(entry)
    reservation, reason = entry.reservation, state.queue.reason(entry)
    short = yield from _shortages(assigner)
    in_numbers = []
    for name, own in short.items():
        texts = []
        for failure in own:
            texts.append(shortages.in_numbers(failure, assigner.view))
            yield
        in_numbers.append({"flavor": name, "short": texts})
    obstacle = str(reason)
    if short and reason.code in _DOES_NOT_FIT:
        obstacle = yield from _obstacle(entry, short, assigner.view, reason)
    return {
        **(_where(reservation.plan) if reservation and reservation.is_exclusive else {}),
        "verdict": "never" if never else "not_now",
        "obstacle": obstacle,
        "shortages": in_numbers,
        "position": len(ahead) + 1,
        "ahead": [str(workload.key) for workload in ahead[:_MAX_NAMED]],
        "held_for": sorted({str(r.owner.workload) for r in reservations_in_the_way(state, entry)}),
        "estimated_start": start,
        "no_estimate": None if start else _why_no_estimate(entry, queued, never),
    }


def _obstacle(
    entry: QueueEntry, short: dict[str | None, list[Failure]], view: ClusterView, reason: Reason
) -> Sliced[str]:
    """Words what is short on the flavor that comes nearest to fitting, and who has it."""
    name = min(short, key=lambda each: shortages.gravity(short[each]))
    failure = max(short[name], key=failures.remoteness)
    text = shortages.in_numbers(failure, view)
    if isinstance(failure, NoQuota):
        text = text.replace(" of quota;", f" of quota on flavor {quote(failure.key.flavor)};", 1)
    clauses = "".join(f"; {each.value}" for each in NoPreemption if each.value in reason.text)
    who = yield from holders.in_words(failure, view, entry.workload.key)
    return f"{text}{clauses}{reason.detail}" + f". {who.removesuffix('.')}" * bool(who)


def _where(plan: Plan) -> Json:
    flavors, domain = plan.option
    return {"flavors": sorted(flavors), "domain": {k: v for k, v in domain if k != keys.NODE_ID}}


def _shortages(assigner: Assigner) -> Sliced[dict[str | None, list[Failure]]]:
    """Returns all that is short, by flavor."""
    by_flavor: dict[str | None, list[Failure]] = {}
    for choice, short in assigner.shortages():
        name = ", ".join(flavor.name for flavor in flavors_of(choice)) or None
        by_flavor.setdefault(name, []).extend(short)
        yield
    # Each shape may fit by itself, or a flavor may not be for it at all.
    is_alone = len(assigner.pod_sets) == 1
    if not any(by_flavor.values()) and assigner.run() is None:
        by_flavor[None] = assigner.failures
    elif not is_alone and assigner.run() is None:
        totals = {each.key: each for each in assigner.failures if isinstance(each, NoQuota)}
        for short in by_flavor.values():
            short[:] = [totals.get(f.key, f) if isinstance(f, NoQuota) else f for f in short]
    return {name: short for name, short in by_flavor.items() if short}


def _why_no_estimate(entry: QueueEntry, queued: list[QueueEntry], never: bool) -> str:
    if never:
        return "it cannot fit"
    if entry.reservation and entry.reservation.kind is ReservationKind.SCALE_UP:
        return "it depends on the autoscaler"
    if queued.index(entry) >= start_times.MAX_ENTRIES:
        return f"more than {start_times.MAX_ENTRIES} workloads are ahead of it"
    return f"work that must end first has no {keys.MAX_RUNTIME}"
