"""The refusals of an owner's pods: those in its controllers' Events, and those to be expected."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote as in_url

from berth.api.prerequisites import Prerequisites
from extender.engine import Engine
from extender.informers.classifier import ObservedPod
from extender.kube.client import ApiError
from extender.kube.runtime import Pacer
from profiles import times
from profiles.keys import Json
from profiles.workloads.submission import Owner, OwnerRef
from webhook import foresight

_REASON = re.compile(r"FailedCreate(Pod)?|FailedToCreate\w*Pod")
"""The reasons of Kubernetes' own controllers, of Kubeflow's and of KubeRay."""
_WARNINGS_ON_OWNERS = {"fieldSelector": "type=Warning,involvedObject.kind!=Pod"}
_PREAMBLE = re.compile(r"^(\(combined from similar events\): )?(Error creating: )?")
_MAX_MESSAGE = 1024
_PATIENCE = 3
"""Seconds for a list of Events, which the API server has to read from etcd."""


async def latest(
    engine: Engine, namespace: str, owner: Owner, pods: Sequence[ObservedPod], past: Sequence[Json]
) -> Json | None:
    """Returns the latest refusal of a pod of this owner, or of an owner below it.

    A refusal is left out if a pod has been made since, or one of the `past` runs has ended. A
    controller that is still refused writes its Event again.
    """
    ends = (times.moment(run["ended"]) for run in past if run["ended"])
    since = int(max((*ends, *(seen.pod.created for seen in pods)), default=0))
    path, pacer = f"/api/v1/namespaces/{in_url(namespace, safe='')}/events", Pacer()
    found: list[tuple[float, OwnerRef, str]] = []
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            for event in await engine.client.items(path, _WARNINGS_ON_OWNERS):
                about, at = _about(event), _time_of(event)
                if at >= since and _REASON.fullmatch(event.get("reason") or ""):
                    chain = engine.informer.owners.watched_chain(namespace, about)
                    if owner.ref.uid in (about.uid, *(each.ref.uid for each in chain)):
                        found.append((at, about, event.get("message") or ""))
                await pacer.yield_loop()
    if not found:
        return None
    at, about, message = max(found)
    return {
        "owner": f"{about.kind.lower()}/{about.name}",
        "at": times.rfc_3339(at),
        "message": _PREAMBLE.sub("", message[:_MAX_MESSAGE]),
    }


def in_words(refused: Json) -> str:
    return f"one was refused at {refused['at']}: {refused['message']}"


async def clause(engine: Engine, namespace: str, owner: Owner, refused: Json | None) -> str | None:
    """Returns a clause on why an owner gets no pod. `refused` is what `latest` has found.

    Berth's own objection goes first, since it is by today's configuration.
    """
    found = await _objection(engine, namespace, owner)
    if found and (found.by == foresight.BERTH or not refused):
        return f"{found.by} would refuse a new one: {found.why}"
    return in_words(refused) if refused else None


async def _objection(engine: Engine, namespace: str, owner: Owner) -> foresight.Objection | None:
    """Reads the owner afresh, since no watch keeps its template."""
    owners, policy = engine.informer.owners, engine.informer.classifier.policy
    if engine.informer.namespaces.mode(namespace) != "true":
        return None
    try:
        path = await owners.path(namespace, owner.ref)
        raw = await engine.client.find(path) if path else None
        outer = await owners.chain(namespace, owner.parent)
    except ApiError:
        return None
    if raw is None:
        return None
    return await foresight.objection_to(policy, Prerequisites(engine.client), namespace, raw, outer)


def _about(event: Json) -> OwnerRef:
    about = event.get("involvedObject") or {}
    return OwnerRef(*(about.get(key) or "" for key in ("apiVersion", "kind", "name", "uid")))


def _time_of(event: Json) -> float:
    """Returns when an Event last happened, whichever of the two APIs wrote it."""
    series, created = event.get("series") or {}, event["metadata"]["creationTimestamp"]
    try:
        return times.moment(series.get("lastObservedTime") or event.get("lastTimestamp") or created)
    except ValueError:
        return 0
