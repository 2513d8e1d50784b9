"""Why a pod, a gang or an owner waits."""

from berth import outcomes
from berth.api import accounts, refusals
from berth.api.asking import BadQuestion, how_to_resume, with_time
from extender.engine import Engine
from extender.informers.classifier import Classifier, ObservedPod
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

_MAX_RUNS = 3
_MAX_WORKLOADS = 3
"""An owner's lone pods are each a workload, and mostly all wait for the same reason."""


async def answer(engine: Engine, namespace: str, text: str) -> Json:
    """Answers `berth explain`. Work that has ended is an error, which says what became of it."""
    name = Name.read(text)
    past = await accounts.ended_runs(engine, namespace, name, _MAX_RUNS)
    pods = await paced(pods_named(engine, namespace, name))
    owner = await paced(_owner_named(engine, namespace, name, pods))
    refused = await refusals.latest(engine, namespace, owner, pods, past) if owner else None
    if owner and not pods:
        refusal = await refusals.clause(engine, namespace, owner, refused)
        why = _why_no_pods(engine, _where(namespace, name), owner, refusal, has_run=bool(past))
    elif found := await paced(_answer(engine, pods)):
        return found | {"history": past, "refused": refused}
    elif refused:
        why = f"{_where(namespace, name)} has no live pods, and {refusals.in_words(refused)}"
    else:
        why = _why_none(engine, namespace, name, pods, has_run=bool(past))
    told = [f"{why.rstrip('.')}.", *map(outcomes.in_words, past)]
    raise BadQuestion(" ".join(told) if past else why)


def _owner_named(
    engine: Engine, namespace: str, name: Name, pods: list[ObservedPod]
) -> Sliced[Owner | None]:
    """Returns the outermost owner of this name, or else that of the gang that has the pods."""
    if pods:
        member, owners = engine.planner.state.pods.get(pods[0].pod.uid), pods[0].submission.owners
        named = [each for each in owners if name.fits(each.ref.kind, each.ref.name)]
        return next(reversed(named or (owners if member and member.pod.gang else ())), None)
    for home, owner in list(engine.informer.owners.watched.values()):
        if home == namespace and name.fits(owner.ref.kind, owner.ref.name):
            return owner
        yield
    return None


def _answer(engine: Engine, found: list[ObservedPod]) -> Sliced[Json | None]:
    """Returns None if Berth queues none of the pods, or they have all ended."""
    state, informer = engine.planner.state, engine.informer
    members = [state.pods[seen.pod.uid] for seen in found if seen.pod.uid in state.pods]
    workloads = {m.workload: m for m in members if m.workload and (m.waits or m.assumed or m.runs)}
    if not workloads:
        return None
    first = yield from slicing.in_order(
        list(workloads), lambda w: (not w.missing(), workloads[w].age)
    )
    now, classifier, allowance = engine.clock(), informer.classifier, Allowance()
    by_uid, explained = {seen.pod.uid: seen for seen in found}, []
    for each in first[:_MAX_WORKLOADS]:
        member = workloads[each]
        seen = by_uid[member.pod.uid]
        explained.append((yield from of(state, classifier, each, member, seen, now, allowance)))
    yield from allowance.close()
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
            return f"{where} has no pods, and {refusal}"
        if has_run:
            return f"{where} has no pods"
        return f"{where} has no pods. `kubectl describe` on it may show why."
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
