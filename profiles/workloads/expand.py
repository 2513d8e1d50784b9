"""The pods that a workload's controllers would create for it at first."""

import copy
import itertools
from collections.abc import Iterator
from functools import partial

from profiles import resources
from profiles.keys import Json
from profiles.refusal import Refusal, quote
from profiles.workloads import controllers, users
from profiles.workloads.kinds import BUILT_IN, Kinds
from profiles.workloads.settings import MAX_GANG_SIZE
from profiles.workloads.submission import Owner, OwnerRef, Submission

KINDS = ("Pod", *controllers.NAMES)
_MAX_DEPTH = 8


def is_workload(manifest: Json, kinds: Kinds = BUILT_IN) -> bool:
    return manifest.get("kind") == "Pod" or _controller(manifest, kinds) is not None


def check_spelling(manifest: Json, kinds: Kinds) -> None:
    """Refuses an object whose kind is a declared one in the wrong case."""
    version, kind = str(manifest.get("apiVersion")), str(manifest.get("kind"))
    for group, name in () if is_workload(manifest, kinds) else kinds.declared:
        if (group, name.lower()) == (version.partition("/")[0], kind.lower()):
            raise Refusal(
                f"no matches for kind {quote(kind)} in version {quote(version)}. Write {name}."
            )


def pods_of(
    manifest: Json, uids: Iterator[str], kinds: Kinds = BUILT_IN
) -> list[tuple[Json, tuple[Owner, ...]]]:
    """Returns the pods that a manifest would create, each with its owners, nearest first."""
    kind = manifest.get("kind")
    if not is_workload(manifest, kinds):
        declared = (f"{name} of {group}" for group, name in kinds.declared)
        raise Refusal(
            f"{quote(kind)} is not a kind that Berth reads, in "
            f"{quote(manifest.get('apiVersion'))}. Use {', '.join((*KINDS, *declared))}, or "
            "have it declared under workload_kinds."
        )
    try:
        pods = list(itertools.islice(descend(manifest, (), uids, kinds), MAX_GANG_SIZE + 1))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise Refusal(f"this is not a valid {kind}: {why}") from None
    if len(pods) > MAX_GANG_SIZE:
        raise Refusal(
            f"this {kind} has more than {MAX_GANG_SIZE} pods, the most that can be checked"
        )
    return pods


def first_pod(
    namespace: str, owner: Json, outer: tuple[Owner, ...] = (), kinds: Kinds = BUILT_IN
) -> Submission | None:
    """Returns an owner's first pod as rules would see it in a managed namespace.

    `outer` are the owner's own owners. Returns None if it has no pods, or Berth cannot tell.
    """
    uids = itertools.chain([owner["metadata"].get("uid", "")], itertools.repeat(""))
    try:
        pod, owners = next(descend(owner, outer, uids, kinds))
        submission = Submission.read(namespace, pod)
    except (StopIteration, Refusal, IndexError, KeyError, TypeError, ValueError, AttributeError):
        return None
    creator = users.of_owners(owners[len(owners) - len(outer) - 1 :])
    return submission._replace(owners=owners, in_managed_namespace=True, creator=creator)


def _controller(raw: Json, kinds: Kinds) -> controllers.Controller | None:
    api_version, name = str(raw.get("apiVersion")), str(raw.get("kind"))
    declared = kinds.declared.get((api_version.partition("/")[0], name))
    return (
        partial(controllers.of_declared, declared)
        if declared
        else controllers.of(api_version, name)
    )


def descend(
    raw: Json, owners: tuple[Owner, ...], uids: Iterator[str], kinds: Kinds
) -> Iterator[tuple[Json, tuple[Owner, ...]]]:
    """Yields an object's pods one by one. Unlike `pods_of`, it words no manifest's faults."""
    metadata = raw["metadata"]
    name = metadata.get("name") or metadata["generateName"]
    raw = raw | {"metadata": metadata | {"name": name, "uid": next(uids)}}
    if raw["kind"] == "Pod":
        raw = copy.deepcopy(raw | {"spec": resources.with_default_requests(raw["spec"])})
        raw["spec"].setdefault("terminationGracePeriodSeconds", 30)
        yield raw, owners
        return
    ref = OwnerRef(raw["apiVersion"], raw["kind"], name, raw["metadata"]["uid"])
    if (controller := _controller(raw, kinds)) is None or len(owners) > _MAX_DEPTH:
        raise ValueError(f"Berth cannot tell what pods {ref.kind} {quote(name)} makes")
    owners = (Owner.read(ref, raw, kinds.of(ref.api_version, ref.kind)), *owners)
    reference = {"apiVersion": ref.api_version, "kind": ref.kind, "name": name, "uid": ref.uid}
    for index, child in enumerate(controller(raw)):
        child["metadata"] |= {"name": f"{name}-{index}", "ownerReferences": [reference]}
        yield from descend(child, owners, uids, kinds)
