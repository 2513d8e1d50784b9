"""The hook that notes on a new owner of pods whose work it is, and keeps that note as it is.

Anyone may name any owner in an ownerReference. So an object takes its owner's user only if its
creator is that owner's controller, and otherwise belongs to its creator.
"""

from typing import Protocol

from profiles import keys
from profiles.keys import Json
from profiles.workloads import users
from profiles.workloads.submission import Owner, OwnerRef
from webhook.patch import Patch
from webhook.review import Answer, Malformed, Request, field

CONTROLLER_MANAGER = "system:kube-controller-manager"
"""Every controller's user, where they have no service accounts of their own."""
CONTROLLERS_PREFIX = "system:serviceaccount:kube-system:"


class Ownership(Protocol):
    """The webhook's view of owners. Each method may raise `Unavailable`."""

    async def owners(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]: ...

    async def controls(self, request: Request, ref: OwnerRef) -> bool:
        """Returns whether the request's user may write this owner's status, as no tenant may."""


async def creator_of(cluster: Ownership, request: Request, owners: tuple[Owner, ...]) -> str | None:
    """Returns the user of a new object, or None if a controller makes it for an unknown one."""
    own, inherited = request.user[: users.MAX_LENGTH] or None, users.of_owners(owners)
    if not owners:
        return own
    # A pod that makes others, as Spark's driver does, shows its own token.
    if request.pod_uid == owners[0].ref.uid:
        return inherited or own
    is_built_in = request.user == CONTROLLER_MANAGER or request.user.startswith(CONTROLLERS_PREFIX)
    return inherited if is_built_in or await cluster.controls(request, owners[0].ref) else own


async def note(cluster: Ownership, request: Request) -> Answer:
    check_metadata(request.object)
    if request.operation == "CREATE":
        owners = await cluster.owners(request.namespace, OwnerRef.of(request.object["metadata"]))
        user = await creator_of(cluster, request, owners)
    else:
        check_metadata(request.old_object)
        user = (request.old_object["metadata"].get("annotations") or {}).get(keys.USER)
    patch = Patch(request.object)
    if user is None:
        patch.remove("metadata", "annotations", keys.USER)
    else:
        patch.set("metadata", "annotations", keys.USER, value=user)
    return Answer(patch.operations)


def check_metadata(holder: Json) -> None:
    """Checks the labels, annotations and owners of an object."""
    if not isinstance(metadata := holder.get("metadata"), dict):
        raise Malformed("an object with metadata is required")
    for key in ("labels", "annotations"):
        if not all(
            isinstance(text, str) for text in field(metadata, key, dict, "metadata").values()
        ):
            raise Malformed(f"the values of {key} must be strings")
    for ref in field(metadata, "ownerReferences", list, "metadata"):
        names = ("apiVersion", "kind", "name", "uid")
        if not isinstance(ref, dict) or not all(isinstance(ref.get(key), str) for key in names):
            raise Malformed(f"each of ownerReferences needs {', '.join(names)}")
