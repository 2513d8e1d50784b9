"""What a configuration would do to the work that is in the cluster."""

from dataclasses import replace

from berth.api.asking import victims_in
from extender.engine import Engine
from extender.informers.classifier import Classifier, ObservedPod
from extender.kube.runtime import paced
from extender.planner.cache.state import ClusterState
from extender.planner.model.objects import Pod, Scope, WorkloadKey
from extender.planner.model.reasons import Reason, reason_fields
from extender.planner.views import dry_run
from profiles import priority, routing
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal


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
    return {
        "starts": [*starts, *freed.values()],
        "victims": victims_in(evictions),
        "refused": list(refused.values()),
        "limited": [
            {"namespace": key.namespace, "name": key.name, **reason_fields(reason)}
            for key, reason in sorted(_limited(planner.state).items())
            if key not in was_limited
        ],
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
