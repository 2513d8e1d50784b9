"""The planner alone, in virtual time, with the invariants checked after every move.

The world keeps its own list of nodes and pods, and judges the planner's answers by adding those
up from nothing each time.
"""

import itertools
from collections import Counter, defaultdict

from berth.sandbox.nodes import GPU, RACK
from extender.informers import convert
from extender.planner.cache.actions import Admitted, Commit, Evict, Notice, SyncPod
from extender.planner.extension import filter
from extender.planner.lifecycle import attempts, eviction
from extender.planner.model.objects import DisruptionBudget, Scope
from extender.planner.planner import Planner
from extender.planner.views import status as report
from profiles import keys, selectors
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.topology import Strategy, Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.adapter import GangSpec
from profiles.workloads.submission import OwnerRef
from tests.support import audit, build

_FACTS = ("scope", "gang", "parent", "suspendable", "submitter", "workload_type", "active_deadline")
_FACTS += ("takes_pin", "record")


def owner(kind, name="owner"):
    """The facts of a pod whose owner can be suspended."""
    ref = OwnerRef("batch/v1", kind, name, f"uid-of-{name}")
    return {"parent": ref, "suspendable": ref}


def pinnable(name="owner"):
    """The facts of a Job's gated pod."""
    return owner("Job", name) | {"takes_pin": True}


class World:
    def __init__(self, config=None):
        self.now = 1000.0
        self.config = config or build.one_queue()
        self.planner = Planner(Policy(SchedulerConfig.from_dict(self.config)))
        self.nodes, self.pods = {}, {}
        self.commits, self.evicted = [], []
        self.removals, self.notices, self.budgets = [], [], {}
        self.evictions_work = True
        self._uids = itertools.count()

    @property
    def state(self):
        return self.planner.state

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
        self.planner.drop_node(name)

    def pod(self, name, *, queue="main", priority=0, on=None, limit=None, grace=0, **more):
        facts = {"queue": queue, "priority": priority, "node_name": on, "max_runtime": limit}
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
        self.budgets[uid] = DisruptionBudget(uid, "ns", selectors.from_labels(labels), allowed)
        self.planner.put_pdb(self.budgets[uid])

    def terminate(self, name):
        for pod in self.named(name):
            self._put(pod._replace(ending=True, gone_by=self.now + pod.grace))

    def reap(self):
        """The pods that are ending go. Returns them."""
        gone = [pod for pod in self.pods.values() if pod.ending]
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
        self.config = config
        self.planner.set_policy(Policy(SchedulerConfig.from_dict(config)), self.now)

    def restart(self):
        """As after a kill, with the pods listed before the nodes and in another order."""
        self.planner, self.commits = Planner(self.state.policy), []
        for pod in reversed(self.pods.values()):
            self.planner.put_pod(pod, self.now)
        for node in self.nodes.values():
            self.planner.put_node(node, self.now)
        for budget in self.budgets.values():
            self.planner.put_pdb(budget)
        self.planner.resume(self.now)
        self._act()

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

    def write(self, uid):
        """The release, or the withdrawal, reaches the pod."""
        member = self.state.pods.get(uid)
        if member and not member.pod.node_name:
            if member.assumed:
                pod = self.pods[uid]
                pin = {"takes_pin": False, "pin": member.pin} if pod.takes_pin else {}
                self._put(pod._replace(record=member.assumed.admission, claim=None, **pin))
            elif member.workload and not member.workload.keeps_records:
                self._put(self.pods[uid]._replace(record=None))

    def offer(self, uid, nodes=None, choose=None):
        """One attempt of kube-scheduler's, on these nodes. Returns the node that it held."""
        member = self.state.pods[uid]
        nodes = list(self.nodes) if nodes is None else nodes
        passed = filter.screen(self.state, member, nodes, None, self.now).passed
        if not passed or not member.assumed:
            return None
        scores = dict(zip(passed, filter.scores(self.state, member, passed), strict=True))
        node = choose(passed) if choose else max(passed, key=scores.get)
        assert filter.arrive(self.state, member.assumed, node, self.now) is None
        return node

    def bind(self, assumed):
        member = assumed.member
        if member.assumed is assumed and attempts.still_fits(self.state, assumed):
            for uid in assumed.attempt.assumed:
                self.write(uid)
            pod = self.pods[member.pod.uid]
            assert pod.pin in (None, member.node.name)
            self.pods[pod.uid] = pod._replace(
                node_name=member.node.name, record=assumed.admission, bound_at=self.now, claim=None
            )
            self.planner.note_bound(pod.uid, member.node.name, self.now)
            taken = self._taken(with_slots=False)
            assert not self._overfull(member.node.name, pod, taken), f"{pod.name} overfilled it"

    def wait(self, seconds):
        self.now += seconds
        for attempt in self.commits:
            if attempt.assumed and self.now >= attempt.deadline:
                attempts.abort(self.state, attempt, "the Binding failed", self.now)
        self.plan()

    def run(self):
        """With a kube-scheduler that agrees with the planner, until nothing more starts."""
        self.plan()
        while slots := [m.assumed for m in self.state.pods.values() if m.assumed]:
            for assumed in slots:
                if assumed.member.assumed is assumed and not assumed.at_barrier:
                    self.offer(assumed.member.pod.uid, [assumed.member.node.name])
            self.plan()
            for attempt in self.commits:
                for assumed in list(attempt.assumed.values()):
                    self.bind(assumed)
            self.wait(60 if any(attempt.assumed for attempt in self.commits) else 0)

    # What came of it.

    def named(self, name):
        return [pod for pod in self.pods.values() if f"{pod.name}-".startswith(f"{name}-")]

    def members(self, name):
        return [self.state.pods[pod.uid] for pod in self.named(name)]

    def where(self, name):
        """Its pods by node, bound or with a slot."""
        return Counter(member.node.name for member in self.members(name) if member.node)

    def racks(self, name):
        return {self.nodes[node].labels.get(RACK) for node in self.where(name)}

    def flavors(self, name):
        return Counter(f for m in self.members(name) for f in m.admission.flavor_names)

    def runs(self, name):
        return sum(bool(pod.node_name) and not pod.ending for pod in self.named(name))

    def status(self, name=None):
        status = report.status(self.state, self.now)
        [found] = [w for w in status["workloads"] if w["name"] == name] if name else [status]
        return found

    def reason(self, name):
        return self.status(name)["reason"]

    def victims(self):
        """By the names that they were submitted under."""
        return Counter(name.partition("-")[0] for name in self.evicted)

    def check(self):
        members, taken = self.state.pods, self._taken(with_slots=True)
        assert self.state.ledger.usage == self._usage()
        for pod in self._live():
            member = members[pod.uid]
            if pod.scope is Scope.MANAGED and not pod.node_name and not member.assumed:
                assert "its turn" not in filter.waiting_reason(self.state, member)
            if pod.pin and not pod.node_name and member.assumed:
                assert member.node.name == pod.pin
            elif pod.pin and member.waits:
                assert member.workload.keeps_records, f"{pod.name} is stranded by its pin"
            if member.assumed and not member.assumed.attempt.committing:
                assert not self._overfull(member.node.name, pod, taken)
        for name, room in self.state.nodes.by_name.items():
            has, used = self.nodes[name].allocatable if name in self.nodes else {}, taken[name]
            assert all(
                room.free.amounts.get(r, 0) == has.get(r, 0) - used[r] for r in {*has, *used}
            )

    def _act(self):
        decisions = self.planner.take_actions()
        preempted = [d for d in decisions if isinstance(d, Evict) and d.claimant]
        if preempted:
            self._check_preemption(preempted)
        for decision in decisions:
            if isinstance(decision, Admitted):
                self._check_admission(decision.attempt)
            elif isinstance(decision, Commit):
                self._check_commit(decision.attempt)
                self.commits = [
                    *(attempt for attempt in self.commits if attempt.assumed),
                    decision.attempt,
                ]
            elif isinstance(decision, SyncPod):
                self._write_claim(decision.member)
            elif isinstance(decision, Notice):
                self.notices.append((decision.member.pod.name, decision.cause))
            elif isinstance(decision, Evict):
                self.removals.append(decision)
                for member in decision.members if self.evictions_work else ():
                    self.evicted.append(member.pod.name)
                    if member.pod.uid in self.pods:
                        self.terminate(member.pod.name)

    def _check_admission(self, attempt):
        quotas, usage = audit.Quotas(self.config), self._usage()
        for assumed in attempt.assumed.values():
            for account in audit.charges(assumed.member.pod, assumed.admission):
                assert quotas.allows(usage, account), f"an admission exceeded {account}"

    def _write_claim(self, member):
        pod, claim = self.pods.get(member.pod.uid), member.claim
        if pod is None or pod.node_name or pod.claim == claim:
            return
        needs = pod.shape.needs
        for name in claim.scaling if claim else ():
            added = selectors.from_labels(self.state.policy.flavors[name].scale_selector)
            needs = needs._replace(selector=tuple(sorted({*needs.selector, *added})))
        self._put(pod._replace(claim=claim, shape=pod.shape._replace(needs=needs)))

    def _check_preemption(self, decisions):
        """Invariant 3, and the queues' policies."""
        quotas, claimant = audit.Quotas(self.config), decisions[0].claimant
        assert all(decision.cause == eviction.PREEMPTED for decision in decisions)
        [hold] = [h for h in claimant.workload.reservations.values() if claimant in h.entry.members]
        victims = [member.pod for decision in decisions for member in decision.members]
        queue, priority = claimant.pod.queue, hold.entry.priority

        claims = [
            other
            for other in self.state.reservations.all
            if other.is_exclusive and other is not hold
        ]
        awaited = {member for other in claims for member in other.awaits}

        def without(gone):
            taken, usage = defaultdict(Counter), Counter()
            for pod in self._live():
                member = self.state.pods[pod.uid]
                is_leaving = pod.ending and (self.now < pod.gone_by + 15 or member in awaited)
                if member.node and pod not in gone and not is_leaving:
                    taken[member.node.name].update(dict(pod.shape.requests))
                    usage += audit.charges(pod, member.workload and member.admission)
            for other in claims:
                usage += dict(other.plan.charges)
                for room, shapes in other.shapes.items():
                    for shape in shapes:
                        taken[room.name].update(dict(shape.requests))
            return taken, usage

        taken, usage = without(victims)
        usage += dict(hold.plan.charges)
        assert len(hold.plan.assignments) == len(hold.entry.members)
        assert all(quotas.allows(usage, account) for account, _ in hold.plan.charges)
        for seat in hold.plan.assignments:
            taken[seat.node.name].update(dict(seat.member.pod.shape.requests))
        for seat in hold.plan.assignments:
            has = self.nodes[seat.node.name].allocatable
            assert all(
                taken[seat.node.name][r] <= has[r] for r, _ in seat.member.pod.shape.requests
            )

        borrows = any(usage[account] > quotas.nominal(account) for account, _ in hold.plan.charges)
        _, before = without([])
        for victim in victims:
            assert victim.scope is Scope.MANAGED and victim.record, "a victim had no admission"
            name = "borrow_within_cohort" if borrows else "reclaim_within_cohort"
            if victim.record.queue == queue:
                name = "within_resource_queue"
            else:
                kin = (
                    p for p in victims if p is victim or p.suspendable == (victim.suspendable or 0)
                )
                charged = [a for pod in kin for a in audit.charges(pod, pod.record)]
                assert any(before[a] > quotas.nominal(a) for a in charged), "it did not borrow"
            policy = quotas.policy(queue, name)
            assert policy == "any" or (policy == "lower_priority" and victim.priority < priority)

        pods = [member.pod for member in hold.entry.members]
        is_plain = len({pod.shape for pod in pods}) == 1 and not claimant.workload.placed()
        gang = pods[0].gang
        is_plain &= not (gang and gang.topology.over_nodes.is_strict) and len(self.nodes) < 9
        if is_plain and len(self.state.reservations.all) == 1 and not claimant.workload.backoff:
            for workload in {member.workload for d in decisions for member in d.members}:
                rest = [pod for pod in victims if pod.uid not in workload.members]
                may_borrow = borrows or all(pod.record.queue == queue for pod in rest)
                if not any(pod.suspendable for pod in victims):
                    spared = audit.fits(
                        pods, self.nodes, *without(rest), quotas, may_borrow=may_borrow
                    )
                    assert not spared, f"{workload.key} was evicted needlessly"

    def _check_commit(self, attempt):
        assert all(assumed.at_barrier for assumed in attempt.assumed.values())
        gang = next(iter(attempt.assumed.values())).member.pod.gang
        if gang is None:
            return
        kin = [pod for pod in self.pods.values() if pod.gang and pod.gang.name == gang.name]
        placed = [p for p in kin if p.uid in attempt.assumed or (p.node_name and not p.ending)]
        if gang.is_submitter:
            return
        finished = attempt.workload.finished
        least = min(gang.size, gang.size if gang.spec.remaining is None else gang.spec.remaining)
        assert len(placed) + finished >= least, "a gang was committed short of its size"
        live = [pod for pod in placed if not pod.succeeded]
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

    def _taken(self, *, with_slots):
        taken = defaultdict(Counter)
        for pod in self._live():
            member = self.state.pods[pod.uid]
            if node := pod.node_name or (with_slots and member.assumed and member.node.name):
                for resource, amount in pod.shape.requests:
                    taken[node][resource] += amount
        return taken

    def _overfull(self, node, pod, taken):
        has = self.nodes[node].allocatable
        return any(taken[node][name] > has.get(name, 0) for name, _ in pod.shape.requests)

    def _usage(self):
        usage = Counter()
        for pod in self._live():
            assumed = self.state.pods[pod.uid].assumed
            record = pod.record if pod.node_name else assumed and assumed.admission
            usage.update(audit.charges(pod, record) if record else ())
        return usage
