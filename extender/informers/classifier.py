"""Gives a pod its scope, queue, gang and shape under a configuration."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from extender.informers import convert
from extender.informers.devices import objects as dra
from extender.informers.shapes import Shaper
from extender.informers.volumes import ClaimRef, claims_of
from extender.planner.model.objects import Later, Pod, Scope, Term
from extender.planner.model.reasons import Code, Reason
from extender.planner.model.records import Suspension
from profiles import keys, priority, routing
from profiles.keys import Json
from profiles.policy import Policy, Rule
from profiles.priority import OwnClass
from profiles.refusal import Refusal, quote
from profiles.workloads import compat, gangs, owner_gangs, settings, users
from profiles.workloads.compat import GroupRef
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import GangSpec, OwnerSpec
from profiles.workloads.submission import Owner, Submission

Source: TypeAlias = str | GroupRef | ClaimRef | dra.ClaimRef | dra.TemplateRef


@dataclass(slots=True)
class ObservedPod:
    """A pod as the watch brought it, with its owners, before any configuration is applied."""

    pod: Pod
    submission: Submission
    gates: tuple[str, ...]
    is_node_agent: bool
    priority_class: str
    claims: tuple[ClaimRef, ...]
    device_claims: tuple[dra.PodClaim, ...]
    matched: tuple[str, Rule | None] | None = None
    """Its rule, kept while `Policy.routing` is the same and until `route_again` is called."""

    @classmethod
    def read(cls, raw: Json) -> "ObservedPod":
        pod = convert.pod(raw)
        submission = Submission.read(pod.namespace, raw, pod.labels)
        priority_class = sys.intern(raw["spec"].get("priorityClassName") or "")
        return cls(
            pod,
            submission,
            convert.gates(raw),
            convert.is_node_agent(raw),
            priority_class,
            claims_of(raw),
            dra.claims_of(raw),
        )

    @property
    def sources(self) -> list[Source]:
        """The other objects that define the pod: its owners by UID, its PodGroup and its claims."""
        groups = compat.pod_group(self.submission), owner_gangs.child_of(self.submission)
        return [
            *(owner.ref.uid for owner in self.submission.owners),
            *filter(None, groups),
            *self.claims,
            *self.device_refs,
            *later_templates(self.pod.namespace, self.submission.owners),
        ]

    @property
    def device_refs(self) -> list[dra.ClaimRef]:
        return [each.ref for each in self.device_claims if each.ref]

    @property
    def was_routed(self) -> bool:
        """Whether the webhook has taken the pod. If so it stays Berth's, whatever its namespace."""
        return keys.GATE in self.gates or keys.ASKED_PROFILE in self.submission.annotations

    @property
    def own_class(self) -> OwnClass | None:
        """The pod's PriorityClass, unless the webhook has put one of Berth's in its place."""
        is_own = self.priority_class and self.priority_class not in keys.PRIORITY_CLASSES
        return OwnClass(self.priority_class, self.pod.spec_priority) if is_own else None

    @property
    def asked_class(self) -> OwnClass | None:
        """The PriorityClass that the pod was submitted with, even if the webhook replaced it."""
        noted = self.submission.annotations.get(keys.ASKED_PRIORITY)
        return self.own_class if noted is None else OwnClass.noted(noted)

    def route_again(self) -> None:
        """Has the rules read anew after a relabelling. That does not move a pod that is bound."""
        if not self.pod.node_name:
            self.matched = None

    @property
    def lacks_owners(self) -> bool:
        return self.submission.parent is not None and not self.submission.owners

    @property
    def is_exempt(self) -> bool:
        is_system = self.pod.namespace in keys.EXEMPT_NAMESPACES
        return is_system or (self.is_node_agent and not self.was_routed)


class Classifier(NamedTuple):
    """All that a pod's scope, queue, gang and shape depend on besides the pod."""

    policy: Policy
    mode: Callable[[str], str | None]
    """Returns a namespace's `berth.dev/managed` label."""
    pod_groups: Mapping[GroupRef, tuple[str, OwnerSpec]]
    """The PodGroups, and the other objects that size gangs of pods which they do not own."""
    known: Callable[[str], Pod | None]
    """Returns a pod as it was last classified."""
    volumes: Callable[[ClaimRef], tuple[Term, ...] | Reason]
    refusals: Mapping[str, Mapping[str, object]]
    """By the UID of a pod's controller, the nodes whose kubelets have lately refused its pods."""
    shaper: Shaper

    def classify(self, seen: ObservedPod) -> Pod:
        pod = self.shaper.complete(self.policy, self._routed(seen), seen.device_claims)
        return _outside_if_placed_alone(pod) if pod.later and pod.node_name else pod

    def _routed(self, seen: ObservedPod) -> Pod:
        policy, pod = self.policy, seen.pod
        mode = self.mode(pod.namespace)
        if not self._is_in_scope(seen, mode):
            return pod._replace(record=None)
        pod = pod._replace(scope=Scope.MANAGED, user=users.of_pod(seen.submission, None))
        if seen.lacks_owners:
            return pod._replace(obstacle=Code.OWNER_UNKNOWN.reason())

        submission = self.submission(seen)
        pod = _with_owners(pod, submission)
        try:
            if seen.matched is None or seen.matched[0] != policy.routing:
                seen.matched = policy.routing, routing.rule_for(policy, submission)
            refusal = None
        except Refusal as error:
            refusal = Code.INVALID.reason(why=error)
        rule = seen.matched[1] if seen.matched and not refusal else None
        if submission.was_changed:
            pod = self._reprioritised(pod, seen, submission, rule)
        pod = _under_rule(pod, submission, rule)
        if rule and rule.queue.hands_off:
            if keys.GATE in seen.gates or pod.record:
                return pod._replace(obstacle=Code.HANDED_OFF.reason(queue=quote(pod.queue)))
            return pod._replace(scope=Scope.PASSTHROUGH)

        pod = self._with_settings(pod, submission, rule)
        if obstacle := refusal or seen.pod.obstacle or pod.obstacle:
            return pod._replace(obstacle=obstacle)
        # A pinned pod is starting already, and could wait only by being replaced.
        if not (pod.node_name or pod.pin) and submission.is_paused:
            return pod._replace(obstacle=Code.PAUSED.reason())
        is_plain = rule is None and pod.gang is None and pod.max_runtime is None
        if is_plain and seen.was_routed and not (pod.node_name and pod.record):
            return pod._replace(scope=Scope.PASSTHROUGH)
        if others := [gate for gate in seen.gates if gate != keys.GATE]:
            return pod._replace(obstacle=Code.GATED.reason(gates=", ".join(others)))
        return pod if pod.node_name else self.with_nodes_ruled_out(pod, seen)

    def with_nodes_ruled_out(self, pod: Pod, seen: ObservedPod) -> Pod:
        refused_by = self.refusals.get(pod.parent.uid, ()) if pod.parent else ()
        if not (seen.claims or refused_by):
            return pod
        volumes: dict[tuple[Term, ...], None] = {}
        for reach in map(self.volumes, seen.claims):
            if isinstance(reach, Reason):
                return pod._replace(obstacle=reach)
            volumes[reach] = None
        needs = pod.shape.needs._replace(
            volumes=tuple(filter(None, volumes)), refused_by=frozenset(refused_by)
        )
        return pod._replace(shape=pod.shape._replace(needs=needs))

    def submission(self, seen: ObservedPod) -> Submission:
        """Returns the pod as rules see it. Its owner's settings count if they did at creation."""
        if not seen.submission.owners:
            return seen.submission
        noted = seen.submission.annotations.get(keys.INHERITS)
        inherits = "true" in (self.mode(seen.pod.namespace), noted)
        return seen.submission._replace(in_managed_namespace=inherits)

    def _reprioritised(
        self, pod: Pod, seen: ObservedPod, submission: Submission, rule: Rule | None
    ) -> Pod:
        """Gives the pod the priority that it would get now, as `spec.priority` cannot change."""
        own = seen.asked_class
        try:
            given = priority.clamped(self.policy, submission, rule, own)
        except Refusal:
            return pod
        return pod._replace(priority=given.value if given else own.value if own else 0)

    def _with_settings(self, pod: Pod, submission: Submission, rule: Rule | None) -> Pod:
        as_kueue = rule is not None and rule.resumes_suspended
        default = self.policy.gang_defaults(pod.profile).topology
        group = compat.pod_group(submission)
        _, owner_spec = self.pod_groups.get(group, ("", None)) if group else ("", None)
        if (child := owner_gangs.child_of(submission)) in self.pod_groups and child:
            submission = submission._replace(child=self.pod_groups[child][1])
        gang = max_runtime = None
        try:
            gang = gangs.gang_of(submission, default, owner_spec, as_kueue=as_kueue)
            max_runtime = settings.max_runtime(submission)
            obstacle = Code.NO_POD_GROUP.reason(why=gang.awaits) if gang and gang.awaits else None
        except Refusal as refusal:
            obstacle = Code.INVALID.reason(why=refusal)
        # A gang that runs stays one, of the size that it had, whatever becomes of what defined it.
        if obstacle and pod.node_name and pod.record and pod.record.size > 1:
            before, spec = self.known(pod.uid), GangSpec(pod.record.size)
            gang = gang or (before and before.gang) or Gang(pod.record.run, spec)
            gang = gang._replace(spec=spec)
        template = gang and gang.spec.submitter
        submitter = convert.template_shape(template) if template else None
        if not (gang or max_runtime or obstacle):
            return pod
        later = tuple(
            Later(role, size, shape)
            for role, size, spec in (gang.spec.later if gang else ())
            if (shape := convert.template_shape(spec))
        )
        gang = gang and _shared(gang)
        return pod._replace(
            gang=gang, max_runtime=max_runtime, obstacle=obstacle, submitter=submitter, later=later
        )

    def _is_in_scope(self, seen: ObservedPod, mode: str | None) -> bool:
        if seen.is_exempt:
            return False
        if seen.was_routed:
            return True
        if mode == "observe":
            return False
        policy = self.policy
        if seen.pod.node_name:
            return mode == "true" or routing.opts_in(policy, seen.submission)
        # An older pod that another scheduler is placing is charged once it runs.
        return bool(policy.rules) and routing.names_a_profile(policy, seen.submission)


def later_templates(namespace: str, owners: tuple[Owner, ...]) -> list[dra.TemplateRef]:
    """Returns the claim templates of the pods that these owners create once their gangs run."""
    return [
        ref
        for owner in owners
        for gang in (owner.owner_spec.gangs.values() if owner.owner_spec else ())
        for later in gang.later
        for ref in dra.templates_of(namespace, later.spec)
    ]


@lru_cache(maxsize=1024)
def _shared(gang: Gang) -> Gang:
    """Returns one object for all the members that declare the same gang, to save memory."""
    return gang


def _outside_if_placed_alone(pod: Pod) -> Pod:
    """Leaves out of its gang's topology a leader that was bound with no regard for it.

    Its workers may be in another domain, and their replacements belong with them.
    """
    gang = pod.gang
    if not (gang and gang.spec.later_together and gang.topology.domain_keys) or gang.role:
        return pod
    is_accelerated = any(each.shape.accelerators for each in pod.later)
    is_inside = gang.all_in_topology or pod.shape.accelerators or not is_accelerated
    if is_inside and not (pod.record and pod.record.domain):
        return pod._replace(gang=gang._replace(abstains=True))
    return pod


def _with_owners(pod: Pod, submission: Submission) -> Pod:
    if submission.parent is None:
        return pod
    owner = submission.suspendable
    suspension = owner and Suspension.decode(owner.annotations.get(keys.SUSPENDED, ""))
    if suspension and suspension.since is not None:
        # Ages are whole seconds, and it was ahead of the rest of its second.
        pod = pod._replace(created=min(pod.created, suspension.since - 0.001))
    return pod._replace(
        workload_type=submission.workload_type,
        parent=submission.parent,
        suspendable=owner.ref if owner else None,
    )


def _under_rule(pod: Pod, submission: Submission, rule: Rule | None) -> Pod:
    if rule is None:
        return pod
    # Its priority was checked under the rule that it matched then, which may have been laxer.
    most = rule.priority.max if rule.priority else None
    capped = pod.priority if most is None else min(pod.priority, most)
    user = users.of_pod(submission, rule.user_label) if rule.user_label else pod.user
    return pod._replace(queue=rule.queue.name, priority=capped, user=user)
