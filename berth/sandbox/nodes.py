"""The sandbox's Node objects, made from a short description."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from berth.errors import BerthError
from extender.kube.client import Client
from profiles import quantity, selectors
from profiles.keys import Json
from profiles.refusal import quote, suggest

RACK = "example.com/rack"
GPU = "nvidia.com/gpu"
_MAX_NODES = 10_000
_MAX_DEVICES = 128
DRA = "/apis/resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
"""The name of NVIDIA's driver, and of its DeviceClass for whole GPUs."""


@dataclass(frozen=True)
class NodeGroup:
    """A group of identical nodes, optionally in racks."""

    name: str = "node"
    racks: int = 0
    """The number of racks. With none, the nodes have no rack label."""
    nodes: int = 1
    """The number of nodes in each rack."""
    gpus: int = 0
    dra_gpus: int = 0
    """GPUs that a ResourceSlice offers, as NVIDIA's DRA driver does, and no device plugin."""
    gpu_memory: str = "80Gi"
    """The capacity `memory` of each of those."""
    cpu: str = "64"
    memory: str = "512Gi"
    pods: int = 110
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "NodeGroup":
        """Parses a description such as `racks=2,nodes=4,gpus=8,label:instance-type=h100`."""
        kinds = {f.name.replace("_", "-"): f.type for f in fields(cls) if f.name != "labels"}
        given: dict[str, Any] = {}
        labels = {}
        try:
            for key, equals, value in (part.strip().partition("=") for part in text.split(",")):
                if not equals:
                    raise ValueError(f"{quote(key)} is not KEY=VALUE")
                if key.startswith("label:"):
                    labels[key.removeprefix("label:")] = value
                elif key not in kinds:
                    hint = suggest(key, [*kinds, "label:KEY"])
                    raise ValueError(f"{quote(key)} is not a key. {hint}")
                elif kinds[key] is int and not (value.isascii() and value.isdigit()):
                    raise ValueError(f"{key} must be a whole number, not {quote(value)}")
                else:
                    given[key.replace("-", "_")] = int(value) if kinds[key] is int else value
            return cls(**given, labels=labels)
        except ValueError as error:
            raise BerthError(f"--nodes {quote(text)}: {error}") from None

    def __post_init__(self) -> None:
        quantity.parse(self.cpu)
        quantity.parse(self.memory)
        quantity.parse(self.gpu_memory)
        if self.dra_gpus > _MAX_DEVICES:
            raise ValueError(f"dra-gpus may be at most {_MAX_DEVICES}")
        if max(self.racks, 1) * self.nodes > _MAX_NODES:
            raise ValueError(f"a group may have at most {_MAX_NODES} nodes")
        for key, value in self.labels.items():
            if not (selectors.is_label_key(key) and selectors.is_label_value(value)):
                raise ValueError(f"{quote(f'{key}={value}')} is not a valid label")

    def manifests(self) -> Iterator[Json]:
        prefix = "" if self.name == "node" else f"{self.name}-"
        for rack in [f"{prefix}r{number}" for number in range(1, self.racks + 1)] or [""]:
            # The second label is NVIDIA's for an NVLink domain, and gives ray.io/gpu-domain.
            where = {RACK: rack, "nvidia.com/gpu.clique": rack} if rack else {}
            for number in range(1, self.nodes + 1):
                yield self._manifest(f"{rack or self.name}-{number}", where)

    def devices(self) -> list[Json]:
        memory = {"memory": {"value": self.gpu_memory}}
        facts = ({"type": {"string": "gpu"}, "index": {"int": n}} for n in range(self.dra_gpus))
        return [
            {"name": f"gpu-{number}", "attributes": attributes, "capacity": memory}
            for number, attributes in enumerate(facts)
        ]

    def _manifest(self, name: str, where: Mapping[str, str]) -> Json:
        capacity = {"cpu": self.cpu, "memory": self.memory, "pods": str(self.pods)}
        if self.gpus:
            capacity[GPU] = str(self.gpus)
        labels = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            **where,
            **self.labels,
        }
        return {
            "metadata": {"name": name, "labels": labels},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }


def resource_slice(node: Json, devices: list[Json], driver: str = DRIVER) -> Json:
    """Returns a slice of a created node's devices. As a driver's does, it goes with the node."""
    name = node["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    return {
        "metadata": {"generateName": f"{name}-", "ownerReferences": [owner]},
        "spec": {"driver": driver, "nodeName": name, "pool": pool, "devices": devices},
    }


def device_class(name: str, device_type: str, driver: str = DRIVER) -> Json:
    test = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{device_type}'"
    head = {"apiVersion": DRA.removeprefix("/apis/"), "kind": "DeviceClass"}
    return head | {
        "metadata": {"name": name},
        "spec": {"selectors": [{"cel": {"expression": test}}]},
    }


async def create(client: Client, groups: Iterable[NodeGroup]) -> None:
    manifests = [(group, manifest) for group in groups for manifest in group.manifests()]
    names = [manifest["metadata"]["name"] for _, manifest in manifests]
    if len(set(names)) < len(names):
        raise BerthError("two groups of nodes have the same name. Give each its own name=NAME.")
    if any(group.dra_gpus for group, _ in manifests):
        gpus = device_class(DRIVER, "gpu")
        # As NVIDIA's class has it. The API server drops it unless DRAExtendedResource is on.
        gpus["spec"]["extendedResourceName"] = GPU
        if await client.find(DRA) is None:
            raise BerthError("dra-gpus needs Kubernetes 1.34 or later. Use gpus instead.")
        await client.apply(f"{DRA}/deviceclasses", gpus)
    remaining = iter(manifests)

    async def work() -> None:
        for group, manifest in remaining:
            node = await client.post("/api/v1/nodes", manifest)
            if group.dra_gpus:
                await client.post(f"{DRA}/resourceslices", resource_slice(node, group.devices()))

    await asyncio.gather(*(work() for _ in range(8)))
