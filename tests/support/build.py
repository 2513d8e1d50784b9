"""Kubernetes objects and configurations, each in one line."""

import itertools
import json

from berth.sandbox.nodes import GPU, RACK
from profiles import keys, times

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ONE_RACK = {RACK: "STRICT_PACK"}
PREEMPTS = {"within_resource_queue": "lower_priority"}
_volumes = itertools.count()


def container(name="main", *, cpu=None, gpu=None, memory=None, **more):
    wanted = {"cpu": cpu, GPU: gpu, "memory": memory}
    amounts = {resource: str(amount) for resource, amount in wanted.items() if amount}
    resources = {"requests": amounts, "limits": amounts}
    return {"name": name, "image": "example", "resources": resources, **more}


def pod(name, *, cpu=None, gpu=None, memory=None, priority=None, labels=None, notes=None, **spec):
    labels = dict(labels or {}) | ({} if priority is None else {keys.PRIORITY: str(priority)})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, "annotations": dict(notes or {})},
        "spec": {
            "containers": [container(cpu=cpu, gpu=gpu, memory=memory)],
            "restartPolicy": "Never",
            **spec,
        },
    }


def member(gang, name, size, *, strategy=None, topology=None, labels=None, notes=None, **more):
    notes = {keys.GANG_SIZE: str(size), **(notes or {})}
    if strategy:
        notes[keys.STRATEGY] = strategy
    if topology is not None:
        notes[keys.TOPOLOGY_STRATEGY] = json.dumps(topology)
    return pod(f"{gang}-{name}", labels={keys.GANG: gang, **(labels or {})}, notes=notes, **more)


def gang(name, size, *, count=None, **more):
    return [member(name, index, size, **more) for index in range(count or size)]


def interleaved(*gangs):
    return [pod for pods in zip(*gangs, strict=True) for pod in pods]


def affinity(kind, labels, key=HOSTNAME):
    term = {"labelSelector": {"matchLabels": labels}, "namespaceSelector": {}, "topologyKey": key}
    return {kind: {REQUIRED: [term]}}


def apart(gang, key=HOSTNAME):
    return affinity("podAntiAffinity", {keys.GANG: gang}, key)


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def template(example):
    metadata = {key: value for key, value in example["metadata"].items() if key != "name"}
    return {"metadata": metadata, "spec": dict(example["spec"])}


def job(name, example, count, *, labels=None, notes=None, **spec):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels or {}, "annotations": notes or {}},
        "spec": {"parallelism": count, "completions": count, "template": template(example), **spec},
    }


def controller(kind, name, example, *, labels=None, notes=None, **spec):
    """A Deployment, StatefulSet or DaemonSet."""
    pods = template(example)
    pods["metadata"]["labels"] = pods["metadata"]["labels"] | {"app": name}
    pods["spec"]["restartPolicy"] = "Always"
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "labels": labels or {}, "annotations": notes or {}},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": pods, **spec},
    }


def priority_class(name, value, **more):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": name}, "value": value, **more}


def flavor(name, labels=None, **more):
    selector = [expression(key, "in", value) for key, value in (labels or {}).items()]
    return {"name": name, "selector": selector, **more}


def queue(name, quotas, **more):
    """`quotas` is by flavor and resource, for one group. A quota of None is unlimited."""
    covered = list(dict.fromkeys(resource for each in quotas.values() for resource in each))
    flavors = [
        {"name": name, "resources": [{"name": r, **_quota(q)} for r, q in each.items()]}
        for name, each in quotas.items()
    ]
    groups = [{"covered_resources": covered, "flavors": flavors}] if covered else []
    return {"name": name, "resource_groups": groups, **more}


def _quota(given):
    return given if isinstance(given, dict) else {"nominal_quota": given}


def sharer(name, gpus, *, lends=None, borrows=None, own="never", reclaim="never", **more):
    """A queue of the one cohort, on flavor `any`."""
    quota = {"nominal_quota": gpus, "lending_limit": lends, "borrowing_limit": borrows}
    preemption = {
        "within_resource_queue": own,
        "reclaim_within_cohort": reclaim,
        "borrow_within_cohort": more.pop("to_borrow", "never"),
        "min_runtime_seconds": more.pop("min_runtime", 0),
    }
    return queue(name, {"any": {"gpu": quota}}, cohort_name="all", preemption=preemption, **more)


def cohort(*queues):
    """The label `team` names a pod's queue."""
    rules = [rule(each["name"], {"team": each["name"]}) for each in queues]
    return config([flavor("any")], queues, rules)


def branch(name, parent=None, gpus=0, *, lends=None, borrows=None, **more):
    """A cohort, with its own quota on flavor `any`."""
    quota = {"nominal_quota": gpus, "lending_limit": lends, "borrowing_limit": borrows}
    return queue(name, {"any": {"gpu": quota}}, parent=parent, **more)


def leaf(name, parent, gpus=0, **more):
    return sharer(name, gpus, **more) | {"cohort_name": parent}


def tree(*nodes, **more):
    """Branches and leaves in any order."""
    queues = [each for each in nodes if "cohort_name" in each]
    return cohort(*queues) | {"cohorts": [each for each in nodes if each not in queues], **more}


def rule(queue, labels=None, **more):
    return {"resource_queue": queue, "selector": flavor("", labels)["selector"], **more}


def reservation(name, start, seconds, *, on=None, lead=None, **more):
    """Times are in seconds. `on` is the labels of its nodes."""
    when = {"start": times.rfc_3339(start), "duration": f"{seconds}s"}
    when |= {} if lead is None else {"lead": f"{lead}s"}
    return {"name": name, "selector": flavor("", on)["selector"], **when, **more}


def config(flavors=(), queues=(), rules=None, **more):
    """By default, every pod goes to the first queue."""
    if rules is None:
        rules = [rule(each["name"]) for each in queues[:1]]
    sections = {"resource_flavors": flavors, "resource_queues": queues, "scheduling_rules": rules}
    return {name: list(section) for name, section in sections.items() if section} | more


def one_queue(*, preemption=None, profiles=None, hold_after=None, **quotas):
    """Queue `main`, on flavor `any`, for every pod."""
    main = queue(
        "main",
        {"any": quotas or {"gpu": None}},
        preemption=preemption,
        hold_after_seconds=hold_after,
    )
    return config([flavor("any")], [main], profiles=profiles)


def gang_profile(name="berth", **args):
    return {"schedulerName": name, "pluginConfig": [{"name": "GangTopology", "args": args}]}


def volume(name, node_label, value):
    """A claim, and the volume behind it, which only some nodes reach."""
    both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    unique = f"{name}-{next(_volumes)}"
    reach = {"nodeSelectorTerms": [{"matchExpressions": [expression(node_label, "In", value)]}]}
    disk = {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}}
    claim = {"volumeName": unique, "resources": {"requests": {"storage": "1Gi"}}}
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": unique},
            "spec": both | disk | {"nodeAffinity": {"required": reach}},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": both | claim,
        },
    ]


def mount(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def bind_call(pod, node):
    metadata = pod["metadata"]
    names = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"]}
    return names | {"PodUID": metadata["uid"], "Node": node}


def ray_group(name, replicas, *, cpu=1, gpu=None, **more):
    pods = {"spec": {"containers": [container(cpu=cpu, gpu=gpu)]}}
    return {"groupName": name, "replicas": replicas, "template": pods, **more}


def ray_cluster(name, *groups, enabled=True, notes=None, **spec):
    labels = {"ray.io/gang-scheduling-enabled": "true"} if enabled else {}
    head = {"template": ray_group("head", 1)["template"]}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": name, "labels": labels, "annotations": notes or {}},
        "spec": {"headGroupSpec": head, "workerGroupSpecs": list(groups), **spec},
    }


def ray_job(name, *groups, **spec):
    cluster = ray_cluster(name, *groups)
    own = {"rayClusterSpec": cluster["spec"], "shutdownAfterJobFinishes": True, **spec}
    return cluster | {"kind": "RayJob", "spec": own}


def pod_group(name, least, api_version="scheduling.x-k8s.io/v1alpha1", **spec):
    kind = {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": name}}
    return kind | {"spec": {"minMember": least, **spec}}


def budget(name, labels, **spec):
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}}
    return kind | {"spec": {"selector": {"matchLabels": labels}, **spec}}
