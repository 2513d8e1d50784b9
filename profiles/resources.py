"""The resources that a pod requests, and how the configuration's resource names measure them.

Amounts are integers in kube-scheduler's units: millicores for CPU, whole units for the rest.
Only the configuration's `gpu` is finer.
"""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from profiles import quantity
from profiles.keys import Json

Requests: TypeAlias = tuple[tuple[str, int], ...]
"""Amounts sorted by resource name, with no zeros, so that equal requests compare equal."""

_GIB = 2**30
GPU, GPU_PARTS = "gpu", 7000
"""Quota counts a GPU in so many parts, so that a MIG slice's sevenths and three decimals are exact.

A request under the name `gpu` is in those parts. `profiles.counting` adds it to what is charged.
"""
DEVICE_CLASS = "deviceclass/"
"""The prefix that makes a DRA DeviceClass's name the name of a resource."""
GPU_CLASSES = tuple(
    DEVICE_CLASS + n for n in ("gpu.nvidia.com", "vfio.gpu.nvidia.com", "gpu.amd.com")
)
MIG_CLASS, MIG_PREFIX = f"{DEVICE_CLASS}mig.nvidia.com", "nvidia.com/mig-"
ALIASES = {
    "memory_gb": ("memory",),
    "gpu": ("nvidia.com/gpu", "amd.com/gpu"),
    "tpu": ("google.com/tpu",),
}
_ACCELERATOR_PREFIXES = (
    *ALIASES["gpu"],
    *ALIASES["tpu"],
    *GPU_CLASSES,
    MIG_CLASS,
    MIG_PREFIX,
    "aws.amazon.com/neuron",
    "habana.ai/gaudi",
    "gpu.intel.com/",
)


class QuotaResource(NamedTuple):
    """A resource as the configuration names it."""

    name: str
    counts: tuple[str, ...]
    unit: int
    """Scheduler units in one unit of the configuration."""

    @classmethod
    def named(cls, name: str) -> "QuotaResource":
        if name == GPU:
            return cls(name, (*ALIASES[GPU], GPU), GPU_PARTS)
        return cls(name, ALIASES.get(name, (name,)), {"cpu": 1000, "memory_gb": _GIB}.get(name, 1))

    def scale(self, counted: str) -> int:
        """Returns how many of its scheduler units one unit of a resource in `counts` makes."""
        return GPU_PARTS if self.name == GPU != counted else 1

    def read(self, requests: Iterable[tuple[str, int]]) -> int:
        return sum(amount * self.scale(name) for name, amount in requests if name in self.counts)

    def total(self, amounts: Mapping[str, float]) -> float:
        return sum(amounts.get(name, 0) * self.scale(name) for name in self.counts)

    def hours(self, amount: float) -> int | float:
        """Returns scheduler units times seconds as resource-hours, to six decimals."""
        hours = round(amount / self.unit / 3600, 6)
        return int(hours) if hours == int(hours) else hours

    def exactly(self, quota: str | int | float) -> Fraction:
        """Returns an amount of the configuration in scheduler units."""
        value = quantity.parse(str(quota))
        # `memory_gb: 64Gi` says its own unit.
        in_bytes = self.name == "memory_gb" and isinstance(quota, str) and quota[-1].isalpha()
        return value if in_bytes else value * self.unit

    def limit(self, quota: str | int | float) -> int:
        """Returns a quota in scheduler units, rounded down so that it is never exceeded."""
        return math.floor(self.exactly(quota))

    def display(self, amount: int) -> int | float:
        value = Fraction(amount, self.unit)
        return int(value) if value.denominator == 1 else round(float(value), 3)


def is_accelerator(resource: str) -> bool:
    return resource.startswith(_ACCELERATOR_PREFIXES)


@lru_cache(maxsize=4096)
def accelerators(requests: Requests) -> int:
    return sum(amount for name, amount in requests if is_accelerator(name))


def describe(requests: Requests) -> str:
    """Returns the requests in words, such as `4 cpu, 16 GiB memory, 1 nvidia.com/gpu`."""
    words = [
        f"{QuotaResource.named('memory_gb').display(amount)} GiB memory"
        if name == "memory"
        else f"{QuotaResource.named(name).display(amount)} {name}"
        for name, amount in requests
        if name != "pods"
    ]
    return ", ".join(words) or "a pod slot"


def node_allocatable(node: Json) -> dict[str, int]:
    return _in_scheduler_units(_in_milli(node.get("status", {}).get("allocatable")))


def read_list(amounts: Mapping[str, str] | None) -> Requests:
    return tuple(
        sorted(item for item in _in_scheduler_units(_in_milli(amounts)).items() if item[1])
    )


def with_default_requests(spec: Json) -> Json:
    """Returns a template's spec with requests filled in from limits, as the API server would."""

    def filled(container: Json) -> Json:
        given = container.get("resources") or {}
        requests = (given.get("limits") or {}) | (given.get("requests") or {})
        return container | {"resources": given | {"requests": requests}}

    kinds = ("containers", "initContainers")
    return spec | {kind: [filled(each) for each in spec[kind]] for kind in kinds if spec.get(kind)}


def pod_requests(pod: Json) -> Requests:
    """Returns the pod's effective requests as kube-scheduler counts them, including `pods: 1`."""
    spec, status = pod["spec"], pod.get("status") or {}
    reported = {
        entry["name"]: entry
        for kind in ("containerStatuses", "initContainerStatuses")
        for entry in status.get(kind) or ()
    }
    infeasible = any(
        condition.get("type") == "PodResizePending" and condition.get("reason") == "Infeasible"
        for condition in status.get("conditions") or ()
    )

    def while_running(container: Json) -> dict[str, int]:
        # During a resize the container may hold its old size, its new one or neither yet.
        state = reported.get(container.get("name"))
        if state is None or state.get("resources") is None:
            return _asked(container)
        sizes = [_asked(state), _in_milli(state.get("allocatedResources"))]
        return _largest(sizes if infeasible else [*sizes, _asked(container)])

    sidecars: dict[str, int] = {}
    peaks = []
    for container in spec.get("initContainers") or ():
        if is_sidecar(container):
            sidecars = _total([sidecars, while_running(container)])
        else:
            peaks.append(_total([sidecars, _asked(container)]))
    steady = _total([sidecars, *map(while_running, spec.get("containers") or ())])
    effective = _largest([steady, *peaks])
    for name, amount in _asked(spec).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            effective[name] = amount
    whole = _in_scheduler_units(_total([effective, _in_milli(spec.get("overhead"))]))
    whole["pods"] = 1
    return tuple(sorted(item for item in whole.items() if item[1] > 0))


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _asked(holder: Json) -> dict[str, int]:
    return _in_milli((holder.get("resources") or {}).get("requests"))


def _in_milli(amounts: Mapping[str, str] | None) -> dict[str, int]:
    return {name: quantity.milli(text) for name, text in (amounts or {}).items()}


def _in_scheduler_units(milli: Mapping[str, int]) -> dict[str, int]:
    return {name: value if name == "cpu" else -(-value // 1000) for name, value in milli.items()}


def _total(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _largest(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    largest: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            largest[name] = max(largest.get(name, 0), amount)
    return largest
