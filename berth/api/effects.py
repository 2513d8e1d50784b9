"""What a new configuration, or a move, would do to the work that is in the cluster."""

from dataclasses import replace

from berth.api import explain
from berth.api.asking import BadQuestion, victims_in
from extender.engine import Engine
from extender.informers.classifier import Classifier, ObservedPod
from extender.kube.runtime import paced
from extender.planner.cache.state import ClusterState
from extender.planner.lifecycle import phase
from extender.planner.model.objects import Pod, Scope, WorkloadKey
from extender.planner.model.reasons import Reason, reason_fields
from extender.planner.views import bookings, dry_run
from profiles import priority, routing
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal, quote
from profiles.workloads.controls import Change, Control
from profiles.workloads.naming import Name


async def answer(engine: Engine, config: SchedulerConfig) -> Json:
    state, now = engine.planner.state, engine.clock()
    policy = Policy(
        config, single_scheduler=state.policy.single_scheduler, past_cohorts=state.policy.cohort_of
    )
    before, after = engine.informer.classifier, engine.informer.classifier._replace(policy=policy)
    refused: dict[tuple[str, str], Json] = {}
    freed: dict[tuple[str, str], Json] = {}

    def recast(pod: Pod) -> Pod:
        if (seen := engine.informer.seen.get(pod.uid)) is None or pod.succeeded:
            return pod
        new = after.classify(replace(seen, matched=None))
        key = pod.namespace, pod.gang.name if pod.gang else pod.name
        entry = {"namespace": key[0], "name": key[1]}
        if (
            pod.scope is not Scope.UNMANAGED
            and (why := _refusal(after, seen))
            and not _refusal(before, seen)
        ):
            refused[key] = entry | {
                "state": "running" if pod.node_name else "waiting",
                "reason": why,
            }
        if pod.scope is Scope.MANAGED and new.scope is not Scope.MANAGED and not pod.node_name:
            freed[key] = entry | {"queue": None}
        return new._replace(node_name=pod.node_name, record=pod.record) if pod.node_name else new

    was_limited = _limited(state)
    planner = await paced(dry_run.of(state, now, recast))
    planner.set_policy(policy, now)
    evictions = await paced(dry_run.come_to_rest(planner, now))
    preemptors = {each.preemptor for each in evictions}
    starts = [
        {"namespace": key.namespace, "name": key.name, "queue": workload.live()[0].pod.queue}
        for key, workload in sorted(planner.state.workloads.items())
        if workload.attempts or key in preemptors
    ]
    answer: Json = {
        "starts": [*starts, *freed.values()],
        "victims": victims_in(evictions),
        "refused": list(refused.values()),
        "reservations": [
            await paced(bookings.row(planner.state, booking, now))
            for booking in planner.state.calendar.bookings.values()
            if booking.spec != state.policy.reservations.get(booking.spec.name)
        ],
        "limited": [
            {"namespace": key.namespace, "name": key.name, **reason_fields(reason)}
            for key, reason in sorted(_limited(planner.state).items())
            if key not in was_limited
        ],
    }
    await paced(dry_run.close(planner))
    return answer


async def of_move(engine: Engine, namespace: str, text: str, queue: str) -> Json:
    """Answers `berth move`: whether the work can be moved, and what would then become of it."""
    state, now, classifier = engine.planner.state, engine.clock(), engine.informer.classifier
    try:
        routing.check_move(state.policy, queue)
    except Refusal as refusal:
        raise BadQuestion(str(refusal)) from None
    name = Name.read(text)
    found = await paced(explain.pods_named(engine, namespace, name))
    members = [state.pods[seen.pod.uid] for seen in found if seen.pod.uid in state.pods]
    where = f"{quote(name)} in namespace {quote(namespace)}"
    waiting = {member.workload: None for member in members if member.workload and member.waits}
    if any(member.runs for workload in waiting for member in workload.members.values()):
        raise BadQuestion(f"{where} is a partly running gang, and only waiting work can move")
    if not waiting or not state.policy.rules:
        raise BadQuestion(f"{where} has no pod waiting in a queue, and only waiting work can move")
    uids = {uid for workload in waiting for uid in workload.members}

    def recast(pod: Pod) -> Pod:
        if pod.uid not in uids or (seen := engine.informer.seen.get(pod.uid)) is None:
            return pod
        changes = {**seen.submission.changes, Control.QUEUE: Change(queue, "", now)}
        moved = seen.submission._replace(changes=changes)
        return classifier.classify(replace(seen, submission=moved, matched=None))

    planner = await paced(dry_run.of(state, now, recast))
    evictions = await paced(dry_run.come_to_rest(planner, now))
    moved = {member.workload: member for uid in uids if (member := planner.state.pods.get(uid))}
    rows = []
    for workload, member in moved.items():
        if workload:
            outcome = phase.outcome_of(workload)
            reason = phase.reason_of(planner.state, member) if outcome == "wait" else None
            row = {"namespace": namespace, "name": workload.key.name, "outcome": outcome}
            rows.append(row | {"priority": member.pod.priority} | reason_fields(reason))
    keys = {workload.key for workload in moved if workload}
    await paced(dry_run.close(planner))
    return {
        "workloads": sorted(rows, key=lambda row: row["name"]),
        "victims": victims_in(each for each in evictions if each.preemptor in keys),
    }


def _limited(state: ClusterState) -> dict[WorkloadKey, Reason]:
    """Returns the waiting workloads that a limit keeps back."""
    entries = filter(state.queue.is_parked, state.queue.startable())
    return {entry.workload.key: state.queue.reason(entry) for entry in entries}


def _refusal(classifier: Classifier, seen: ObservedPod) -> str | None:
    """Returns why the same pod would be refused if it were created again."""
    policy, submission = classifier.policy, classifier.submission(seen)
    try:
        rule = routing.rule_for(policy, submission)
        routing.profile_for(policy, submission, rule)
        priority.of(policy, submission, rule, seen.own_class)
    except Refusal as refusal:
        return str(refusal)
    return None
