"""Why a pod, a gang or an owner waits."""

from berth import outcomes
from berth.api import accounts
from berth.api.asking import BadQuestion, how_to_resume, with_time
from extender.engine import Engine
from extender.informers.classifier import Classifier, ObservedPod
from extender.kube.client import ApiError
from extender.kube.runtime import paced
from extender.planner import slicing
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.model.objects import Scope
from extender.planner.model.records import Suspension
from extender.planner.slicing import Sliced
from extender.planner.views import explain, organisation, summary
from extender.planner.views.trials import Allowance
from profiles import keys, priority
from profiles.keys import Json
from profiles.policy import Rule
from profiles.refusal import Refusal, quote
from profiles.workloads import compat
from profiles.workloads.controls import Control
from profiles.workloads.naming import Name
from profiles.workloads.submission import Owner, Submission
from webhook import foresight

_MAX_RUNS = 3
_MAX_WORKLOADS = 3
"""An owner's lone pods are each a workload, and mostly all wait for the same reason."""


class _NoPods(Exception):
    """The name is that of an owner with no pods."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner


async def answer(engine: Engine, namespace: str, text: str) -> Json:
    """Answers `berth explain`. Work that has ended is an error, which says what became of it."""
    name = Name.read(text)
    past = await accounts.ended_runs(engine, namespace, name, _MAX_RUNS)
    try:
        found = await paced(_answer(engine, namespace, name, has_run=bool(past)))
    except _NoPods as error:
        refusal = await _refusal(engine, namespace, error.owner)
        why = _why_no_pods(
            engine, _where(namespace, name), error.owner, refusal, has_run=bool(past)
        )
    except BadQuestion as error:
        why = str(error)
    else:
        return found | {"history": past}
    told = [f"{why.rstrip('.')}.", *map(outcomes.in_words, past)]
    raise BadQuestion(" ".join(told) if past else why)


def _answer(engine: Engine, namespace: str, name: Name, *, has_run: bool) -> Sliced[Json]:
    state, informer = engine.planner.state, engine.informer
    found = yield from pods_named(engine, namespace, name)
    for home, owner in () if found else informer.owners.watched.values():
        if home == namespace and name.fits(owner.ref.kind, owner.ref.name):
            raise _NoPods(owner)
    members = [state.pods[seen.pod.uid] for seen in found if seen.pod.uid in state.pods]
    workloads = {m.workload: m for m in members if m.workload and (m.waits or m.assumed or m.runs)}
    if not workloads:
        raise BadQuestion(_why_none(engine, namespace, name, found, has_run=has_run))
    first = yield from slicing.in_order(
        list(workloads), lambda w: (not w.missing(), workloads[w].age)
    )
    now, classifier, allowance = engine.clock(), informer.classifier, Allowance()
    by_uid, explained = {seen.pod.uid: seen for seen in found}, []
    for each in first[:_MAX_WORKLOADS]:
        member = workloads[each]
        seen = by_uid[member.pod.uid]
        explained.append((yield from of(state, classifier, each, member, seen, now, allowance)))
    return {"workloads": explained, "more": len(workloads) - len(explained)}


def of(
    state: ClusterState,
    classifier: Classifier,
    workload: Workload,
    member: PodInfo,
    seen: ObservedPod,
    now: float,
    allowance: Allowance,
) -> Sliced[Json]:
    rule = seen.matched[1] if seen.matched and seen.matched[0] == state.policy.routing else None
    _, most = priority.range_of(rule)
    return {
        "namespace": workload.key.namespace,
        "name": workload.key.name,
        "queue": summary.queue_of(member),
        "profile": member.pod.profile,
        **_routed_by(rule, classifier.submission(seen)),
        "priority": member.pod.priority,
        "priority_origin": _priority_origin(classifier, seen, rule, member.pod.priority),
        **organisation.of_user(state, summary.queue_of(member), member.pod.user, now),
    } | with_time((yield from explain.of(state, workload, now, most, allowance)))


def _routed_by(rule: Rule | None, pod: Submission) -> Json:
    if rule and not rule.number and (move := pod.last_change(Control.QUEUE)):
        return {"rule": None, "moved_by": move.author}
    return {"rule": rule and {"number": rule.number, "selector": list(map(str, rule.selector))}}


def pods_named(engine: Engine, namespace: str, name: Name) -> Sliced[list[ObservedPod]]:
    """Returns the pod of this name, or else the pods of the gang, or else those of the owner."""
    state = engine.planner.state
    pods = [seen for seen in engine.informer.seen.values() if seen.pod.namespace == namespace]

    def is_owned(seen: ObservedPod) -> bool:
        group = compat.pod_group(seen.submission)
        owners = [(owner.ref.kind, owner.ref.name) for owner in seen.submission.owners]
        return any(
            name.fits(*each) for each in (*owners, *([("PodGroup", group.name)] if group else ()))
        )

    def is_in_gang(seen: ObservedPod) -> bool:
        member = state.pods.get(seen.pod.uid)
        return bool(member and member.pod.gang and name.fits("gang", member.pod.gang.name))

    for test in (lambda seen: name.fits("Pod", seen.pod.name), is_in_gang, is_owned):
        found = []
        for seen in pods:
            found += [seen] if test(seen) else []
            yield
        if found:
            return found
    return []


def _where(namespace: str, name: Name) -> str:
    return f"{quote(name)} in namespace {quote(namespace)}"


def _why_none(
    engine: Engine, namespace: str, name: Name, found: list[ObservedPod], *, has_run: bool
) -> str:
    where = _where(namespace, name)
    if not found:
        if has_run:
            return f"{where} has ended"
        return f"there is no pod, gang or owner of pods named {where}"
    members = [engine.planner.state.pods.get(seen.pod.uid) for seen in found]
    scopes = {member.pod.scope for member in members if member}
    if scopes == {Scope.UNMANAGED} and engine.informer.namespaces.mode(namespace) == "observe":
        return f"Berth only observes {where}. `berth status` shows what it would have decided."
    if scopes == {Scope.UNMANAGED}:
        return f"Berth does not manage {where}. Label the namespace {keys.MANAGED}=true."
    if Scope.PASSTHROUGH in scopes:
        return f"Berth does not queue {where}: no rule applies, or Kueue or KAI queues it"
    return f"{where} has ended"


async def _refusal(engine: Engine, namespace: str, owner: Owner) -> str | None:
    """Returns why the webhook would refuse an owner's first pod. No watch keeps its template."""
    owners = engine.informer.owners
    if engine.informer.namespaces.mode(namespace) != "true":
        return None
    try:
        path = await owners.path(namespace, owner.ref)
        raw = await engine.client.find(path) if path else None
        outer = await owners.chain(namespace, owner.parent)
    except ApiError:
        return None
    policy = engine.informer.classifier.policy
    return await foresight.refusal_of(policy, namespace, raw, outer) if raw else None


def _why_no_pods(
    engine: Engine, where: str, owner: Owner, refusal: str | None, *, has_run: bool
) -> str:
    record = Suspension.decode(owner.annotations.get(keys.SUSPENDED, ""))
    if record is None or record.is_over:
        if engine.kueue_jobs.will_resume(owner.ref.uid):
            return f"{where} was created suspended, and Berth is about to resume it"
        if owner.owner_spec and owner.owner_spec.is_suspended:
            return f"{where} is suspended, so it has no pods. {how_to_resume(owner)}"
        if refusal:
            return f"{where} has no pods, and Berth would refuse a new one: {refusal}"
        if has_run:
            return f"{where} has no pods"
        return (
            f"{where} has no pods. `kubectl describe` on it shows whether it is suspended, "
            "or why its pods were refused."
        )
    if record.since is None:
        how = owner.kind.how_to_resume if owner.kind and owner.kind.suspend_field else "Resume it"
        why = f"{where} reached its {keys.MAX_RUNTIME}, and Berth suspended it"
        return f"{why}. {how} to run it again."
    return f"{where} is suspended ({record.cause}). Berth will resume it and queue it again."


def _priority_origin(
    classifier: Classifier, seen: ObservedPod, rule: Rule | None, value: int
) -> str:
    try:
        given = priority.clamped(
            classifier.policy, classifier.submission(seen), rule, seen.asked_class
        )
    except Refusal as refusal:
        return f"as it was before, since {refusal}"
    if given is None:
        own = seen.own_class
        return f"PriorityClass {quote(own.name)}" if own else "none was given"
    if given.value != value:
        if rule and value != seen.pod.spec_priority:
            return f"it was {seen.pod.spec_priority}, brought into {priority.range_in_words(rule)}"
        return "as it was when the pod was created"
    if rule and given.allowed:
        return f"{given.source} is {given.asked}, brought into {priority.range_in_words(rule)}"
    return given.source
