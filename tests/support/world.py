"""The planner alone, in virtual time, with the invariants checked after every move.

The world keeps its own list of nodes and pods, and judges the planner's answers by adding those
up from nothing each time.
"""

import itertools
from collections import Counter

from berth.sandbox.nodes import GPU, RACK
from extender.cluster import reading
from extender.planner import report, starts, steering
from extender.planner.decisions import Commit, Remove
from extender.planner.facts import Role
from extender.planner.planner import Planner
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.topology import Strategy, Topology
from profiles.workloads.gangs import Gang
from profiles.workloads.kinds.outline import Crew
from tests.support import build

RESOURCES = {"cpu": ("cpu", 1000), "gpu": (GPU, 1)}


class World:
    def __init__(self, config=None):
        self.now = 1000.0
        self.config = config or build.one_queue()
        self.planner = Planner(Policy(SchedulerConfig.from_dict(self.config)))
        self.nodes, self.pods = {}, {}
        self.commits, self.evicted = [], []
        self._uids = itertools.count()

    @property
    def books(self):
        return self.planner.books

    # Moves.

    def node(self, name, *, gpus=8, cpu=64, pods=110, rack=None, labels=None, **spec):
        labels = {build.HOSTNAME: name, **({RACK: rack} if rack else {}), **(labels or {})}
        allocatable = {GPU: str(gpus), "cpu": str(cpu), "pods": str(pods)}
        raw = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.nodes[name] = reading.node(raw | {"status": {"allocatable": allocatable}})
        self.planner.put_node(self.nodes[name], self.now)

    def rack(self, name, nodes, **more):
        for number in range(1, nodes + 1):
            self.node(f"{name}-{number}", rack=name, **more)

    def remove_node(self, name):
        del self.nodes[name]
        self.planner.drop_node(name)

    def pod(self, name, *, queue="main", priority=0, gang=None, on=None, role=Role.MANAGED, **spec):
        raw = build.pod(name, **spec)
        raw["metadata"] |= {"uid": f"uid-{next(self._uids)}", "namespace": "ns"}
        facts = {"queue": queue, "priority": priority, "gang": gang, "node": on, "role": role}
        self._put(reading.pod(raw)._replace(created=self.now, profile="berth", **facts))

    def gang(self, name, size, *, count=None, strategy="PACK", within=(), shapes=None, **more):
        gang = Gang(
            name,
            Crew(size),
            Topology.read({keys.NODE_ID: strategy} | dict.fromkeys(within, "STRICT_PACK")),
        )
        for shape in shapes or [{}] * (count or size):
            self.pod(f"{name}-{next(self._uids)}", gang=gang, **shape, **more)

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
        self.planner, self.commits = Planner(self.books.policy), []
        for pod in reversed(self.pods.values()):
            self.planner.put_pod(pod, self.now)
        for node in self.nodes.values():
            self.planner.put_node(node, self.now)
        self.planner.resume(self.now)

    def plan(self):
        """Lets the planner do all that it can, and checks each admission as it is made."""
        self._act()
        for _ in range(100_000):
            before = self._usage()
            if not self.planner.step(self.now):
                break
            self._act()
            for account, used in self._usage().items():
                if used > before[account]:
                    assert used <= self._quota(account), f"an admission exceeded {account}"
        else:
            raise AssertionError("the planner never came to rest")
        self.check()

    def write(self, uid):
        """The release, or the withdrawal, reaches the pod."""
        member = self.books.members.get(uid)
        if member and not member.pod.node:
            if member.slot:
                self._put(self.pods[uid]._replace(record=member.slot.admission))
            elif member.workload and not member.workload.keeps_records:
                self._put(self.pods[uid]._replace(record=None))

    def offer(self, uid, nodes=None, choose=None):
        """One attempt of kube-scheduler's, on these nodes. Returns the node that it held."""
        member = self.books.members[uid]
        nodes = list(self.nodes) if nodes is None else nodes
        passed = steering.screen(self.books, member, nodes, None, self.now).passed
        if not passed or not member.slot:
            return None
        scores = dict(zip(passed, steering.scores(self.books, member, passed), strict=True))
        node = choose(passed) if choose else max(passed, key=scores.get)
        assert steering.claim(self.books, member.slot, node, self.now) is None
        return node

    def bind(self, slot):
        member = slot.member
        if member.slot is slot and starts.still_fits(self.books, slot):
            for uid in slot.start.slots:
                self.write(uid)
            pod = self.pods[member.pod.uid]
            self.pods[pod.uid] = pod._replace(node=member.room.name, record=slot.admission)
            self.planner.note_bound(pod.uid, member.room.name, self.now)
            assert not self._overfull(member.room.name, pod), f"{pod.name} overfilled its node"

    def wait(self, seconds):
        self.now += seconds
        for start in self.commits:
            if start.slots and self.now >= start.deadline:
                starts.abort(self.books, start, "the Binding failed", self.now)
        self.plan()

    def run(self):
        """With a kube-scheduler that agrees with the planner, until nothing more starts."""
        self.plan()
        while slots := [m.slot for m in self.books.members.values() if m.slot]:
            for slot in slots:
                if slot.member.slot is slot and not slot.held:
                    self.offer(slot.member.pod.uid, [slot.member.room.name])
            self.plan()
            for start in self.commits:
                for slot in list(start.slots.values()):
                    self.bind(slot)
            self.wait(60 if any(start.slots for start in self.commits) else 0)

    # What came of it.

    def named(self, name):
        return [pod for pod in self.pods.values() if f"{pod.name}-".startswith(f"{name}-")]

    def members(self, name):
        return [self.books.members[pod.uid] for pod in self.named(name)]

    def where(self, name):
        """Its pods by node, bound or with a slot."""
        return Counter(member.room.name for member in self.members(name) if member.room)

    def racks(self, name):
        return {self.nodes[node].labels.get(RACK) for node in self.where(name)}

    def flavors(self, name):
        return Counter(f for m in self.members(name) for f in m.admission.flavor_names)

    def reason(self, name):
        [workload] = [
            w for w in report.status(self.books, self.now)["workloads"] if w["name"] == name
        ]
        return workload["reason"]

    def check(self):
        members = self.books.members
        assert self.books.ledger.usage == self._usage()
        for pod in self._live():
            member = members[pod.uid]
            if pod.role is Role.MANAGED and not pod.node and not member.slot:
                assert "its turn" not in steering.waiting_reason(self.books, member)
            if member.slot and not member.slot.start.committing:
                assert not self._overfull(member.room.name, pod, with_slots=True)
        for name, room in self.books.fleet.rooms.items():
            taken = self._taken(name, with_slots=True)
            has = self.nodes[name].allocatable if name in self.nodes else {}
            assert all(
                room.space.free.get(r, 0) == has.get(r, 0) - taken[r] for r in {*has, *taken}
            )

    def _act(self):
        for decision in self.planner.take_decisions():
            if isinstance(decision, Commit):
                self._check_commit(decision.start)
                self.commits = [*(start for start in self.commits if start.slots), decision.start]
            elif isinstance(decision, Remove):
                for member in decision.members:
                    self.evicted.append(member.pod.name)
                    if member.pod.uid in self.pods:
                        self._put(self.pods[member.pod.uid]._replace(ending=True))

    def _check_commit(self, start):
        assert all(slot.held for slot in start.slots.values())
        gang = next(iter(start.slots.values())).member.pod.gang
        if gang is None:
            return
        kin = [pod for pod in self.pods.values() if pod.gang and pod.gang.name == gang.name]
        placed = [p for p in kin if p.uid in start.slots or (p.node and not p.ending)]
        assert len(placed) >= gang.size, "a gang was committed short of its size"
        live = [pod for pod in placed if not pod.succeeded]
        uses_gpus = any(GPU in dict(pod.shape.requests) for pod in kin if not pod.succeeded)
        inside = [pod for pod in live if GPU in dict(pod.shape.requests) or not uses_gpus]
        nodes = [self.books.members[pod.uid].room.name for pod in inside]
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
        return [p for p in self.pods.values() if not p.succeeded and (p.node or not p.ending)]

    def _taken(self, node, *, with_slots):
        taken = Counter()
        for pod in self._live():
            member = self.books.members[pod.uid]
            if pod.node == node or (with_slots and member.slot and member.room.name == node):
                taken.update(dict(pod.shape.requests))
        return taken

    def _overfull(self, node, pod, *, with_slots=False):
        taken = self._taken(node, with_slots=with_slots)
        return any(taken[r] > self.nodes[node].allocatable.get(r, 0) for r, _ in pod.shape.requests)

    def _usage(self):
        usage = Counter()
        for pod in self._live():
            slot = self.books.members[pod.uid].slot
            record = pod.record if pod.node else slot and slot.admission
            for meter, flavor in record.flavors if record else ():
                usage[record.queue, flavor, meter] += dict(pod.shape.requests)[RESOURCES[meter][0]]
        return usage

    def _quota(self, account):
        [quota] = [
            quota["nominal_quota"]
            for queue in self.config["resource_queues"]
            for group in queue["resource_groups"]
            for flavor in group["flavors"]
            for quota in flavor["resources"]
            if (queue["name"], flavor["name"], quota["name"]) == account
        ]
        return float("inf") if quota is None else quota * RESOURCES[account[2]][1]
