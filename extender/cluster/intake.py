"""Tells the planner of each pod, with its role, queue and gang under the current configuration."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from extender.cluster import reading, suspensions
from extender.cluster.client import ApiError, Client, pauses
from extender.cluster.namespaces import Namespaces
from extender.cluster.owners import Owners
from extender.cluster.pacing import Clock, Tasks
from extender.planner.facts import Pod, Role
from extender.planner.planner import Planner
from profiles import keys, routing
from profiles.keys import Json
from profiles.policy import Policy, Rule
from profiles.refusal import Refusal, quote
from profiles.workloads import gangs, markers, settings
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.outline import Crew, Outline
from profiles.workloads.markers import GroupRef
from profiles.workloads.submission import Owner, Submission


@dataclass(slots=True)
class _Seen:
    pod: Pod
    submission: Submission
    gates: tuple[str, ...]
    is_node_agent: bool
    matched: tuple[Policy, Rule | None] | None = None
    """Kept until the configuration changes, so that relabelling a pod does not move it."""

    @classmethod
    def read(cls, raw: Json) -> "_Seen":
        pod = reading.pod(raw)
        submission = Submission.read(pod.namespace, raw)
        return cls(pod, submission, reading.gates(raw), reading.is_node_agent(raw))

    @property
    def sources(self) -> list[str | GroupRef]:
        """The other objects that say what it is: its owners by UID, and its PodGroup."""
        group = markers.pod_group(self.submission)
        return [*(owner.ref.uid for owner in self.submission.owners), *([group] if group else ())]

    @property
    def was_routed(self) -> bool:
        """The webhook has taken it, so it stays Berth's whatever becomes of its namespace."""
        return keys.GATE in self.gates or keys.ASKED_PROFILE in self.submission.annotations


class Intake:
    def __init__(
        self,
        client: Client,
        planner: Planner,
        tasks: Tasks,
        clock: Clock,
        on_change: Callable[[str], None],
    ) -> None:
        """`on_change` is called with a pod's UID after the planner has been told of it."""
        self._planner, self._tasks, self._clock, self._on_change = planner, tasks, clock, on_change
        self.namespaces = Namespaces(client, self.reconsider)
        self.owners = Owners(client)
        self._seen: dict[str, _Seen] = {}
        self._dependents: dict[str | GroupRef, set[str]] = {}
        self._pod_groups: dict[GroupRef, tuple[str, Outline]] = {}
        """With the UID of each."""
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._profiles: Counter[str] = Counter()
        self.profiles_changed = asyncio.Event()

    @property
    def profiles_in_use(self) -> set[str]:
        """Those that routed pods without a node name."""
        return set(self._profiles)

    def put(self, raw: Json) -> None:
        uid = raw["metadata"]["uid"]
        if raw.get("status", {}).get("phase") == "Failed":
            self.drop(uid)
            return
        seen, before = _Seen.read(raw), self._seen.get(uid)
        if before and before.submission.parent == seen.submission.parent:
            seen.submission = replace(seen.submission, owners=before.submission.owners)
            seen.matched = before.matched
        self._count_profile(seen, 1)
        self._count_profile(before, -1)
        self._seen[uid] = seen
        self._relink(uid, before.sources if before else [], seen.sources)
        self._tell(seen)

    def drop(self, uid: str) -> None:
        if seen := self._seen.pop(uid, None):
            self._count_profile(seen, -1)
            self._relink(uid, seen.sources, [])
        self._planner.drop_pod(uid, self._clock())
        self._on_change(uid)

    def put_owner(self, namespace: str, owner: Owner) -> None:
        uid = owner.ref.uid
        _, before = self.owners.watched.get(uid, ("", None))
        self.owners.watched[uid] = namespace, owner
        if before == owner:
            return
        # A Job's outline changes with each pod that succeeds, and that is no news to lone pods.
        only_counts = before is not None and _without_counts(before) == _without_counts(owner)
        for seen in map(self._seen.__getitem__, self._dependents.get(uid, ())):
            member = self._planner.books.members.get(seen.pod.uid)
            if not only_counts or (member and (member.pod.gang or member.pod.obstacle)):
                self._refresh_owners(seen, seen.submission.owners)
                self._tell(seen)

    def put_pod_group(self, ref: GroupRef, uid: str, outline: Outline | None) -> None:
        """With no outline, the group of that UID is gone."""
        before = self._pod_groups.get(ref)
        if outline:
            self._pod_groups[ref] = uid, outline
        elif before and before[0] == uid:
            del self._pod_groups[ref]
        if before != self._pod_groups.get(ref):
            for pod in self._dependents.get(ref, ()):
                self._tell(self._seen[pod])

    def reconsider(self, namespace: str | None = None) -> None:
        for seen in self._seen.values():
            if namespace in (None, seen.pod.namespace):
                self._tell(seen)

    def preview(self, raw: Json) -> Pod:
        """A pod that kube-scheduler asks about before the watch has brought it."""
        return self._classify(_Seen.read(raw))

    def is_exempt(self, raw: Json) -> bool:
        return self._is_exempt(_Seen.read(raw))

    async def settled(self) -> None:
        """Returns once the owners of every pod so far are known."""
        while self._lookups:
            await asyncio.wait(self._lookups.values())

    def _tell(self, seen: _Seen) -> None:
        pod = self._classify(seen)
        if pod.role is not Role.UNMANAGED and _lacks_owners(seen) and pod.uid not in self._lookups:
            self._lookups[pod.uid] = self._tasks.start(self._look_up(pod.uid))
        self._planner.put_pod(pod, self._clock())
        self._on_change(pod.uid)

    def _classify(self, seen: _Seen) -> Pod:
        policy, pod = self._planner.books.policy, seen.pod
        mode = self.namespaces.mode(pod.namespace)
        if not self._is_in_scope(seen, mode):
            return pod._replace(record=None)
        pod = pod._replace(role=Role.MANAGED)
        if _lacks_owners(seen):
            return pod._replace(obstacle="its owner is being looked up")

        # The owner's settings count if they did when the webhook saw the pod.
        inherits = mode == "true" or seen.submission.annotations.get(keys.INHERITS) == "true"
        submission = replace(seen.submission, in_managed_namespace=inherits)
        pod = _with_owners(pod, submission)
        try:
            if seen.matched is None or seen.matched[0] is not policy:
                seen.matched = policy, routing.rule_for(policy, submission)
            refusal = None
        except Refusal as error:
            refusal = str(error)
        rule = seen.matched[1] if seen.matched and not refusal else None
        pod = _under_rule(pod, rule)
        if rule and rule.queue.hands_off:
            if keys.GATE in seen.gates or pod.record:
                why = "now hands its pods to Kueue or KAI, which takes only new ones"
                return pod._replace(obstacle=f"queue {quote(pod.queue)} {why}. Create it again.")
            return pod._replace(role=Role.PASSTHROUGH)

        pod = self._with_settings(pod, submission)
        if obstacle := refusal or pod.obstacle:
            return pod._replace(obstacle=obstacle)
        is_plain = rule is None and pod.gang is None and pod.max_runtime is None
        if is_plain and seen.was_routed and not (pod.node and pod.record):
            return pod._replace(role=Role.PASSTHROUGH)
        if others := [gate for gate in seen.gates if gate != keys.GATE]:
            return pod._replace(obstacle=f"waits for the scheduling gate {', '.join(others)} to go")
        return pod

    def _with_settings(self, pod: Pod, submission: Submission) -> Pod:
        default = self._planner.books.policy.gang_defaults(pod.profile).topology
        group = markers.pod_group(submission)
        _, outline = self._pod_groups.get(group, ("", None)) if group else ("", None)
        gang = max_runtime = None
        try:
            gang = gangs.gang_of(submission, default, outline)
            max_runtime, obstacle = settings.max_runtime(submission), gang and gang.awaits
        except Refusal as refusal:
            obstacle = str(refusal)
        # A gang that runs stays one, of the size that it had, whatever becomes of what defined it.
        if obstacle and pod.node and pod.record and pod.record.size > 1:
            member, crew = self._planner.books.members.get(pod.uid), Crew(pod.record.size)
            gang = gang or (member and member.pod.gang) or Gang(pod.record.run, crew)
            gang = gang._replace(crew=crew)
        spec = gang and gang.crew.submitter
        submitter = reading.template_shape(spec) if spec else None
        return pod._replace(
            gang=gang, max_runtime=max_runtime, obstacle=obstacle, submitter=submitter
        )

    def _is_in_scope(self, seen: _Seen, mode: str | None) -> bool:
        if self._is_exempt(seen):
            return False
        if seen.was_routed:
            return True
        if mode == "observe":
            return False
        policy = self._planner.books.policy
        if seen.pod.node:
            return mode == "true" or routing.opts_in(policy, seen.submission)
        # An older pod that another scheduler is placing is charged once it runs.
        return bool(policy.rules) and routing.names_a_profile(policy, seen.submission)

    def _is_exempt(self, seen: _Seen) -> bool:
        if seen.pod.namespace in keys.EXEMPT_NAMESPACES:
            return True
        return seen.is_node_agent and not seen.was_routed

    async def _look_up(self, uid: str) -> None:
        delays = pauses()
        try:
            while (seen := self._seen.get(uid)) and _lacks_owners(seen):
                parent = seen.submission.parent
                try:
                    owners = await self.owners.chain(seen.pod.namespace, parent)
                except ApiError:
                    await asyncio.sleep(next(delays))
                    continue
                if (seen := self._seen.get(uid)) and seen.submission.parent == parent:
                    before = seen.sources
                    self._refresh_owners(seen, owners)
                    self._relink(uid, before, seen.sources)
                    self._tell(seen)
        finally:
            del self._lookups[uid]

    def _refresh_owners(self, seen: _Seen, owners: tuple[Owner, ...]) -> None:
        latest = (self.owners.latest(seen.pod.namespace, each.ref) or each for each in owners)
        seen.submission = replace(seen.submission, owners=tuple(latest))

    def _relink(self, uid: str, old: list[str | GroupRef], new: list[str | GroupRef]) -> None:
        if old == new:
            return
        for source in set(old):
            self._dependents[source].discard(uid)
            if not self._dependents[source]:
                del self._dependents[source]
        for source in new:
            self._dependents.setdefault(source, set()).add(uid)

    def _count_profile(self, seen: _Seen | None, step: int) -> None:
        if seen and seen.was_routed and not seen.pod.node:
            profile = seen.pod.profile
            self._profiles[profile] += step
            if self._profiles[profile] == (step > 0):
                self.profiles_changed.set()
            if not self._profiles[profile]:
                del self._profiles[profile]


def _lacks_owners(seen: _Seen) -> bool:
    return seen.submission.parent is not None and not seen.submission.owners


def _without_counts(owner: Owner) -> Owner:
    return replace(owner, outline=owner.outline and owner.outline._replace(crews={}))


def _with_owners(pod: Pod, submission: Submission) -> Pod:
    owner = submission.suspendable
    suspension = owner and suspensions.decode(owner.annotations.get(keys.SUSPENDED, ""))
    if suspension and suspension.since is not None:
        # Ages are whole seconds, and it was ahead of the rest of its second.
        pod = pod._replace(created=min(pod.created, suspension.since - 0.001))
    return pod._replace(
        workload_type=submission.workload_type,
        parent=submission.parent,
        suspendable=owner.ref if owner else None,
    )


def _under_rule(pod: Pod, rule: Rule | None) -> Pod:
    if rule is None:
        return pod
    # Its priority was checked under the rule that it matched then, which may have been laxer.
    most = rule.priority.max if rule.priority else None
    priority = pod.priority if most is None else min(pod.priority, most)
    return pod._replace(queue=rule.queue.name, priority=priority)
