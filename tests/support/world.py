"""The planner alone, in virtual time, with the invariants checked after every move.

The world keeps its own list of nodes and pods, and judges the planner's answers by adding those
up from nothing each time.
"""

import itertools
import math
import operator
from collections import Counter, defaultdict
from functools import partial

from berth.sandbox.nodes import GPU, RACK
from extender.informers import convert
from extender.planner.cache.calendar import MARGIN
from extender.planner.cache.precedence import closed_to
from extender.planner.fit import limits
from extender.planner.fit.assigner import Assigner
from extender.planner.fit.view import ClusterView
from extender.planner.lifecycle import phase
from extender.planner.model.actions import (
    Admitted,
    Cause,
    Commit,
    Evict,
    Notice,
    Release,
    SyncPod,
    Withhold,
)
from extender.planner.model.objects import DisruptionBudget, Scope, WorkloadKey
from extender.planner.model.ordering import Tier
from extender.planner.model.past_use import PastUse
from extender.planner.model.phases import PodPhase
from extender.planner.model.reasons import UNPLANNED
from extender.planner.planner import Planner
from extender.planner.slicing import at_once
from extender.planner.views import explain
from extender.planner.views.status import status
from profiles import keys, selectors
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.resources import GPU_PARTS
from profiles.topology import Strategy, Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import GangSpec
from profiles.workloads.submission import OwnerRef
from tests.support import audit, build
from tests.support.writes import Writes

_FACTS = ("scope", "gang", "parent", "suspendable", "submitter", "workload_type", "active_deadline")
_FACTS += ("takes_pin", "record", "starting", "start_error", "user", "later")
_CLEARED = Cause.DRAINED, Cause.RESERVED


def owner(kind, name="owner"):
    """The facts of a pod whose owner can be suspended."""
    ref = OwnerRef("batch/v1", kind, name, f"uid-of-{name}")
    return {"parent": ref, "suspendable": ref}


def pinnable(name="owner"):
    """The facts of a Job's gated pod."""
    return owner("Job", name) | {"takes_pin": True}


def _is_preemption(action):
    return (
        isinstance(action, Evict)
        and action.policy
        and action.cause is Cause.PREEMPTED
        and not action.pods[0].ending
    )


def _in_gpus(charges):
    """The planner counts a GPU in parts, and the audit counts whole ones."""
    return {key: n / GPU_PARTS if key.resource == "gpu" else n for key, n in charges}


def _time_needed(pod):
    return min(pod.max_runtime or math.inf, pod.active_deadline or math.inf) + pod.grace


def _are_kin(a, b):
    return WorkloadKey.of(a) == WorkloadKey.of(b) or a.suspendable == (b.suspendable or 0)


class World:
    def __init__(self, config=None):
        self.now = 1000.0
        self.config = config or build.one_queue()
        self._quotas = audit.Quotas(self.config)
        self.planner = Planner(Policy(SchedulerConfig.from_dict(self.config)))
        self.nodes, self.pods = {}, {}
        self.commits, self.evicted = [], []
        self.removals, self.notices, self.budgets = [], [], {}
        self.listen = lambda action: None
        self.writes = Writes()
        self.most_bound = Counter()
        """By workload, the most GPUs that it has run on at once."""
        self._uids, self._claimants = itertools.count(), set()

    @property
    def state(self):
        return self.planner.state

    @property
    def ledger(self):
        return _in_gpus(self.state.ledger.usage.items())

    # Moves.

    def node(self, name, *, gpus=8, cpu=64, pods=110, rack=None, labels=None, **spec):
        labels = {build.HOSTNAME: name, **({RACK: rack} if rack else {}), **(labels or {})}
        allocatable = {GPU: str(gpus), "cpu": str(cpu), "pods": str(pods)}
        raw = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.nodes[name] = convert.node(raw | {"status": {"allocatable": allocatable}})
        self.planner.put_node(self.nodes[name], self.now)

    def rack(self, name, nodes, **more):
        for number in range(1, nodes + 1):
            self.node(f"{name}-{number}", rack=name, **more)

    def remove_node(self, name):
        del self.nodes[name]
        self.planner.drop_node(name, self.now)

    def pod(self, name, *, queue="main", priority=0, on=None, limit=None, grace=0, **more):
        facts = {
            "queue": queue,
            "priority": priority,
            "spec_priority": priority,
            "node_name": on,
            "max_runtime": limit,
        }
        facts |= {"scope": Scope.MANAGED, "created": self.now, "profile": "berth", "grace": grace}
        facts |= {key: more.pop(key) for key in list(more) if key in _FACTS}
        raw = build.pod(name, **more)
        raw["metadata"] |= {"uid": f"uid-{next(self._uids)}", "namespace": "ns"}
        self._put(convert.pod(raw)._replace(**facts))

    def several(self, name, count, **more):
        for number in range(count):
            self.pod(f"{name}-{number}", **more)

    def gang(self, name, size, *, count=None, strategy="PACK", within=(), shapes=None, **more):
        """`within` is the labels to pack strictly on, or a map of label to strategy."""
        labels = within if isinstance(within, dict) else dict.fromkeys(within, "STRICT_PACK")
        inner, spec = more.pop("groups", None), GangSpec(size, **more.pop("spec", {}))
        topology = Topology.read({keys.NODE_ID: strategy} | labels)
        gang = Gang(name, spec, topology, None if inner is None else Topology.read(inner))
        for shape in shapes or [{}] * (count or size):
            own = {key: value for key, value in shape.items() if key in Gang._fields}
            rest = {key: value for key, value in shape.items() if key not in own}
            self.pod(f"{name}-{next(self._uids)}", gang=gang._replace(**own), **rest, **more)

    def replace(self, pod):
        """As a controller does for a pod that has gone."""
        uid = f"uid-{next(self._uids)}"
        fresh = {"node_name": None, "ending": False, "record": None, "claim": None, "gone_by": None}
        fresh |= {"pin": None, "takes_pin": pod.takes_pin or bool(pod.pin)}
        name = f"{pod.name.rpartition('-')[0] or pod.name}-{uid[4:]}"
        self._put(pod._replace(uid=uid, name=name, created=self.now, bound_at=None, **fresh))

    def budget(self, allowed, **labels):
        uid = str(labels)
        self.budgets[uid] = DisruptionBudget(
            uid, "ns", selectors.from_labels(labels), allowed, "guard"
        )
        self.planner.put_pdb(self.budgets[uid])

    def terminate(self, name):
        for pod in (pod for pod in self.named(name) if not pod.ending):
            self._put(pod._replace(ending=True, gone_by=self.now + pod.grace))

    def reap(self, which=lambda pod: True):
        """The pods that are ending go. Returns them."""
        gone = [pod for pod in self.pods.values() if pod.ending and which(pod)]
        for pod in gone:
            del self.pods[pod.uid]
            self.planner.drop_pod(pod.uid, self.now)
        return gone

    def settle(self):
        """Until nothing starts and nothing is evicted, with nobody replacing the victims."""
        self.run()
        while self.reap():
            self.run()

    def change(self, name, **facts):
        for pod in self.named(name):
            self._put(pod._replace(**facts))

    def delete(self, name):
        for pod in self.named(name):
            del self.pods[pod.uid]
            self.planner.drop_pod(pod.uid, self.now)

    def configure(self, config):
        self.config, self._quotas = config, audit.Quotas(config)
        past = self.planner.policy.cohort_of
        self.planner.set_policy(
            Policy(SchedulerConfig.from_dict(config), past_cohorts=past), self.now
        )

    def restart(self):
        """As after a kill, with the pods listed before the nodes and in another order."""
        past = PastUse(self.now, list(self.planner.past_use(self.now)))
        booked = self.planner.booked_nodes()
        self.planner, self.commits = Planner(self.state.policy), []
        for pod in reversed(self.pods.values()):
            self.planner.put_pod(pod, self.now)
        for node in self.nodes.values():
            self.planner.put_node(node, self.now)
        for budget in self.budgets.values():
            self.planner.put_pdb(budget)
        at_once(self.planner.restore_use(past, self.now))
        self.planner.restore_bookings(booked)
        self.planner.resume(self.now)
        self._act()
        self._resync()

    def plan(self):
        """Lets the planner do all that it can, and checks each admission as it is made."""
        self._act()
        for _ in range(100_000):
            if not self.planner.step(self.now):
                break
            self._act()
        else:
            raise AssertionError("the planner never came to rest")
        self.check()
        self._check_controls()

    def write(self, uid):
        """Sends the release, or the withdrawal, to the pod."""
        wanted, pod = self.planner.desired(uid), self.pods.get(uid)
        if isinstance(wanted, Release):
            pin = {"takes_pin": False, "pin": wanted.pin} if pod.takes_pin else {}
            self._patch("release", pod, pod._replace(record=wanted.admission, claim=None, **pin))
        elif wanted and pod.scope is Scope.MANAGED and not wanted.keeps_record:
            self._patch("release", pod, pod._replace(record=None))

    def offer(self, uid, nodes=None, choose=None):
        """One attempt of kube-scheduler's, on these nodes. Returns the node that it chose."""
        pod = self.planner.pod(uid)
        nodes = list(self.nodes) if nodes is None else nodes
        passed = self.planner.filter(pod, nodes, None, self.now).passed
        if not passed or not self.state.pods[uid].assumed:
            return None
        scores = dict(zip(passed, self.planner.score(pod, passed), strict=True))
        node = choose(passed) if choose else max(passed, key=scores.get)
        state, refusal = self.state, self.planner.reserve(pod, node, self.now)
        # Only an error, which replaces the state, may refuse a node that filter passed.
        assert refusal is None or self.state is not state
        return node

    def binding(self):
        """The pods of committed attempts that are not bound yet, by UID, each with its commit."""
        pairs = ((pod.uid, commit) for commit in self.commits for pod in commit.pods)
        return {uid: commit for uid, commit in pairs if self.planner.binding(uid, commit)}

    def bind(self, uid):
        """Sends the pod's Binding as the barrier does: once its whole commit has records."""
        commit = self.binding().get(uid)
        if commit is None or not self.planner.binding(uid, commit).fits:
            return
        for peer in commit.pods:
            if binding := self.planner.binding(peer.uid, commit):
                self.write(peer.uid)
                if self.pods[peer.uid].record != binding.admission:
                    return
        if (binding := self.planner.binding(uid, commit)) is None:
            return
        node, admission, _ = binding
        assert self.pods[uid].pin in (None, node)

        # Anything may happen on the node while a Binding is on its way.
        is_sure = "binding" not in self.writes.fates

        def land():
            pod = self.pods.get(uid)
            if pod and not (pod.node_name or pod.ending):
                self._put(
                    pod._replace(node_name=node, record=admission, bound_at=self.now, claim=None)
                )
                key = WorkloadKey.of(pod)
                mates = (p for p in self.pods.values() if p.node_name and WorkloadKey.of(p) == key)
                self.most_bound[key] = max(self.most_bound[key], sum(map(self.gpus, mates)))
                taken = self._taken(with_assumed=False)
                assert not is_sure or not self._overfull(node, pod, taken), (
                    f"{pod.name} overfilled it"
                )

        self.writes.send("binding", uid, land)

    def wait(self, seconds):
        self.now += seconds
        for commit in self.commits:
            if self.now >= commit.deadline:
                self.planner.commit_failed(commit, "the Binding failed", self.now)
        self._act()
        self._resync()
        self.plan()

    def run(self):
        """With a kube-scheduler that agrees with the planner, until nothing more starts."""
        self.plan()
        while starting := [uid for uid, member in self.state.pods.items() if member.assumed]:
            for uid in starting:
                if (member := self.state.pods[uid]).phase is PodPhase.ADMITTED:
                    self.offer(uid, [member.node.name])
            self.plan()
            for uid in self.binding():
                self.bind(uid)
            self.wait(60 if self.binding() else 0)
            if self.writes.fates or self.writes.in_flight:
                return

    # What came of it.

    def named(self, name):
        return [pod for pod in self.pods.values() if f"{pod.name}-".startswith(f"{name}-")]

    def members(self, name):
        return [self.state.pods[pod.uid] for pod in self.named(name)]

    def where(self, name):
        """Its pods by node, bound or assumed."""
        return Counter(member.node.name for member in self.members(name) if member.node)

    def racks(self, name):
        return {self.nodes[node].labels.get(RACK) for node in self.where(name)}

    def flavors(self, name):
        return Counter(f for m in self.members(name) for f in m.admission.flavor_names)

    def runs(self, name):
        return sum(bool(pod.node_name) and not pod.ending for pod in self.named(name))

    def status(self, name=None):
        whole = status(self.state, self.now)
        [found] = [w for w in whole["workloads"] if w["name"] == name] if name else [whole]
        return found

    def explain(self, name):
        return at_once(explain.of(self.state, self.members(name)[0].workload, self.now))

    def reason(self, name):
        return self.status(name)["reason"]

    def usage(self):
        """What is charged, once the planner has looked at every workload and admitted none."""
        self.state.ring_alarms(self.now)
        while self.planner.is_busy:
            self.planner.step(self.now)
            self._act()
        return self.ledger

    def victims(self):
        """By the names that they were submitted under."""
        return Counter(name.partition("-")[0] for name in self.evicted)

    def check(self):
        members, taken = self.state.pods, self._taken(with_assumed=True)
        assert self.ledger == self._usage()
        for pod in self._live():
            member = members[pod.uid]
            if pod.scope is Scope.MANAGED and not pod.node_name and not member.assumed:
                assert phase.reason_of(self.state, member) != UNPLANNED
            if pod.pin and not pod.node_name and member.assumed:
                assert member.node.name == pod.pin
            elif pod.pin and member.waits and not member.workload.faults:
                assert member.workload.keeps_records, f"{pod.name} is stranded by its pin"
            if member.assumed and not member.assumed.attempt.committing:
                assert not self._overfull(member.node.name, pod, taken)
        for name, node in self.state.nodes.by_name.items():
            has, used = self.nodes[name].allocatable if name in self.nodes else {}, taken[name]
            assert all(
                node.free.amounts.get(r, 0) == has.get(r, 0) - used[r] for r in {*has, *used}
            )

    def check_what_is_held(self):
        """Invariant 9, once the planner is at rest."""
        quotas, on_nodes = self._quotas, defaultdict(Counter)
        for each in self.state.reservations.all:
            own = [pod for pod in self.pods.values() if WorkloadKey.of(pod) == each.owner.workload]
            assert own, f"{each.owner} is gone, and still has a reservation"
            alone = Counter(_in_gpus(each.plan.charges))
            assert all(quotas.allows(alone, key) for key in alone), (
                f"{each.owner} could never have that"
            )
            if each.owner.order.tier is Tier.REPAIR:
                running = sum(self.gpus(pod) for pod in own if pod.node_name and not pod.ending)
                gpus = sum(amount for key, amount in alone.items() if key.resource == "gpu")
                owed = max(self.most_bound[each.owner.workload], self._declared(own))
                assert gpus <= owed - running, "more than it lost or declared"
            else:
                assert each.ends_at < math.inf
            for node, shapes in each.shapes.items():
                on_nodes[node.name][each.plan.borrows] += sum(
                    dict(s.requests).get(GPU, 0) for s in shapes
                )
        for name, held in on_nodes.items():
            has = self.nodes[name].allocatable[GPU] if name in self.nodes else 0
            assert max(held.values()) <= has, f"the GPUs of {name} are held twice"

    def gpus(self, pod):
        return dict(pod.shape.requests).get(GPU, 0)

    def _declared(self, pods):
        """The GPUs of a gang that makes some of its pods later."""
        [pod, *_] = pods
        later = sum(each.size * dict(each.shape.requests).get(GPU, 0) for each in pod.later)
        least = dict(pod.gang.spec.min_resources).get(GPU, 0) if pod.gang else 0
        return max(later and later + self.gpus(pod), least)

    def gpus_of(self, queue, user=None):
        """The GPUs that are admitted or bound in a queue, for one user or for all."""
        charged = (pod for pod in self._live() if self.state.pods[pod.uid].charges)
        return sum(self.gpus(p) for p in charged if p.queue == queue and user in (None, p.user))

    def check_that_nothing_more_fits(self):
        """By the planner's own search, and for plain entries by brute force as well."""
        state, quotas = self.state, self._quotas
        for entry in (
            each
            for each in state.queue
            if each.can_start and not limits.exceeded(state, each, self.now)
        ):
            closed = closed_to(state, entry, self.now)
            others = ClusterView(state, partial(operator.is_not, entry.reservation), closed=closed)
            assert Assigner(entry, others).run() is None
            pods, taken, usage = (
                [m.pod for m in entry.members],
                self._taken(with_assumed=True),
                self._usage(),
            )
            for other in state.reservations.all.keys() - [entry.reservation]:
                usage += _in_gpus(other.plan.charges)
                for node, shapes in other.shapes.items():
                    for shape in shapes:
                        taken[node.name].update(dict(shape.requests))
            if self._is_plain(pods, entry.workload):
                assert not audit.fits(pods, self._open_to(pods, MARGIN), taken, usage, quotas)

    def _calendar(self):
        return audit.Calendar(self.config, self.nodes, self.planner.booked_nodes())

    def _open_to(self, pods, margin=0, wait=0):
        """The nodes that reservations let these pods start on, from now until after the wait."""
        seconds, calendar = max(map(_time_needed, pods)) + margin, self._calendar()
        moments = (
            range(int(self.now), int(self.now) + wait + 1) if "reservations" in self.config else ()
        )
        closed = set().union(*(calendar.closed(pods[0].queue, at, seconds) for at in moments))
        return {name: node for name, node in self.nodes.items() if name not in closed}

    def _state_of(self, queue):
        return self._quotas.queues.get(queue, {}).get("state", "open")

    def _must_go(self, pod):
        """Why a running pod may not stay, by its queue's state and the reservations."""
        if not (pod.node_name and pod.record) or pod.ending or pod.succeeded:
            return None
        queue = self._as_charged(pod, pod.record).queue
        if self._state_of(queue) == "draining":
            return Cause.DRAINED
        is_closed = "reservations" in self.config and (
            pod.node_name in self._calendar().closed(queue, self.now)
        )
        return Cause.RESERVED if is_closed else None

    def _check_controls(self):
        """Once the planner is at rest, all that must go is going, and paused work holds nothing."""
        if "reservations" in self.config:
            self._calendar().check_choice(self.now)
        for pod in self._live():
            member = self.state.pods[pod.uid]
            if self._must_go(pod) and not member.eviction:
                assert any(_are_kin(pod, self.pods[uid]) for uid in self.binding()), (
                    f"{pod.name} stays"
                )
        for each in self.state.reservations.all:
            members = [assigned.member for assigned in each.plan.assignments]
            assert not any(member.pod.is_paused for member in members), "paused work holds room"
            is_new = each.owner.order.tier is not Tier.REPAIR
            if is_new and not members[0].workload.partial_bind:
                assert self._state_of(each.owner.queue) == "open", "a paused queue holds room"

    def _check_clearing(self, actions):
        """Each pod that is cleared away must go, or is no use without one that must."""
        going = [pod for each in actions for pod in each.pods if pod.scope is Scope.MANAGED]
        causes = [pod for pod in going if self._must_go(pod)]
        for pod in going:
            assert any(_are_kin(pod, other) for other in causes), f"{pod.name} could have stayed"

    def _check_turn(self, pods):
        """What an admission must respect besides quota: pauses, taints, reservations and order."""
        members = [self.state.pods[pod.uid] for pod in pods]
        queue, workload, is_open = pods[0].queue, members[0].workload, self._open_to(pods)
        peers = [member.pod for member in workload.placed() if member not in members]
        for member in members:
            assert member.node.name in is_open, f"{member.pod.name} was admitted to a closed node"
            for flavor in map(self._quotas.flavors.get, member.admission.flavor_names):
                is_newer = not all(audit.tolerates(peer, flavor) for peer in peers)
                assert is_newer or audit.tolerates(member.pod, flavor)
        assert not any(pod.is_paused for pod in pods)
        assert self._state_of(queue) != "draining"
        if workload.partial_bind or any(m.pod.node_name for m in workload.members.values()):
            return
        assert self._state_of(queue) == "open", "a paused queue admitted new work"
        assert not any(m.pod.is_paused and m.waits for m in workload.members.values())
        is_strict = self._quotas.queues.get(queue, {}).get("queueing_strategy") == "strict_fifo"
        # Work that others have made way for goes first, and so does what a restart takes up.
        if not is_strict or any(pod.uid in self._claimants or pod.record for pod in pods):
            return
        place = -max(pod.priority for pod in pods), min(pod.created for pod in pods)
        for other in (m for m in self.state.pods.values() if m.entry and m.pod.queue == queue):
            if other.entry.tier is not Tier.REPAIR and not self.state.queue.is_parked(other.entry):
                is_ahead = (-other.pod.priority, other.pod.created) < place
                assert not is_ahead, f"{pods[0].name} passed {other.pod.name}"

    def _is_plain(self, pods, workload):
        """Whether brute force knows all of its constraints, and is quick enough."""
        is_strict = pods[0].gang and pods[0].gang.topology.over_nodes.is_strict
        is_alike = len({pod.shape for pod in pods}) == 1
        return is_alike and not (is_strict or workload.placed()) and len(self.nodes) < 9

    def _act(self):
        actions = self.planner.take_actions()
        if preempted := [each for each in actions if _is_preemption(each)]:
            self._check_preemption(preempted)
        evictions = (each for each in actions if isinstance(each, Evict))
        self._check_clearing([e for e in evictions if e.cause in _CLEARED])
        for action in actions:
            self.listen(action)
            if isinstance(action, Admitted):
                self._check_admission(action)
            elif isinstance(action, Commit):
                self._check_commit(action)
                self.commits = [*{c.attempt: c for c in self.binding().values()}.values(), action]
            elif isinstance(action, SyncPod):
                self._sync(action.uid)
            elif isinstance(action, Notice):
                self.notices.append((action.pod.name, action.cause))
            elif isinstance(action, Evict):
                self.removals.append(action)
                for pod in action.pods:
                    self._sync(pod.uid)

    def _resync(self):
        """Tries the writes that have not landed again, from the planner's state alone."""
        for uid in list(self.pods) if self.writes.mishaps else ():
            self._sync(uid)

    def _sync(self, uid):
        def evict():
            if (pod := self.pods.get(uid)) and not (pod.ending or pod.succeeded):
                self.evicted.append(pod.name)
                self._put(
                    pod._replace(ending=True, grace=grace(pod), gone_by=self.now + grace(pod))
                )
            elif pod and pod.ending and grace(pod) < pod.grace:
                gone_by = pod.gone_by - pod.grace + grace(pod)
                self._put(pod._replace(grace=grace(pod), gone_by=gone_by))

        def grace(pod):
            return pod.grace if action.max_grace is None else min(pod.grace, action.max_grace)

        if action := self.planner.eviction_of(uid):
            if action.force or not self._is_guarded(uid):
                self.writes.send("eviction", uid, evict)
        elif uid in self.pods and isinstance(wanted := self.planner.desired(uid), Withhold):
            self._write_claim(self.pods[uid], wanted)

    def _is_guarded(self, uid):
        """Whether a PodDisruptionBudget makes the API server refuse the pod's eviction."""
        pod = self.pods[uid]
        budgets = (b for b in self.budgets.values() if selectors.matches(b.selector, pod.labels))
        is_guarded = bool(pod.node_name) and not pod.ending and any(not b.allowed for b in budgets)
        self.writes.mishaps |= {("eviction", "refuse")} if is_guarded else set()
        return is_guarded

    def _patch(self, kind, before, after):
        """Like Berth's patches, it lands only on the version of the pod that it was made for."""

        def land():
            if self.pods.get(before.uid) is before:
                self._put(after)

        def refused():
            what = "pin" if after.pin != before.pin else "release"
            self.planner.write_refused(before.uid, what, "no", self.now)

        if after != before:
            self.writes.send(kind, before.uid, land, refused)

    def _check_admission(self, admitted):
        quotas, usage = self._quotas, self._usage()
        for member in filter(None, (self.state.pods.get(pod.uid) for pod in admitted.pods)):
            for account in audit.charges(member.pod, member.assumed and member.admission):
                assert quotas.allows(usage, account), f"an admission exceeded {account}"
        members = [self.state.pods.get(pod.uid) for pod in admitted.pods]
        if all(member and member.assumed for member in members):
            self._check_turn(admitted.pods)
        for pod in admitted.pods:
            limit = quotas.queues.get(pod.queue, {}).get("user_limits", {}).get("gpu", math.inf)
            assert not self.gpus(pod) or self.gpus_of(pod.queue, pod.user) <= limit, "over a limit"

    def _write_claim(self, pod, wanted):
        (self._claimants.add if wanted.claim else self._claimants.discard)(pod.uid)
        needs = pod.shape.needs
        for flavor in wanted.scaling:
            added = selectors.from_labels(flavor.scale_selector)
            needs = needs._replace(selector=tuple(sorted({*needs.selector, *added})))
        self._patch(
            "claim", pod, pod._replace(claim=wanted.claim, shape=pod.shape._replace(needs=needs))
        )

    def _check_preemption(self, decisions):
        """Invariant 3, and the queues' policies."""
        quotas, preemptor = self._quotas, self.state.workloads[decisions[0].preemptor]
        assert all(decision.cause is Cause.PREEMPTED for decision in decisions)
        victims = [pod for decision in decisions for pod in decision.pods]
        # kube-scheduler's own choice of victims comes with no plan.
        if preemptor.faults or any(m.assumed and m.assumed.victims for m in preemptor.live()):
            return
        first = self.state.pods[victims[0].uid]
        [reservation] = [each for each in preemptor.reservations.values() if first in each.awaits]
        queue, priority = reservation.owner.queue, reservation.owner.order.priority

        claims = [
            other
            for other in self.state.reservations.all
            if other.is_exclusive and other is not reservation
        ]
        awaited = {member for other in claims for member in other.awaits}

        def without(gone):
            taken, usage = defaultdict(Counter), Counter()
            for pod in self._live():
                member = self.state.pods[pod.uid]
                ends = (pod.ending and pod.gone_by) or math.inf
                if member.eviction and not pod.ending and pod not in victims:
                    ends = member.eviction.at + pod.grace
                is_soon = self.now - 15 < ends < self.now + 300
                is_leaving = ends < math.inf and (
                    is_soon or member in awaited or member in reservation.awaits
                )
                if member.node and pod not in gone and not is_leaving:
                    taken[member.node.name].update(dict(pod.shape.requests))
                    is_overdue = pod.ending and self.now >= (pod.gone_by or math.inf) + 15
                    record = member.workload and not is_overdue and member.admission
                    usage += audit.charges(pod, record and self._as_charged(pod, record))
            for other in claims:
                usage += _in_gpus(other.plan.charges)
                for node, shapes in other.shapes.items():
                    for shape in shapes:
                        taken[node.name].update(dict(shape.requests))
            return taken, usage

        taken, usage = without(victims)
        usage += _in_gpus(reservation.plan.charges)
        assert len(reservation.plan.assignments) == len(reservation.id)
        assert all(quotas.allows(usage, account) for account, _ in reservation.plan.charges)
        for assigned in reservation.plan.assignments:
            taken[assigned.node.name].update(dict(assigned.member.pod.shape.requests))
        for assigned in reservation.plan.assignments:
            has = self.nodes[assigned.node.name].allocatable
            assert all(
                taken[assigned.node.name][r] <= has[r]
                for r, _ in assigned.member.pod.shape.requests
            )

        steps = quotas.owner(usage, [account for account, _ in reservation.plan.charges])
        _, before = without([])
        for victim in victims:
            assert victim.scope is Scope.MANAGED and victim.record, "a victim had no admission"
            charged_to = self._as_charged(victim, victim.record).queue
            own, theirs = quotas.path(queue), quotas.path(charged_to)
            reclaims = own[min(steps, len(own) - 1)] not in theirs
            is_fair = quotas.fair is not None and quotas.fair.get("preemption")
            name = "reclaim_within_cohort" if reclaims or is_fair else "borrow_within_cohort"
            if charged_to == queue:
                name = "within_resource_queue"
            else:
                kin = (
                    p for p in victims if p is victim or p.suspendable == (victim.suspendable or 0)
                )
                charged = [
                    a for pod in kin for a in audit.charges(pod, self._as_charged(pod, pod.record))
                ]
                side = [each for each in theirs if each not in own]
                assert any(all(quotas.borrows(before, n, a) for n in side) for a in charged), (
                    "it did not borrow"
                )
            policy = quotas.policy(queue, name)
            assert policy == "any" or (policy == "lower_priority" and victim.priority < priority)

        pods = [assigned.member.pod for assigned in reservation.plan.assignments]
        grace = max(min(pod.grace, 60) for pod in victims)
        nodes = {assigned.node.name for assigned in reservation.plan.assignments}
        assert nodes <= self._open_to(pods, wait=grace).keys(), "its nodes close before it starts"
        is_plain = self._is_plain(pods, preemptor)
        is_plain &= not any(pod.rules for pod in self.pods.values())
        if is_plain and len(self.state.reservations.all) == 1 and not preemptor.backoff:
            for workload in {self.state.pods[pod.uid].workload for pod in victims}:
                rest = [pod for pod in victims if pod.uid not in workload.members]
                reach = math.inf if all(pod.record.queue == queue for pod in rest) else steps
                if not any(pod.suspendable for pod in victims):
                    nodes = self._open_to(pods, MARGIN, wait=60)
                    spared = audit.fits(pods, nodes, *without(rest), quotas, reach=reach)
                    assert not spared, f"{workload.key} was evicted needlessly"

    def _check_commit(self, commit):
        if not all(self.planner.binding(pod.uid, commit) for pod in commit.pods):
            return
        attempt = self.state.pods[commit.pods[0].uid].assumed.attempt
        assert all(assumed.at_barrier for assumed in attempt.assumed.values())
        for member in (assumed.member for assumed in attempt.assumed.values()):
            assert member.node.name in self._open_to([member.pod]), "it is bound to a closed node"
        gang = next(iter(attempt.assumed.values())).member.pod.gang
        if gang is None:
            return
        kin = [pod for pod in self.pods.values() if pod.gang and pod.gang.name == gang.name]
        placed = [
            p
            for p in kin
            if p.uid in attempt.assumed or p.succeeded or (p.node_name and not p.ending)
        ]
        if gang.is_submitter:
            return
        finished = attempt.workload.finished
        least = min(gang.size, gang.size if gang.spec.remaining is None else gang.spec.remaining)
        assert len(placed) + finished >= least, "a gang was committed short of its size"
        live = [pod for pod in placed if not (pod.succeeded or self.planner.eviction_of(pod.uid))]
        uses_gpus = any(GPU in dict(pod.shape.requests) for pod in kin if not pod.succeeded)
        inside = [pod for pod in live if GPU in dict(pod.shape.requests) or not uses_gpus]
        inside = [pod for pod in inside if not (gang.spec.accelerated and not uses_gpus)]
        nodes = [self.state.pods[pod.uid].node.name for pod in inside]
        if gang.topology.over_nodes is Strategy.STRICT_SPREAD:
            assert len(set(nodes)) == len(nodes)
        for key in gang.topology.domain_keys:
            known = [n for n in nodes if n in self.nodes]
            values = {n if key == keys.NODE_ID else self.nodes[n].labels.get(key) for n in known}
            assert len(values) <= 1 and None not in values, f"a gang straddles {key}"

    def _put(self, pod):
        self.pods[pod.uid] = pod
        self.planner.put_pod(pod, self.now)

    def _live(self):
        return [p for p in self.pods.values() if not p.succeeded and (p.node_name or not p.ending)]

    def _taken(self, *, with_assumed):
        taken = defaultdict(Counter)
        for pod in self._live():
            member = self.state.pods[pod.uid]
            if node := pod.node_name or (with_assumed and member.assumed and member.node.name):
                for resource, amount in pod.shape.requests:
                    taken[node][resource] += amount
        return taken

    def _overfull(self, node, pod, taken):
        has = self.nodes[node].allocatable
        return any(taken[node][name] > has.get(name, 0) for name, _ in pod.shape.requests)

    def _as_charged(self, pod, record):
        """A pod whose queue has gone is charged to the one that it matches, or to its cohort."""
        queues = {each["name"] for each in self.config.get("resource_queues", ())}
        if record.queue in queues:
            return record
        return record._replace(queue=pod.queue if pod.queue in queues else "(orphans of all)")

    def _usage(self):
        usage = Counter()
        for pod in self._live():
            assumed = self.state.pods[pod.uid].assumed
            record = pod.record if pod.node_name else assumed and assumed.admission
            if record and not (pod.ending and self.now >= (pod.gone_by or math.inf) + 15):
                usage.update(audit.charges(pod, self._as_charged(pod, record)))
        return usage
