"""What Berth would have decided for the pods in namespaces that it only observes.

They are taken off their nodes in a copy of the state, and submitted again in their order of age.
"""

from contextlib import suppress
from dataclasses import replace

from berth.api.asking import victims_in
from extender.engine import Engine
from extender.informers.classifier import Classifier, ObservedPod
from extender.kube.client import ApiError
from extender.kube.runtime import paced
from extender.planner.lifecycle import phase
from extender.planner.model.objects import Pod, WorkloadKey
from extender.planner.views import dry_run
from profiles import keys, priority, routing
from profiles.keys import Json
from profiles.refusal import Refusal, quote


async def answer(engine: Engine) -> list[Json]:
    """Each `verdict` is start, wait or refuse."""
    if not (namespaces := engine.informer.namespaces.observed()):
        return []
    classifier = engine.informer.classifier
    as_managed = classifier._replace(
        mode=lambda n: "true" if n in namespaces else classifier.mode(n)
    )
    submitted: dict[str, Pod] = {}
    entries: list[Json] = []
    for seen in list(engine.informer.seen.values()):
        pod = seen.pod
        is_over = pod.ending or pod.succeeded
        if pod.namespace in namespaces and not (seen.is_exempt or seen.was_routed or is_over):
            try:
                submitted[pod.uid] = _as_routed(as_managed, await _with_owners(engine, seen))
            except Refusal as refusal:
                submitted[pod.uid] = pod._replace(succeeded=True, record=None)
                entries.append(_entry(pod, pod.name, "refuse", str(refusal)))

    now = engine.clock()
    copy = dry_run.of(engine.planner.state, now, lambda pod: submitted.get(pod.uid, pod))
    planner = await paced(copy)
    evictions = await paced(dry_run.come_to_rest(planner, now))
    members = [member for uid in submitted if (member := planner.state.pods.get(uid))]
    for member in {member.workload or member: member for member in members[::-1]}.values():
        workload, pod = member.workload, member.pod
        verdict = phase.outcome_of(workload) if workload else "start"
        reason = str(phase.reason_of(planner.state, member)) if verdict == "wait" else ""
        if verdict == "preempt":
            taken = victims_in(each for each in evictions if each.preemptor == WorkloadKey.of(pod))
            verdict = "start"
            reason = "preempting " + ", ".join(f"{v['namespace']}/{v['name']}" for v in taken[:10])
        entries.append(_entry(pod, workload.key.name if workload else pod.name, verdict, reason))
    await paced(dry_run.close(planner))
    return sorted(entries, key=lambda entry: (entry["namespace"], entry["name"]))


async def _with_owners(engine: Engine, seen: ObservedPod) -> ObservedPod:
    with suppress(ApiError):
        owners = await engine.informer.owners.chain(seen.pod.namespace, seen.submission.parent)
        return replace(seen, submission=seen.submission._replace(owners=owners), matched=None)
    return replace(seen, matched=None)


def _as_routed(classifier: Classifier, seen: ObservedPod) -> Pod:
    policy, submission = classifier.policy, classifier.submission(seen)
    rule = routing.rule_for(policy, submission)
    profile = routing.profile_for(policy, submission, rule)
    if routing.is_foreign(policy, submission) and not (rule and rule.queue.hands_off):
        raise Refusal(
            f"schedulerName {quote(submission.scheduler_name)} is not one of Berth's profiles"
        )
    given = priority.of(policy, submission, rule, seen.own_class)
    value = given.value if given else seen.pod.spec_priority
    unbound = seen.pod._replace(
        node_name=None, record=None, claim=None, priority=value, profile=profile
    )
    notes = {
        **seen.submission.annotations,
        keys.ASKED_PROFILE: routing.asked_profile(policy, submission),
    }
    routed = replace(seen, pod=unbound, submission=seen.submission._replace(annotations=notes))
    return classifier.classify(routed)


def _entry(pod: Pod, name: str, verdict: str, reason: str) -> Json:
    return {
        "namespace": pod.namespace,
        "name": name,
        "queue": pod.queue,
        "verdict": verdict,
        "reason": reason,
    }
