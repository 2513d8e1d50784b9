"""The soak's observer. It knows the quotas, and otherwise only what the watch streams show."""

import json
import math
import time
from collections import Counter, defaultdict
from datetime import datetime

from berth.sandbox.nodes import GPU, RACK
from extender.kube.watch import Watch
from profiles import keys
from tests.support.observer import is_live, node_of, notes_of, requests_of

GUARANTEED, EXPENDABLE = "soak/guaranteed", "soak/expendable"
"""Labels on work within its queue's own quota, and on Jobs whose tenant deletes their pods."""
USER = "soak/user"
"""The label that names a pod's user."""
USAGE_TOLERANCE = 0.01
BOUND = 150
"""Seconds for whatever must end in bounded time. It covers a change of leader or two."""
_TRACKING = "batch.kubernetes.io/job-tracking"
_OVERDUE = 15
"""Seconds past its grace period after which a deleted pod no longer counts as use."""


def _gpus(pod):
    return requests_of(pod)[GPU]


def _record(pod):
    return json.loads(notes_of(pod).get(keys.ADMISSION, "null"))


def _is_deleted(pod):
    return "deletionTimestamp" in pod["metadata"]


def _grace_ends(pod):
    ends = pod["metadata"].get("deletionTimestamp")
    return datetime.fromisoformat(ends).timestamp() if ends else math.inf


def _is_charged(pod):
    """A deleted pod's quota may be free once its grace period is over."""
    return _grace_ends(pod) > time.time()


def _payers(queue, user):
    return "all", f"queue {queue}", f"user {user}"


class Judge:
    def __init__(self, client, namespace, ceilings, total):
        """`ceilings` has the most GPUs of each queue, and `total` those of their cohort."""
        self.ceilings, self.total = ceilings, total
        self.pods, self.nodes, self.counts, self.violations = {}, {}, Counter(), {}
        self._admitted, self._since, self._excused = defaultdict(set), {}, set()
        self._running_since, self._gpu_seconds = {}, Counter()
        self.usage = {}
        """The GPU-seconds of each queue and user, and of all: as seen here, and as Berth has it."""
        self.watches = [
            Watch(client, "/api/v1/nodes", self._put_node, self.nodes.pop, key="name"),
            Watch(client, f"/api/v1/namespaces/{namespace}/pods", self._put_pod, self._drop_pod),
            Watch(
                client, f"/apis/batch/v1/namespaces/{namespace}/jobs", self._put_job, lambda _: None
            ),
        ]

    def tick(self):
        """Finds what has gone on for too long."""
        now, lasting = time.time(), set(self._overdue_candidates())
        self._since = {each: self._since.get(each, now) for each in lasting}
        for (name, what), since in self._since.items():
            if now - since > BOUND:
                self._fault(name, f"{what} for over {BOUND} s")

    def check_usage(self, rows):
        """Compares `berth usage --by queue,user` with its own sums, once no pod runs."""
        told = Counter()
        for row in rows:
            told.update(dict.fromkeys(_payers(row["queue"], row["user"]), row["gpu_hours"] * 3600))
        for whose in sorted({"all", *told, *self._gpu_seconds}):
            seen = self._gpu_seconds[whose]
            self.usage[whose] = seen, told[whose]
            if not seen or abs(told[whose] - seen) > USAGE_TOLERANCE * seen:
                self._fault(whose, f"`berth usage` is off by over {USAGE_TOLERANCE:.0%}")

    def _overdue_candidates(self):
        live = [pod for pod in self.pods.values() if is_live(pod) and not _is_deleted(pod)]
        begun = {record["start"] for pod in live if node_of(pod) and (record := _record(pod))}
        for pod in live:
            metadata, record = pod["metadata"], _record(pod)
            name, labels = metadata["name"], metadata.get("labels", {})
            if not node_of(pod) and GUARANTEED in labels:
                yield name, "waits within its queue's own quota"
            if not node_of(pod) and record and record["start"] in begun:
                yield name, "is the unbound part of a start"
            if "job-name" in labels and _TRACKING not in metadata.get("finalizers", ()):
                yield name, "lacks its Job's finalizer"
            if node_of(pod) and record and record["limit"]:
                yield name, "runs with a limit of a few seconds"

    def _fault(self, name, what):
        self.violations.setdefault(f"{name}: {what}", time.strftime("%X"))

    def _put_node(self, node):
        self.nodes[node["metadata"]["name"]] = node

    def _put_job(self, job):
        name = job["metadata"]["name"]
        is_excused = name in self._excused or EXPENDABLE in job["metadata"].get("labels", {})
        if job["status"].get("failed") and not is_excused:
            self._fault(name, "spent a retry")

    def _put_pod(self, pod):
        uid, labels = pod["metadata"]["uid"], pod["metadata"].get("labels", {})
        before, self.pods[uid] = self.pods.get(uid), pod
        self.counts["pods created"] += before is None
        if record := _record(pod):
            self._admitted[record["run"]].add(uid)
        if pod["status"].get("reason") == "UnexpectedAdmissionError":
            self._excused.add(labels.get("job-name"))
        if before and node_of(pod) and not node_of(before):
            self.counts["pods bound"] += 1
            self.counts["guaranteed pods bound"] += GUARANTEED in labels
            for fault in self._faults_of_binding(pod, record):
                self._fault(pod["metadata"]["name"], fault)
        if node_of(pod) and is_live(pod):
            self._running_since.setdefault(uid, time.time())
        else:
            self._count_use(pod)

    def _drop_pod(self, uid):
        self._count_use(self.pods.pop(uid))

    def _count_use(self, pod):
        """Adds up a pod that has just stopped running, if it ran."""
        if since := self._running_since.pop(pod["metadata"]["uid"], None):
            seconds = min(time.time(), _grace_ends(pod) + _OVERDUE) - since
            payers = _payers((_record(pod) or {}).get("queue"), pod["metadata"]["labels"][USER])
            self._gpu_seconds.update(dict.fromkeys(payers, _gpus(pod) * seconds))

    def _faults_of_binding(self, pod, record):
        bound = [each for each in self.pods.values() if node_of(each) and is_live(each)]
        node = self.nodes[node_of(pod)]
        on_node = sum(_gpus(each) for each in bound if node_of(each) == node_of(pod))
        if on_node > int(node["status"]["allocatable"].get(GPU, 0)):
            yield "overfills its node"
        if record is None:
            yield "is bound with no admission"
            return
        usage = Counter()
        for each in filter(_is_charged, bound):
            usage[(_record(each) or {}).get("queue")] += _gpus(each)
        if usage[record["queue"]] > self.ceilings[record["queue"]] or usage.total() > self.total:
            yield f"is bound over a quota: {dict(usage)}"
        is_of_a_job = "job-name" in pod["metadata"].get("labels", {})
        # A Job's last pods may be fewer than its gang's size, once others have succeeded.
        if len(self._admitted[record["run"]]) < record["size"] and not is_of_a_job:
            yield "is bound before its whole gang is admitted"
        mates = (
            e
            for e in bound
            if not _is_deleted(e) and (_record(e) or {}).get("run") == record["run"]
        )
        racks = {self.nodes[node_of(each)]["metadata"]["labels"][RACK] for each in mates}
        if keys.TOPOLOGY_STRATEGY in notes_of(pod) and len(racks) > 1:
            yield f"straddles the racks {sorted(racks)}"
