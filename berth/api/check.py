"""What would happen to a workload if it were submitted now."""

import itertools
from functools import partial
from urllib.parse import quote as in_url

from berth import paths
from berth.api import checked_claims, checked_runtimes, checked_tolerations, explain
from berth.api.asking import BadQuestion, how_to_resume, victims_in
from extender.engine import Engine
from extender.informers.classifier import Classifier, ObservedPod, later_templates
from extender.informers.devices.objects import ClaimRef
from extender.kube.client import Client
from extender.kube.runtime import Pacer, paced
from extender.planner.cache.workload import Workload
from extender.planner.lifecycle import phase
from extender.planner.model.actions import Evict
from extender.planner.model.objects import Pod, Scope
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced
from extender.planner.views import dry_run
from extender.planner.views.trials import Allowance
from profiles import keys, routing
from profiles.keys import Json
from profiles.refusal import Refusal, quote
from profiles.workloads import expand, kinds, train_jobs
from profiles.workloads.compat import GroupRef
from profiles.workloads.submission import Owner
from webhook import foresight, pods
from webhook.review import Malformed, Request

_MAX_TOLD = 10
_DEPENDENCIES = ("PodGroup", *checked_claims.KINDS, *train_jobs.RUNTIME_KINDS)


async def answer(
    engine: Engine, client: Client, namespace: str, manifests: list[Json], user: str
) -> Json:
    """Answers `berth check`. The `verdict` is start, preempt, wait, refuse or unmanaged."""
    if await client.find(f"/api/v1/namespaces/{in_url(namespace, safe='')}") is None:
        raise BadQuestion(f"there is no namespace {quote(namespace)}")
    now, classifier = engine.clock(), _with_pod_groups(engine, namespace, manifests)
    uids = (f"checked-{number}" for number in itertools.count())
    made, known = [], classifier.policy.kinds
    # Besides workloads there may be their PodGroups, claims and runtimes, and other objects.
    workloads = [each for each in manifests if expand.is_workload(each, known)]
    try:
        for manifest in manifests:
            expand.check_spelling(manifest, known)
        for manifest in workloads or [m for m in manifests if m.get("kind") not in _DEPENDENCIES]:
            whole = await checked_runtimes.attach(client, namespace, manifest, manifests)
            own = expand.pods_of(whole, uids, known)
            for pod, _ in own if manifest.get(checked_tolerations.MARK) else ():
                checked_tolerations.add(pod)
            made += own
    except Refusal as refusal:
        raise BadQuestion(str(refusal)) from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadQuestion(f"a pod's resources are not valid: {quote(error)}") from None
    if not made:
        raise BadQuestion("it would create no pods")
    devices, raws = engine.informer.devices, [pod for pod, _ in made]
    later = {ref for _, owners in made for ref in later_templates(namespace, owners)}
    claims = await checked_claims.make(client, devices, namespace, manifests, raws, later)
    shaper = classifier.shaper._replace(template=partial(checked_claims.template_in, claims))
    classifier = classifier._replace(shaper=shaper)
    try:
        submitted = await _route(client, classifier, namespace, made, user, now)
    except Refusal as refusal:
        return _verdict_alone("refuse", str(refusal))
    if owner := _left_suspended(classifier, submitted):
        what = f"{owner.ref.kind} {quote(owner.ref.name)}"
        return _verdict_alone(
            "wait", f"{what} is suspended, so it makes no pods. {how_to_resume(owner)}"
        )
    async with devices.as_if(claims):
        return await _plan(engine, classifier, namespace, submitted, now)


async def _plan(
    engine: Engine, classifier: Classifier, namespace: str, submitted: list[ObservedPod], now: float
) -> Json:
    planner = await paced(dry_run.of(engine.planner.state, now))
    await paced(dry_run.come_to_rest(planner, now))
    real, first, pacer = classifier.shaper.holder, dict[ClaimRef, Pod](), Pacer()
    shaper = classifier.shaper._replace(holder=lambda ref: real(ref) or first.get(ref))
    classifier = classifier._replace(shaper=shaper)
    for seen in submitted:
        planner.put_pod(pod := classifier.classify(seen), now)
        first |= {ref: pod for ref in seen.device_refs if ref not in first}
        await pacer.yield_loop()
    evictions = await paced(dry_run.come_to_rest(planner, now))
    members = planner.state.pods
    workloads = {w: seen for seen in submitted[::-1] if (w := members[seen.pod.uid].workload)}
    if not workloads:
        if members[submitted[0].pod.uid].pod.scope is Scope.PASSTHROUGH:
            why = "no rule applies, or Kueue or KAI queues it"
        elif classifier.mode(namespace) == "observe":
            why = "its namespace is only observed. Once it is created, see `berth status`"
        else:
            why = "it is outside Berth's scope"
        answer = _verdict_alone("unmanaged", why)
    else:
        answer = await paced(_outcome(planner, classifier, workloads, evictions, now))
    await paced(dry_run.close(planner))
    return answer


def _verdict_alone(verdict: str, reason: str) -> Json:
    return {"verdict": verdict, "reason": reason, "workloads": [], "more": 0, "victims": []}


def _left_suspended(classifier: Classifier, submitted: list[ObservedPod]) -> Owner | None:
    """Returns an owner that would be created suspended, and that Berth would not resume."""
    for seen in submitted:
        owners = reversed(seen.submission.owners)
        owner = next((o for o in owners if o.owner_spec and o.owner_spec.is_suspended), None)
        if owner is None:
            continue
        pod = classifier.submission(seen)
        queue = classifier.policy.queues.get(classifier.classify(seen).queue or "")
        is_kueues = queue is not None and queue.hands_off
        is_ours = pod.in_managed_namespace and routing.resumes(classifier.policy, owner, pod)
        if not (is_kueues or is_ours):
            return owner
    return None


def _outcome(
    planner: Planner,
    classifier: Classifier,
    workloads: dict[Workload, ObservedPod],
    evictions: list[Evict],
    now: float,
) -> Sliced[Json]:
    verdicts = {workload: phase.outcome_of(workload) for workload in reversed(workloads)}
    worst_first = sorted(verdicts, key=lambda w: ("wait", "preempt", "start").index(verdicts[w]))
    told, allowance = [], Allowance()
    for workload in worst_first[:_MAX_TOLD]:
        seen = workloads[workload]
        member = planner.state.pods[seen.pod.uid]
        found = yield from explain.of(
            planner.state, classifier, workload, member, seen, now, allowance
        )
        told.append(found | {"outcome": verdicts[workload]})
    yield from allowance.close()
    submitted = {workload.key for workload in workloads}
    return {
        "verdict": told[0]["outcome"],
        "reason": told[0]["reason"] if told[0]["outcome"] == "wait" else "",
        "workloads": told,
        "more": len(verdicts) - len(told),
        "victims": victims_in(each for each in evictions if each.preemptor in submitted),
    }


def _with_pod_groups(engine: Engine, namespace: str, manifests: list[Json]) -> Classifier:
    groups = dict(engine.informer.classifier.pod_groups)
    for manifest in manifests:
        kind = kinds.of(str(manifest.get("apiVersion")), str(manifest.get("kind")))
        if (
            kind
            and kind.name == "PodGroup"
            and isinstance(metadata := manifest.get("metadata"), dict)
        ):
            groups[GroupRef(kind, namespace, str(metadata.get("name")))] = (
                "",
                kind.owner_spec(manifest),
            )
    return engine.informer.classifier._replace(pod_groups=groups)


async def _route(
    client: Client,
    classifier: Classifier,
    namespace: str,
    made: list[tuple[Json, tuple[Owner, ...]]],
    user: str,
    now: float,
) -> list[ObservedPod]:
    """Routes pods by the webhook's own code, and sets their priority as the API server would."""
    values, submitted, pacer = dict(keys.PRIORITY_CLASSES), [], Pacer()
    for pod, owners in made:
        pod["metadata"]["namespace"], spec = namespace, pod["spec"]
        try:
            if name := spec.get("priorityClassName"):
                if name not in values:
                    found = await client.find(f"{paths.PRIORITY_CLASSES}/{in_url(name, safe='')}")
                    if found is None:
                        raise Refusal(f"there is no PriorityClass {quote(name)}")
                    values[name] = found["value"]
                spec["priority"] = values[name]
            cluster = foresight.AsIfCreated(classifier.policy, classifier.mode, owners)
            await pods.route(cluster, Request("check", "CREATE", namespace, user, pod, {}, False))
            spec["priority"] = values.get(spec.get("priorityClassName"), 0)
            seen = ObservedPod.read(pod)
        except (Malformed, KeyError, TypeError, ValueError, AttributeError) as error:
            raise BadQuestion(
                f"pod {quote(pod['metadata']['name'])} is not valid: {error}"
            ) from None
        seen.pod = seen.pod._replace(created=now, node_name=None)
        seen.submission = seen.submission._replace(owners=owners)
        submitted.append(seen)
        await pacer.yield_loop()
    return submitted
