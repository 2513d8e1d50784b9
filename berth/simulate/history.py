"""Turns the cluster's history of runs into jobs, and its nodes into the planner's."""

import statistics
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from berth.errors import BerthError
from berth.simulate.jobs import Comeback, Job, PodSet, Trace
from extender.accounting import requests, runs
from extender.accounting.requests import Request
from extender.accounting.spans import Span
from extender.planner.model.objects import Node, Shape
from profiles import keys, node_keys, times
from profiles.keys import Json
from profiles.priority import OwnClass
from profiles.selectors import Taint
from profiles.topology import Topology
from profiles.workloads import kinds
from profiles.workloads.submission import Owner, OwnerRef, Submission


class _Past(NamedTuple):
    """One time that a job ran in the cluster."""

    job: Job
    started: float
    was_requeued: bool
    waited: float
    preemptions: int

    @property
    def ended(self) -> float:
        return self.started + self.job.duration


def nodes_of(answer: Json) -> list[Node]:
    return [
        Node(
            row["name"],
            row["labels"],
            node_keys.of_node(row["name"], row["labels"]),
            tuple(Taint(*taint) for taint in row["taints"]),
            row["allocatable"],
        )
        for row in answer["nodes"]
    ]


def trace_of(answer: Json) -> Trace:
    """Returns the jobs in the leader's answer. Raises `BerthError` if none of them ran."""
    since, texts = answer["since"], answer["texts"]
    by_key: dict[tuple[str, ...], list[_Past]] = {}
    left_out: Counter[str] = Counter({"are waiting now": answer["waiting"]})
    for run in answer["runs"]:
        if run["started"] is None:
            left_out["were cancelled before they ran"] += 1
        elif not (texts[run["request"]] and run["spans"]):
            left_out["ended while no leader ran"] += 1
        else:
            by_key.setdefault(tuple(run["key"]), []).extend(_pasts(run, texts))
    pasts = [p for own in by_key.values() for p in _without_repeats(own) if p.ended >= since]
    if not pasts:
        raise BerthError(
            f"nothing has run since {times.rfc_3339(since)}, so there is nothing to replay. Give a "
            "longer --since, or a file of jobs with --trace."
        )
    jobs = sorted((_from(since, past) for past in pasts), key=lambda job: job.submitted)
    warnings = list(answer["warnings"])
    warnings += (
        f"workloads that {why} are left out, as their run times are unknown: {count:,}"
        for why, count in left_out.items()
        if count
    )
    if jobs[0].submitted > since + times.DAY:
        warnings.append(f"the history begins only at {times.rfc_3339(jobs[0].submitted)}")
    waits = [past.waited for past in pasts if past.started >= since]
    recorded = {
        "mean_wait_seconds": round(statistics.fmean(waits), 1) if waits else None,
        "preemptions": sum(past.preemptions for past in pasts),
    }
    return Trace("the cluster's history", jobs, warnings, recorded)


def _pasts(run: Json, texts: Sequence[str]) -> Iterator[_Past]:
    """Yields a gang's run, or each pod of any other."""
    namespace, name, _ = run["key"]
    spans = [span for span in map(Span.read, run["spans"]) if span.shape >= 0]
    shapes = [requests.decode_shape(texts[number]) for number in run["shapes"]]
    if not spans:
        return
    like = _job(namespace, name, Request.decode(texts[run["request"]]), shapes[0][0])
    if run["is_gang"]:
        sizes: Counter[int] = Counter()
        for span in spans:
            sizes[span.shape] += span.pods
        # The rest replaced lost members.
        for _ in range(sizes.total() - run["peak"]):
            sizes[sizes.most_common(1)[0][0]] -= 1
        ended = run["ended"] or max(span.first + span.waited + span.ran for span in spans)
        job = like._replace(
            submitted=run["submitted"],
            duration=max(ended - run["started"], 0),
            pod_sets=tuple(PodSet(size, *shapes[shape]) for shape, size in (+sizes).items()),
            gang_size=min(like.gang_size, sizes.total()),
        )
        is_requeued, waited = run["outcome"] in runs.REQUEUED, run["started"] - run["submitted"]
        yield _Past(job, run["started"], is_requeued, waited, run["outcome"] == runs.PREEMPTED)
        return
    # Berth suspends a sweep only if all of its pods go.
    if like.comeback is Comeback.REQUEUED and run["peak"] > 1:
        like = like._replace(comeback=Comeback.RECREATED)
    for span in spans:
        pod_sets = (PodSet(1, shapes[span.shape][0]),)
        for index in range(span.pods):
            at = span.first + (span.last - span.first) * index / max(span.pods - 1, 1)
            job = like._replace(submitted=at, duration=span.ran, pod_sets=pod_sets, gang_size=0)
            yield _Past(job, at + span.waited, span.was_requeued, span.waited, span.was_requeued)


def _without_repeats(pasts: list[_Past]) -> Iterator[_Past]:
    """Joins each evicted run of one workload with the next to start, which did its work again."""
    evicted: deque[_Past] = deque()
    for past in sorted(pasts, key=lambda past: past.started):
        is_new = past.job.submitted >= evicted[0].started if evicted else False
        is_as_old = past.job.submitted <= evicted[0].job.submitted if evicted else False
        if (is_new or is_as_old) and evicted[0].ended <= past.started + past.job.grace:
            before = evicted.popleft()
            past = past._replace(
                job=past.job._replace(submitted=before.job.submitted),
                waited=before.waited + max(past.started - before.ended, 0),
                preemptions=before.preemptions + past.preemptions,
            )
        if past.was_requeued:
            evicted.append(past)
        else:
            yield past
    yield from evicted


def _from(since: float, past: _Past) -> Job:
    """Returns what was left of a job when the replayed time began. What ran then goes first."""
    if past.started < since:
        return past.job._replace(submitted=since, duration=past.ended - since, was_running=True)
    return past.job._replace(submitted=max(past.job.submitted, since + 0.001))


def _job(namespace: str, name: str, request: Request, shape: Shape) -> Job:
    owners = tuple(
        Owner(OwnerRef(version, kind, name, ""), {}, {}, None, kind=kinds.of(version, kind))
        for version, kind in request.owners
    )
    submission = Submission(
        namespace,
        request.labels,
        {},
        request.service_account,
        request.profile or keys.DEFAULT_SCHEDULER,
        {each.key: each.values[0] for each in shape.needs.selector},
        owners[0].ref if owners else None,
        owners,
        creator=request.creator,
    )
    is_owned = Comeback.RECREATED if owners else Comeback.NONE
    return Job(
        name,
        0,
        0,
        (),
        submission,
        (request.moved_to,) if request.moved_to else (),
        None if request.own_class is None else OwnClass("", request.own_class),
        request.gang_size,
        Topology.read(request.topology) if request.topology else None,
        request.limit,
        request.active_deadline,
        request.grace,
        request.preempts,
        Comeback.REQUEUED if request.can_suspend else is_owned,
    )
