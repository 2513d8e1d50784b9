"""DRA's objects, read from any served version of `resource.k8s.io`."""

import sys
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import orjson

from profiles import counting, resources
from profiles.keys import Json

_MAX_LATER_CLAIMS = 32
"""Of one pod template. They are added up anew for each pod of the gang."""
_FINALIZER = "resource.kubernetes.io/delete-protection"

DeviceId: TypeAlias = tuple[str, str, str]
"""A driver, a pool and a device's name."""
Value: TypeAlias = tuple[str, str | int | bool]
"""An attribute's type, or `quantity` for a capacity, with its value."""


class Device(NamedTuple):
    """One device of a ResourceSlice."""

    id: DeviceId
    node: str
    """Empty for one that several nodes can reach."""
    facts: Mapping[str, Value]
    """Its attributes and capacities, by their names as the slice has them."""
    is_shareable: bool
    is_tainted: bool

    @property
    def slices(self) -> int:
        """Its compute slices, if it is a MIG device."""
        _, profile = self.facts.get("profile") or self.facts.get(f"{self.id[0]}/profile", ("", ""))
        return counting.mig_slices(str(profile))


class Slice(NamedTuple):
    """A ResourceSlice."""

    pool: tuple[str, str]
    generation: int
    devices: tuple[Device, ...]

    @classmethod
    def read(cls, raw: Json) -> "Slice":
        spec = raw["spec"]
        pool = sys.intern(spec["driver"]), sys.intern(spec["pool"]["name"])
        devices = (_device(pool, spec, each) for each in spec.get("devices") or ())
        return cls(pool, spec["pool"].get("generation", 0), tuple(devices))


class DeviceClass(NamedTuple):
    """A DeviceClass."""

    name: str
    selectors: tuple[str, ...]
    extended_resource: str
    created: str

    @classmethod
    def read(cls, raw: Json) -> "DeviceClass":
        metadata, spec = raw["metadata"], raw.get("spec") or {}
        extended = spec.get("extendedResourceName") or ""
        return cls(metadata["name"], _selectors(spec), extended, metadata["creationTimestamp"])


class Filter(NamedTuple):
    """A set of devices: those that any one of its options selects."""

    options: tuple[tuple[str, tuple[str, ...]], ...]
    """Each is a DeviceClass's name, with further selectors."""

    @classmethod
    def of_class(cls, name: str) -> "Filter":
        return cls(((name, ()),))

    @property
    def is_a_class(self) -> bool:
        return len(self.options) == 1 and not self.options[0][1]

    @property
    def widened(self) -> "Filter":
        """The same with no selectors."""
        return Filter(tuple(dict.fromkeys((name, ()) for name, _ in self.options)))

    @property
    def resource(self) -> str:
        """Its name among a node's resources, as messages show it."""
        name = " or ".join(resources.DEVICE_CLASS + name for name, _ in self.widened.options)
        if self == self.widened:
            return name
        return f"{name} (selector {zlib.crc32(repr(self.options).encode()):08x})"


class Option(NamedTuple):
    """One way to meet a request."""

    device_class: str
    selectors: tuple[str, ...]
    amount: int | None
    """None for all that a node has."""
    tolerates: bool

    @property
    def filter(self) -> Filter:
        return Filter(((self.device_class, self.selectors),))


class Request(NamedTuple):
    """One request of a claim. It has several options if it is `firstAvailable`."""

    name: str
    options: Mapping[str, Option]
    """By the name that an allocation gives each."""

    @property
    def filter(self) -> Filter:
        return Filter(tuple(dict.fromkeys(each[:2] for each in self.options.values())))


class ClaimRef(NamedTuple):
    """A ResourceClaim's namespace and name. The kind tells it from a PersistentVolumeClaim's."""

    namespace: str
    name: str
    kind: str = "ResourceClaim"


class TemplateRef(NamedTuple):
    """A ResourceClaimTemplate's namespace and name."""

    namespace: str
    name: str
    kind: str = "ResourceClaimTemplate"


class Claim(NamedTuple):
    """A ResourceClaim, without its requests for admin access, which take no device."""

    uid: str
    version: str
    requests: tuple[Request, ...]
    allocated: tuple[tuple[str, DeviceId], ...] | None
    """Each device, with the name of the option that it meets. None until it is allocated."""
    node_selector: Json | None
    reserved_for: tuple[str, ...]
    """UIDs."""
    is_deleted: bool
    is_by_scheduler: bool
    """It has the finalizer that kube-scheduler adds when it allocates."""
    objection: str

    @classmethod
    def read(cls, raw: Json) -> "Claim":
        metadata, status = raw["metadata"], raw.get("status") or {}
        allocation = status.get("allocation")
        results = ((allocation or {}).get("devices") or {}).get("results") or ()
        allocated = tuple(
            (each["request"], (each["driver"], each["pool"], each["device"]))
            for each in results
            if not each.get("adminAccess")
        )
        try:
            asked = ((raw.get("spec") or {}).get("devices") or {}).get("requests") or ()
            requests, objection = tuple(filter(None, map(_request, asked))), ""
        except ValueError as error:
            requests, objection = (), str(error)
        return cls(
            metadata.get("uid", ""),
            metadata.get("resourceVersion", ""),
            requests,
            None if allocation is None else allocated,
            (allocation or {}).get("nodeSelector"),
            tuple(each["uid"] for each in status.get("reservedFor") or ()),
            "deletionTimestamp" in metadata,
            _FINALIZER in (metadata.get("finalizers") or ()),
            objection,
        )


class PodClaim(NamedTuple):
    """One of a pod's claims."""

    ref: ClaimRef | None
    """None until the claim has been made from its template."""
    template: str = ""
    is_extended: bool = False
    """kube-scheduler made it for the pod's extended resources."""


def claims_of(pod: Json) -> tuple[PodClaim, ...]:
    """Returns a pod's claims, with the one that kube-scheduler made for its extended resources."""
    status = pod.get("status") or {}
    extended = status.get("extendedResourceClaimStatus")
    if not (pod["spec"].get("resourceClaims") or extended):
        return ()
    made = {
        e["name"]: e.get("resourceClaimName") for e in status.get("resourceClaimStatuses") or ()
    }
    found = []
    for each in (*(pod["spec"].get("resourceClaims") or ()), *filter(None, [extended])):
        name = each.get("resourceClaimName") or made.get(each["name"])
        # A status with no name says that no claim was needed.
        if name or each["name"] not in made:
            ref = ClaimRef(pod["metadata"]["namespace"], name) if name else None
            template = each.get("resourceClaimTemplateName") or ""
            found.append(PodClaim(ref, template, is_extended=each is extended))
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=256)
def templates_of(namespace: str, pod_spec: bytes) -> tuple[TemplateRef, ...]:
    """Returns the template of each claim that a pod will get, given its spec as JSON."""
    given = orjson.loads(pod_spec).get("resourceClaims")
    claims = given[:_MAX_LATER_CLAIMS] if isinstance(given, list) else ()
    names = (each.get("resourceClaimTemplateName") for each in claims if isinstance(each, dict))
    return tuple(TemplateRef(namespace, name) for name in names if name and isinstance(name, str))


def _device(pool: tuple[str, str], spec: Json, raw: Json) -> Device:
    own = raw.get("basic", raw)
    facts: dict[str, Value] = {}
    for name, typed in (own.get("attributes") or {}).items():
        facts[sys.intern(name)] = next(iter(typed.items()))
    for name, capacity in (own.get("capacity") or {}).items():
        # A capacity and an attribute may have one name.
        facts[sys.intern(f"{name} ")] = "quantity", capacity["value"]
    return Device(
        (*pool, sys.intern(raw["name"])),
        sys.intern(spec.get("nodeName") or own.get("nodeName") or ""),
        facts,
        bool(own.get("allowMultipleAllocations")),
        any(taint["effect"] != "None" for taint in own.get("taints") or ()),
    )


def _request(raw: Json) -> Request | None:
    name = raw["name"]
    if listed := raw.get("firstAvailable"):
        return Request(name, {f"{name}/{each['name']}": _option(each) for each in listed})
    exactly = raw.get("exactly", raw)
    return None if exactly.get("adminAccess") else Request(name, {name: _option(exactly)})


def _option(raw: Json) -> Option:
    mode = raw.get("allocationMode") or "ExactCount"
    if mode not in ("ExactCount", "All") or not raw.get("deviceClassName"):
        raise ValueError("has a kind of request that Berth does not know, and so cannot count")
    amount = None if mode == "All" else int(raw.get("count") or 1)
    return Option(raw["deviceClassName"], _selectors(raw), amount, bool(raw.get("tolerations")))


def _selectors(holder: Json) -> tuple[str, ...]:
    """An empty text stands for a kind of selector other than CEL, which cannot be evaluated."""
    return tuple((s.get("cel") or {}).get("expression", "") for s in holder.get("selectors") or ())
