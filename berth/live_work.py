"""Finds the objects that carry a workload's settings, and changes them, with the caller's rights.

It asks only the API server, so it works for someone who may edit one namespace and nothing else.
"""

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote as in_url

from berth.errors import BerthError
from extender.informers.owners import Owners
from extender.kube.client import MERGE_PATCH, ApiError, Client
from profiles import keys
from profiles.keys import Json
from profiles.refusal import Refusal, quote
from profiles.topology import Topology
from profiles.workloads import compat, controls, gangs, users
from profiles.workloads.controls import Change, Control
from profiles.workloads.naming import Name
from profiles.workloads.submission import OwnerRef, Submission

_WRITERS = 8
_DENIED = re.compile(r".*(?:denied the request|denied request): ", re.DOTALL)


class ListedPod(NamedTuple):
    """A pod that waits or runs, with its owners and the name of its gang."""

    raw: Json
    ref: OwnerRef
    submission: Submission
    gang: str | None

    @property
    def carriers(self) -> list[OwnerRef]:
        """The owners whose labels count for it, and whose changes Berth follows, nearest first."""
        owners = self.submission.owners if self.submission.in_managed_namespace else ()
        return [owner.ref for owner in owners if users.is_noted(owner.ref)]


class Changed(NamedTuple):
    """The objects that a command changed, as `Kind/name`, and the webhook's warnings."""

    objects: list[str]
    warnings: list[str]


async def pods_in(client: Client, namespace: str) -> list[ListedPod]:
    owners, found = Owners(client), []
    for raw in await client.items(f"/api/v1/namespaces/{in_url(namespace, safe='')}/pods"):
        metadata = raw["metadata"]
        if raw["status"]["phase"] not in ("Pending", "Running"):
            continue
        pod = Submission.read(namespace, raw)
        pod = pod._replace(
            owners=await owners.chain(namespace, pod.parent),
            in_managed_namespace=pod.annotations.get(keys.INHERITS) == "true",
        )
        gang = None
        with suppress(Refusal):
            gang = gangs.gang_of(pod, Topology(), as_kueue=True)
        ref = OwnerRef("v1", "Pod", metadata["name"], metadata["uid"])
        found.append(ListedPod(raw, ref, pod, gang.name if gang else pod.labels.get(keys.GANG)))
    return found


def named(pods: list[ListedPod], name: Name) -> list[ListedPod]:
    """Returns the pod of this name, or else the pods of the gang, or else those of the owner."""

    def is_owned(pod: ListedPod) -> bool:
        group = compat.pod_group(pod.submission)
        is_grouped = group is not None and name.fits("PodGroup", group.name)
        return is_grouped or any(name.fits(*owner.ref[1:3]) for owner in pod.submission.owners)

    return (
        [pod for pod in pods if name.fits("Pod", pod.ref.name)]
        or [pod for pod in pods if name.fits("gang", pod.gang or "")]
        or list(filter(is_owned, pods))
    )


async def change(
    client: Client, namespace: str, text: str, control: Control, value: str
) -> Changed:
    """Sets a control on the named work. If Berth would refuse any of the writes, it makes none."""
    name = Name.read(text)
    where = f"{quote(name)} in namespace {quote(namespace)}"
    pods = await pods_in(client, namespace)
    targets = _targets(pods, name) or await _idle_owners(client, namespace, name)
    if not targets:
        raise BerthError(f"there is no pod, gang or owner of pods named {where}")
    if len(kinds := {ref.kind for ref in targets if name.fits(ref.kind, ref.name)}) > 1:
        spelled = " or ".join(f"{kind.lower()}/{name.name}" for kind in sorted(kinds))
        raise BerthError(f"{where} could be {spelled}. Give one of those.")
    owners, turns = Owners(client), asyncio.Semaphore(_WRITERS)
    warnings: dict[str, None] = {}

    async def write(ref: OwnerRef, params: dict[str, str]) -> None:
        # The webhook replaces this record with one that has the author and the time.
        metadata: Json = {"annotations": {control.annotation: Change(value).encode(ref.uid)}}
        metadata |= {"uid": ref.uid, "labels": {control.label: value} if control.label else {}}
        async with turns:
            path = await owners.path(namespace, ref) or ""
            sent = client.open("PATCH", path, {"metadata": metadata}, params, MERGE_PATCH)
            async with sent as response:
                warnings.update(dict.fromkeys(response.headers.getall("Warning", ())))
                stored = controls.changes_in((await response.json())["metadata"]).get(control)
        if not (stored and stored.author):
            raise BerthError(f"Berth does not manage {where}, or is bypassed")

    for params in ({"dryRun": "All"}, {}):
        writes = (write(ref, params) for ref in targets)
        for error in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(error, ApiError) and (error.status != 404 or len(targets) == 1):
                raise BerthError(_DENIED.sub("", str(error))) from None
            if error and not isinstance(error, ApiError):
                raise error
    return Changed([f"{ref.kind}/{ref.name}" for ref in targets], list(map(_text_of, warnings)))


def _targets(pods: list[ListedPod], name: Name) -> list[OwnerRef]:
    """Returns the fewest objects that cover the named pods and their gangs, and no other pod.

    An owner is preferred, since the change then holds for the pods that it makes later.
    """
    chosen = named(pods, name)
    gang_names = {pod.gang for pod in chosen} - {None}
    uids = {pod.ref.uid for pod in chosen} | {p.ref.uid for p in pods if p.gang in gang_names}
    shared = {ref for pod in pods if pod.ref.uid not in uids for ref in pod.carriers}

    def carrier(pod: ListedPod) -> OwnerRef:
        own = [ref for ref in pod.carriers if ref not in shared]
        asked = [ref for ref in own if name.fits(ref.kind, ref.name)]
        # A CronJob's later runs are other work.
        of_gang = [ref for ref in own if pod.gang and ref.kind != "CronJob"]
        return (asked or of_gang or [pod.ref])[-1]

    return list(dict.fromkeys(carrier(pod) for pod in pods if pod.ref.uid in uids))


async def _idle_owners(client: Client, namespace: str, name: Name) -> list[OwnerRef]:
    """Returns the owners of this name, which may have no pod: a suspended Job, or a CronJob."""
    found = []
    groups = {each["name"]: each for each in (await client.get("/apis"))["groups"]}
    for group, kinds in users.NOTED_KINDS.items():
        for kind in (kind for kind in kinds if group in groups and name.fits(kind, name.name)):
            ref = OwnerRef(groups[group]["preferredVersion"]["groupVersion"], kind, name.name, "")
            with suppress(ApiError):
                if path := await Owners(client).path(namespace, ref):
                    found.append(ref._replace(uid=(await client.get(path))["metadata"]["uid"]))
    return found


def _text_of(header: str) -> str:
    """Returns the text in a Warning header, which is a code, a dash and a quoted string."""
    return re.sub(r"\\(.)", r"\1", header.partition('"')[2].removesuffix('"'))
