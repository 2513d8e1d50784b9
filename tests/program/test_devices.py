"""The counting of devices, with no cluster: selectors, pools and extended resources."""

import random

import pytest

from berth.sandbox import nodes
from berth.sandbox.nodes import DRIVER, GPU
from extender.informers import convert
from extender.informers.devices import demand
from extender.informers.devices.inventory import Inventory
from extender.informers.devices.objects import Claim, DeviceClass, Filter, Slice
from extender.informers.devices.selectors import Selector
from profiles.counting import Counted, Counting
from profiles.resources import QuotaResource
from tests.support import devices
from tests.support.devices import ask, device

OWN = f"device.attributes['{DRIVER}']"
MEMORY = f"device.capacity['{DRIVER}'].memory"
CLASS = f"deviceclass/{DRIVER}"


def slice_of(node, listed, generation=1):
    raw = nodes.resource_slice({"metadata": {"name": node, "uid": node}}, listed)
    raw["spec"]["pool"]["generation"] = generation
    return Slice.read(raw)


def with_class(**spec):
    inventory, raw = Inventory(), nodes.device_class(DRIVER, "gpu")
    raw["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    inventory.set_class(DRIVER, DeviceClass.read(raw | {"spec": raw["spec"] | spec}))
    return inventory


def counts(inventory, name, wanted=(), **allocatable):
    list(inventory.recount(wanted))
    node = convert.node({"metadata": {"name": name}, "status": {"allocatable": allocatable}})
    return inventory.equip(node).allocatable


def claim_of(*options):
    return Claim.read(devices.claim("c", *options))


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"{OWN}.productName.lowerAscii().matches('^.*h100.*$')", True),
        (f"{MEMORY}.compareTo(quantity('80Gi')) >= 0", True),
        (f"{MEMORY}.isGreaterThan(quantity('85899345920'))", False),
        (f"{OWN}.driverVersion.isGreaterThan(semver('570.9.0'))", True),
        (f"{OWN}.driverVersion.major() == 570", True),
        (f"cel.bind(a, {OWN}, a.?brand.orValue('none') == 'none')", True),
        ("has(device.attributes['other.example.com'].type)", False),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'", True),
        (f"{OWN}.absent == 'x'", None),
        (f"{OWN}.exists(name, name == 'type')", None),
        (f"{OWN}['ty' + 'pe'] == 'gpu'", None),
        (f"{OWN}.type == 'a+b.all('", False),
        ("device.driver", None),
        ("not CEL (", None),
        ("", None),
    ],
)
def test_a_selector_is_evaluated_as_kubernetes_does_or_not_at_all(text, verdict):
    raw = device("d", productName="NVIDIA H100", **{"resource.kubernetes.io/pcieRoot": "pci0"})
    raw["attributes"]["driverVersion"] = {"version": "570.86.15"}

    assert Selector(text).selects(slice_of("n", [raw]).devices[0]) is verdict


def test_only_the_newest_generation_of_a_pool_counts_and_a_tainted_device_does_not():
    inventory = with_class()
    tainted = device("c") | {"taints": [{"key": "k", "effect": "NoSchedule"}]}
    inventory.set_slice("old", slice_of("n", [device("a")]))
    inventory.set_slice("new", slice_of("n", [device("a"), device("b"), tainted], generation=2))
    assert counts(inventory, "n") == {CLASS: 2}

    inventory.set_slice("new", None)
    assert counts(inventory, "n") == {CLASS: 1}
    inventory.set_slice("old", None)
    assert counts(inventory, "n") == {}


def test_an_extended_resource_draws_on_the_same_devices_unless_a_device_plugin_serves_it():
    inventory = with_class(extendedResourceName=GPU)
    inventory.set_slice("s", slice_of("n", [device("a"), device("b")]))

    assert counts(inventory, "n") == {CLASS: 2, GPU: 2}
    assert counts(inventory, "n", **{GPU: "8"})[GPU] == 8
    assert demand.of_unallocated(inventory, claim_of(ask(2)), len).room == {CLASS: 2, GPU: 2}


def test_devices_that_serve_many_claims_take_no_room_and_are_charged():
    inventory = with_class()
    inventory.set_slice("s", slice_of("n", [device("a") | {"allowMultipleAllocations": True}]))
    counts(inventory, "n")

    found = demand.of_unallocated(inventory, claim_of(ask(3)), len)

    assert (found.room, found.choices) == ({}, [[[Counted(CLASS, 3)]]])
    assert claim_of(ask(adminAccess=True)).requests == ()
    assert claim_of(ask(allocationMode="Some")).objection


@pytest.mark.parametrize("seed", range(20))
def test_the_counts_say_that_a_claim_fits_exactly_when_enough_of_its_devices_are_free(seed):
    chance, inventory = random.Random(seed), with_class()
    models = {f"d{n}": chance.choice("ab"[: chance.randint(1, 2)]) for n in range(6)}
    inventory.set_slice("s", slice_of("n", [device(name, model=m) for name, m in models.items()]))
    asks = {m: ask(where=f"{OWN}.model == '{m}'") for m in "ab"} | {"": ask()}
    free = counts(inventory, "n", [claim_of(each).requests[0].filter for each in asks.values()])
    free, taken = dict(free), chance.sample(sorted(models), chance.randint(0, 6))
    for name in taken:
        held = claim_of(asks[chance.choice(["", models[name]])])
        held = held._replace(allocated=(("gpus", (DRIVER, "n", name)),))
        for resource, amount in demand.of_allocated(inventory, held, "n").room.items():
            free[resource] -= amount

    for model, asked in asks.items():
        left = sum(model in ("", m) for name, m in models.items() if name not in taken)
        for count in range(1, 7):
            room = demand.of_unallocated(inventory, claim_of(asked | {"count": count}), len).room
            assert all(free.get(name, 0) >= n for name, n in room.items()) == (count <= left)
    assert inventory.summary(Filter.of_class(DRIVER)).most == 6


@pytest.mark.parametrize(
    ("counts_as", "name", "covered", "gpus"),
    [
        ({}, "nvidia.com/mig-1g.10gb", [], 1),
        ({}, "nvidia.com/mig-1c.3g.40gb", [], 3),
        ({}, "nvidia.com/mig-1g.10gb", ["nvidia.com/mig-1g.10gb"], 0),
        ({}, "deviceclass/gpu.amd.com", [], 7),
        ({}, "deviceclass/compute-domain-default-channel.nvidia.com", [], 0),
        ({CLASS: {}}, CLASS, [], 0),
        ({"amd.com/gpu": {"gpu": 0.5}}, "amd.com/gpu", [], 3.5),
    ],
)
def test_what_seven_of_a_resource_count_as(counts_as, name, covered, gpus):
    gpu = QuotaResource.named("gpu")

    assert gpu.display(gpu.read(Counting(counts_as).charged([Counted(name, 7)], covered))) == gpus
