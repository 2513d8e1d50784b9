"""Mirrors the API server's pods and nodes, and checks the invariants at every event.

It shares none of Berth's accounting: it adds up the containers' requests afresh each time.
"""

import json
import time
from collections import Counter
from datetime import datetime
from fractions import Fraction

from berth.sandbox.nodes import GPU
from extender.kube.watch import Watch
from profiles import keys, quantity

METERS = {"cpu": ("cpu", 1), "gpu": (GPU, 1), "memory_gb": ("memory", 2**30)}
_OTHERS_FINALIZERS = {"batch.kubernetes.io/job-tracking", "example.com/agent"}


def node_of(pod):
    return pod["spec"].get("nodeName")


def notes_of(pod):
    return pod["metadata"].get("annotations", {})


def is_live(pod):
    return pod["status"]["phase"] in ("Pending", "Running")


def is_overdue(pod):
    ends = pod["metadata"].get("deletionTimestamp")
    return bool(ends) and datetime.fromisoformat(ends).timestamp() < time.time()


def requests_of(pod):
    total = Counter(pods=1)
    for container in pod["spec"]["containers"]:
        for name, amount in container["resources"].get("requests", {}).items():
            total[name] += quantity.parse(amount)
    return total


def records_of(pods):
    admitted = (pod for pod in pods if keys.ADMISSION in notes_of(pod))
    return [(pod, json.loads(notes_of(pod)[keys.ADMISSION])) for pod in admitted]


class Observer:
    def __init__(self, client):
        self.pods, self.nodes = {}, {}
        self.quotas = {}
        self.violations = []
        self.history = []
        """Every state that a pod has had, in order."""
        self.is_cleaning_up = False
        self._cleaned_up = []
        """A clean-up frees room for a gang that waits, and may then delete one member while the
        others are being bound. That one was admitted all the same."""
        self.watches = [
            Watch(client, "/api/v1/pods", self._put_pod, self._drop_pod),
            Watch(client, "/api/v1/nodes", self._put_node, self.nodes.pop, key="name"),
        ]

    def expect(self, config):
        self.quotas = {
            (queue.name, flavor.name, quota.name): Fraction(str(quota.nominal_quota))
            for queue in config.resource_queues
            if queue.cohort_name is None
            for group in queue.resource_groups
            for flavor in group.flavors
            for quota in flavor.resources
            if isinstance(quota.nominal_quota, int | float) and quota.name in METERS
        }

    def _put_node(self, node):
        self.nodes[node["metadata"]["name"]] = node

    def _put_pod(self, pod):
        before = self.pods.get(pod["metadata"]["uid"])
        self.pods[pod["metadata"]["uid"]] = pod
        self.history.append(pod)
        if before and node_of(pod) and not node_of(before):
            name = pod["metadata"]["name"]
            self.violations += [f"{name}: {fault}" for fault in self._faults(before, pod)]
        if not _OTHERS_FINALIZERS.issuperset(pod["metadata"].get("finalizers", ())):
            self.violations.append(f"{pod['metadata']['name']} has a finalizer")

    def _drop_pod(self, uid):
        pod = self.pods.pop(uid)
        if self.is_cleaning_up:
            self._cleaned_up.append(pod)

    def _faults(self, before, pod):
        bound = [other for other in self.pods.values() if node_of(other) and is_live(other)]
        if node := self.nodes.get(node_of(pod)):
            used = sum((requests_of(p) for p in bound if node_of(p) == node_of(pod)), Counter())
            for name in requests_of(pod):
                if used[name] > quantity.parse(node["status"]["allocatable"].get(name, "0")):
                    yield f"its node has too little {name}"

        if keys.ADMISSION not in notes_of(pod):
            if keys.QUEUE in notes_of(pod) and keys.FLAVOR not in notes_of(pod):
                yield "bound with no admission"
            return
        record = json.loads(notes_of(pod)[keys.ADMISSION])
        records = records_of(self.pods.values())
        for meter, flavor in record["flavors"].items():
            if (limit := self.quotas.get((record["queue"], flavor, meter))) is not None:
                resource, unit = METERS[meter]
                used = sum(
                    requests_of(other)[resource]
                    for other, theirs in records
                    if node_of(other)
                    and is_live(other)
                    and not is_overdue(other)
                    and (theirs["queue"], theirs["flavors"].get(meter)) == (record["queue"], flavor)
                )
                if used > limit * unit:
                    yield f"over the quota of {limit} {meter}"

        if before["spec"].get("schedulingGates"):
            yield "bound while gated"
        size = notes_of(pod).get(keys.GANG_SIZE, "1")
        records += records_of(self._cleaned_up)
        mates = [theirs for _, theirs in records if theirs["run"] == record["run"]]
        if size.isdigit() and len(mates) < int(size):
            yield f"bound with only {len(mates)} of its gang admitted"
        for key, value in record["domain"].items():
            if node and node["metadata"]["labels"].get(key, value) != value:
                yield f"outside its domain {key}={value}"
