"""The planner rules out just the nodes that kube-scheduler does, on seeded random clusters."""

import random

import pytest

from berth.sandbox.nodes import RACK
from extender.engine import Engine
from extender.informers.classifier import ObservedPod
from extender.kube.client import ApiError
from extender.kube.runtime import Tasks
from extender.planner.cache.workload import PodInfo, QueueEntry
from extender.planner.fit import pod_filters
from extender.planner.model.objects import Scope
from extender.planner.slicing import Effort, at_once
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support import build
from tests.support.build import HOSTNAME, REQUIRED, ZONE, pod
from tests.support.cluster import scheduled_condition, until
from tests.support.observer import node_of

APPS, KEYS, PROBES = "xyz", (HOSTNAME, ZONE, RACK), 50


def term(chance, namespaces):
    app = chance.choice(APPS)
    selector = chance.choice(
        [{"matchLabels": {"app": app}}] * 3
        + [{"matchExpressions": [build.expression("app", "NotIn", app)]}, {}]
    )
    scope = chance.choice(
        [{}, {"namespaces": [chance.choice(namespaces)]}, {"namespaceSelector": {}}]
    )
    return {"topologyKey": chance.choice(KEYS), "labelSelector": selector, **scope}


def constraints(chance, namespaces):
    def spread(key):
        policies = {
            name: chance.choice(["Honor", "Ignore"])
            for name in ("nodeAffinityPolicy", "nodeTaintsPolicy")
        }
        rule = {
            "topologyKey": key,
            "maxSkew": chance.choice([1, 1, 2]),
            "minDomains": chance.choice([1, 1, 5]),
        }
        selector = term(chance, namespaces)["labelSelector"]
        return rule | policies | {"labelSelector": selector, "whenUnsatisfiable": "DoNotSchedule"}

    def some(make):
        return [make() for _ in range(chance.choice([0, 0, 0, 1, 2]))]

    affinity = {
        kind: {REQUIRED: some(lambda: term(chance, namespaces))}
        for kind in ("podAffinity", "podAntiAffinity")
    }
    claims = chance.choice(
        [(), (), (), ("bound",), ("waiting",), ("bound", "waiting"), ("missing",), ("unbound",)]
    )
    return {
        "affinity": affinity,
        "topologySpreadConstraints": list(
            map(spread, chance.sample(KEYS, chance.choice([0, 0, 1, 2])))
        ),
        "nodeSelector": chance.choice([{}, {}, {}, {ZONE: "z0"}]),
        "volumes": [
            {"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims
        ],
    }


def storage(chance, name):
    zones = [
        {"matchLabelExpressions": [{"key": ZONE, "values": chance.sample(["z0", "z1", "z2"], 2)}]}
    ]
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    waits = {
        "provisioner": "example.com/disk",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": zones,
    }

    def claim(claim_name, storage_class):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        kind = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim_name},
        }
        return kind | {"spec": spec | {"storageClassName": storage_class}}

    return [
        head | waits,
        claim("waiting", name),
        claim("unbound", ""),
        *build.volume("bound", ZONE, chance.choice(["z0", "z1"])),
    ]


def foreseen(engine, raw):
    """The nodes that the planner would let the pod use."""
    state, seen = engine.planner.state, ObservedPod.read(raw)
    probe = engine.informer.classifier.with_nodes_ruled_out(
        seen.pod._replace(scope=Scope.MANAGED), seen
    )
    if probe.obstacle:
        return set()
    entry = QueueEntry(None, [PodInfo(probe, 0)], None, None, False, True)
    filters = at_once(pod_filters.gather(state, entry, Effort()))
    passes = filters.tests(())[probe.shape] if filters else lambda _: True
    return {node.name for node in state.nodes.eligible(probe.shape.needs, ()).nodes if passes(node)}


@pytest.mark.parametrize("seed", range(3))
async def test_volumes_affinity_and_spreading_rule_out_the_same_nodes(cluster, tap, seed):
    chance, namespaces = random.Random(seed), [cluster.namespace, await cluster.other_namespace()]
    for zone in range(3):
        await cluster.add_nodes(
            f"z{zone}", racks=2, nodes=chance.randint(1, 2), labels={ZONE: f"z{zone}"}
        )
    await cluster.add_nodes("bare")
    nodes = sorted(cluster.observer.nodes)
    await cluster.patch_node(
        chance.choice(nodes), {"spec": {"taints": [{"key": "t", "effect": "NoSchedule"}]}}
    )
    for number in range(10):
        rules = {"podAntiAffinity": {REQUIRED: [term(chance, namespaces)] * (number < 2)}}
        neighbour = pod(
            f"n-{number}",
            labels={"app": chance.choice(APPS)},
            affinity=rules,
            nodeName=chance.choice(nodes),
        )
        await cluster.create(neighbour, namespace=chance.choice(namespaces))
    await cluster.create(*storage(chance, cluster.namespace))
    await tap.connect()
    tap.refuses_all = True
    # It only reads: the sandbox's own Berth has the Lease, and this one's client may not write.
    tasks = Tasks()
    engine = Engine(cluster.client.fenced(refuse_writes), tasks, Policy(SchedulerConfig()))
    tasks.start(engine.run())
    await engine.loaded.wait()

    outcomes = []
    try:
        for number in range(PROBES):
            name, labels = f"probe-{number}", {"app": chance.choice(APPS), keys.PROFILE: "berth"}
            [raw] = await cluster.create(
                pod(name, labels=labels, **constraints(chance, namespaces))
            )
            await until(lambda name=name: scheduled_condition(cluster.pod(name)).get("reason"))
            offered = {
                node for call in tap.calls("filter", name) for node in call.request["NodeNames"]
            }

            assert foreseen(engine, raw) == offered, raw["spec"]
            outcomes.append(len(offered))
    finally:
        await tasks.cancel()
    assert not any(map(node_of, cluster.pods("probe")))
    assert 0 in outcomes and len(set(outcomes)) > 3


def refuse_writes():
    raise ApiError(403, "read only")
