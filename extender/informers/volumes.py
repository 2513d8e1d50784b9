"""The cluster's volume claims, volumes and storage classes, as far as they rule nodes out."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from extender.informers import convert
from extender.kube.client import Client
from extender.kube.watch import Watch
from extender.planner.model.objects import Term
from extender.planner.model.reasons import Code, Reason
from profiles.keys import Json
from profiles.refusal import quote
from profiles.selectors import Requirement

_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class ClaimRef(NamedTuple):
    """A PersistentVolumeClaim's namespace and name."""

    namespace: str
    name: str


class _Claim(NamedTuple):
    """What decides where a claim can be used."""

    uid: str
    volume: str
    storage_class: str
    selected_node: str
    is_deleted: bool


class _Volume(NamedTuple):
    """A PersistentVolume's node affinity, and its class while no claim has it."""

    terms: tuple[Term, ...]
    available_in: str | None


class _Class(NamedTuple):
    """A StorageClass's binding mode and allowed topologies."""

    waits_for_pod: bool
    terms: tuple[Term, ...]


class Volumes:
    """Follows the rules of kube-scheduler's VolumeBinding plugin, and leaves capacity to it."""

    def __init__(self, client: Client, on_change: Callable[[Iterable[ClaimRef]], None]) -> None:
        self._on_change = on_change
        self._claims: dict[ClaimRef, _Claim] = {}
        self._refs: dict[str, ClaimRef] = {}
        self._using: dict[tuple[str, str], set[ClaimRef]] = {}
        """The claims that name each volume, and the unbound ones that name each class."""
        self._volumes: dict[str, _Volume] = {}
        self._available: Counter[str | None] = Counter()
        self._classes: dict[str, _Class] = {}
        by_name = partial(Watch, client, key="name")
        self.watches = [
            by_name("/apis/storage.k8s.io/v1/storageclasses", self._put_class, self._set_class),
            by_name("/api/v1/persistentvolumes", self._put_volume, self._set_volume),
            Watch(client, "/api/v1/persistentvolumeclaims", self._put_claim, self._drop_claim),
        ]

    def reach(self, ref: ClaimRef) -> tuple[Term, ...] | Reason:
        """Returns the terms of which a node must meet one, if any, or why no node will do."""
        because = partial(Code.VOLUME.reason, claim=quote(ref.name))
        if (claim := self._claims.get(ref)) is None:
            return because(problem="does not exist. Create it.")
        if claim.is_deleted:
            return because(problem="is being deleted")
        if claim.volume:
            volume = self._volumes.get(claim.volume)
            return volume.terms if volume else because(problem="has lost its volume")
        storage_class = self._classes.get(claim.storage_class)
        if not (storage_class and storage_class.waits_for_pod):
            return because(problem="is not bound to a volume yet")
        if claim.selected_node:
            return (Term((), (Requirement("metadata.name", "In", (claim.selected_node,)),)),)
        # A volume that exists already may lie outside the topologies that new ones are made in.
        return () if self._available[claim.storage_class] else storage_class.terms

    def _put_claim(self, raw: Json) -> None:
        metadata, spec = raw["metadata"], raw["spec"]
        ref = self._refs[metadata["uid"]] = ClaimRef(metadata["namespace"], metadata["name"])
        selected = (metadata.get("annotations") or {}).get(_SELECTED_NODE, "")
        names = spec.get("volumeName") or "", spec.get("storageClassName") or ""
        self._set_claim(
            ref, _Claim(metadata["uid"], *names, selected, "deletionTimestamp" in metadata)
        )

    def _drop_claim(self, uid: str) -> None:
        # A list that follows a gap brings a successor of the same name before this news.
        if (
            (ref := self._refs.pop(uid, None))
            and ref in self._claims
            and self._claims[ref].uid == uid
        ):
            self._set_claim(ref, None)

    def _set_claim(self, ref: ClaimRef, claim: _Claim | None) -> None:
        if before := self._claims.pop(ref, None):
            self._using[_source(before)].discard(ref)
            if not self._using[_source(before)]:
                del self._using[_source(before)]
        if claim:
            self._claims[ref] = claim
            self._using.setdefault(_source(claim), set()).add(ref)
        if claim != before:
            self._on_change([ref])

    def _put_volume(self, raw: Json) -> None:
        spec = raw["spec"]
        terms = convert.node_terms((spec.get("nodeAffinity") or {}).get("required"))
        is_bound = raw.get("status", {}).get("phase") in ("Bound", "Released", "Failed")
        volume = _Volume(terms, None if is_bound else spec.get("storageClassName"))
        self._set_volume(raw["metadata"]["name"], volume)

    def _set_volume(self, name: str, volume: _Volume | None = None) -> None:
        before, stocked = self._volumes.pop(name, None), set(+self._available)
        if before:
            self._available[before.available_in] -= 1
        if volume:
            self._volumes[name] = volume
            self._available[volume.available_in] += 1
        sources = [("class", each) for each in stocked ^ set(+self._available) if each]
        for source in [("volume", name), *sources] if volume != before else ():
            self._on_change(list(self._using.get(source, ())))

    def _put_class(self, raw: Json) -> None:
        terms = tuple(
            Term(tuple(Requirement(e["key"], "In", tuple(e["values"])) for e in expressions), ())
            for term in raw.get("allowedTopologies") or ()
            if (expressions := term.get("matchLabelExpressions"))
        )
        waits = raw.get("volumeBindingMode") == "WaitForFirstConsumer"
        self._set_class(raw["metadata"]["name"], _Class(waits, terms))

    def _set_class(self, name: str, storage_class: _Class | None = None) -> None:
        self._classes.pop(name, None)
        if storage_class:
            self._classes[name] = storage_class
        self._on_change(list(self._using.get(("class", name), ())))


def claims_of(pod: Json) -> tuple[ClaimRef, ...]:
    """Returns the claims that an unbound pod names."""
    volumes = () if pod["spec"].get("nodeName") else pod["spec"].get("volumes") or ()
    named = (each["persistentVolumeClaim"] for each in volumes if "persistentVolumeClaim" in each)
    return tuple(ClaimRef(pod["metadata"]["namespace"], each["claimName"]) for each in named)


def _source(claim: _Claim) -> tuple[str, str]:
    return ("volume", claim.volume) if claim.volume else ("class", claim.storage_class)
