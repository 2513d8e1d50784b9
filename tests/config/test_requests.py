from fractions import Fraction

import pytest

from profiles import node_keys, quantity
from profiles.resources import QuotaResource, pod_requests
from tests.support.build import container


def cpu_of(status=None, **spec):
    return dict(pod_requests({"spec": spec, "status": status})).get("cpu")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (".5", Fraction(1, 2)),
        ("5.", 5),
        ("+100m", Fraction(1, 10)),
        ("1E", 10**18),
        ("1E3", 1000),
        ("1e-3", Fraction(1, 1000)),
        ("1.5Gi", 3 << 29),
        ("2k", 2000),
        ("7n", Fraction(7, 10**9)),
    ],
)
def test_quantities(text, value):
    assert quantity.parse(text) == value


@pytest.mark.parametrize("text", ["", "1K", "1ki", "Gi", "1 Gi", "1e", "1e9999", "1\n", "٣"])
def test_what_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        quantity.parse(text)


def test_amounts_are_summed_and_only_then_rounded_up():
    halves = [container("a", memory="500m", cpu="100u"), container("b", memory="500m", cpu="100u")]

    assert pod_requests({"spec": {"containers": halves}}) == (
        ("cpu", 2),
        ("memory", 1),
        ("pods", 1),
    )


def test_an_init_container_counts_with_the_sidecars_before_it():
    sidecar, init = container("s", cpu=2, restartPolicy="Always"), container("i", cpu=5)
    main = [container(cpu=4)]

    assert cpu_of(containers=main, initContainers=[sidecar, init]) == 7000
    assert cpu_of(containers=main, initContainers=[init, sidecar]) == 6000
    assert cpu_of(containers=main, initContainers=[init, sidecar], overhead={"cpu": "250m"}) == 6250


def test_pod_level_requests_replace_cpu_and_memory_but_never_gpus():
    spec = {
        "containers": [container(cpu=1, gpu=2, memory=5)],
        "resources": {"requests": {"cpu": "3", "nvidia.com/gpu": "9"}},
        "overhead": {"cpu": "1"},
    }

    assert dict(pod_requests({"spec": spec})) == {
        "cpu": 4000,
        "memory": 5,
        "nvidia.com/gpu": 2,
        "pods": 1,
    }


@pytest.mark.parametrize(
    ("spec", "actual", "allocated", "reason", "counted"),
    [(1, 2, 2, None, 2), (3, 2, 2, "Deferred", 3), (1, 1, 4, None, 4), (9, 2, 2, "Infeasible", 2)],
)
def test_a_resize_counts_the_most_that_the_pod_may_hold(spec, actual, allocated, reason, counted):
    state = container(cpu=actual) | {"allocatedResources": {"cpu": str(allocated)}}
    conditions = [{"type": "PodResizePending", "reason": reason}] if reason else []

    status = {"containerStatuses": [state], "conditions": conditions}

    assert cpu_of(status, containers=[container(cpu=spec)]) == counted * 1000


def test_gpu_is_nvidias_plus_amds():
    gpu = QuotaResource.named("gpu")

    assert gpu.display(gpu.read((("amd.com/gpu", 1), ("cpu", 5), ("nvidia.com/gpu", 2)))) == 3


@pytest.mark.parametrize(
    ("labels", "key", "value"),
    [
        ({}, "market-type", "ON_DEMAND"),
        ({"kubernetes.azure.com/scalesetpriority": "spot"}, "market-type", "SPOT"),
        ({"eks.amazonaws.com/capacityType": "SPOT"}, "market-type", "SPOT"),
        ({"cloud.google.com/gke-spot": "true"}, "market-type", "SPOT"),
        ({"karpenter.sh/capacity-type": "spot"}, "market-type", "SPOT"),
        ({"karpenter.sh/capacity-type": "on-demand"}, "market-type", "ON_DEMAND"),
        ({"karpenter.sh/capacity-type": "spot", "market-type": "OWN"}, "market-type", "OWN"),
        ({"node.kubernetes.io/instance-type": "p5"}, "instance-type", "p5"),
        ({"topology.kubernetes.io/zone": "z"}, "zone", "z"),
        ({"topology.kubernetes.io/region": "r"}, "region", "r"),
        ({"cloud.google.com/gke-accelerator": "l4"}, "accelerator-type", "l4"),
        ({"nvidia.com/gpu.clique": "c.1"}, "ray.io/gpu-domain", "c.1"),
        ({}, "ray.io/node-id", "the-node"),
    ],
)
def test_derived_node_keys(labels, key, value):
    assert node_keys.of_node("the-node", labels)[key] == value
