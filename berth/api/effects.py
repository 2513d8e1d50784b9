"""What a configuration would do to the work that is in the cluster."""

from dataclasses import replace

from berth.api.asking import paced, victims_in
from extender.engine import Engine
from extender.informers.classifier import Classifier, Seen
from extender.planner.model.objects import Pod, Role
from extender.planner.views import dry_run
from profiles import routing
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal


async def answer(engine: Engine, config: SchedulerConfig) -> Json:
    books, now = engine.books, engine.clock()
    policy = Policy(config, single_scheduler=books.policy.single_scheduler)
    before, after = engine.intake.classifier, engine.intake.classifier._replace(policy=policy)
    refused: dict[tuple[str, str], Json] = {}
    freed: dict[tuple[str, str], Json] = {}

    def recast(pod: Pod) -> Pod:
        if (seen := engine.intake.seen.get(pod.uid)) is None or pod.succeeded:
            return pod
        new = after.classify(replace(seen, matched=None))
        key = pod.namespace, pod.gang.name if pod.gang else pod.name
        entry = {"namespace": key[0], "name": key[1]}
        if (
            pod.role is not Role.UNMANAGED
            and (why := _refusal(after, seen))
            and not _refusal(before, seen)
        ):
            refused[key] = entry | {"state": "running" if pod.node else "waiting", "reason": why}
        if pod.role is Role.MANAGED and new.role is not Role.MANAGED and not pod.node:
            freed[key] = entry | {"queue": None}
        return new._replace(node=pod.node, record=pod.record) if pod.node else new

    planner = await paced(dry_run.of(books, policy, now, recast))
    removals = await paced(dry_run.come_to_rest(planner, now))
    starts = [
        {"namespace": key.namespace, "name": key.name, "queue": workload.live()[0].pod.queue}
        for key, workload in sorted(planner.books.workloads.items())
        if workload.starts or workload.preempted_for
    ]
    return {
        "starts": [*starts, *freed.values()],
        "victims": victims_in(removals),
        "refused": list(refused.values()),
    }


def _refusal(classifier: Classifier, seen: Seen) -> str | None:
    """If the same pod were created again."""
    policy, submission = classifier.policy, classifier.submission(seen)
    try:
        rule = routing.rule_for(policy, submission)
        routing.profile_for(policy, submission, rule)
        routing.priority_for(submission, rule, seen.own_class)
    except Refusal as refusal:
        return str(refusal)
    return None
