"""The bypass, which lets pods schedule without Berth in an outage. It needs only the API server.

The switch is a match condition on Berth's webhooks that is never true. So writing it both stops the
calls and tells any replica that runs, and the field is one that no installer manages.
"""

import asyncio
from typing import NamedTuple

from berth import paths
from berth.config import scheduler_file
from berth.errors import BerthError
from berth.manifests import webhooks
from extender.informers import job_pods
from extender.kube.client import ApiError, Client, pod_path
from extender.kube.retry import backoff
from extender.planner.model.actions import Cause
from extender.planner.model.records import EvictionRecord
from extender.writers.evictions import PodEviction
from profiles import keys
from profiles.keys import Json

_CONDITION = {"name": "bypass", "expression": "false"}
_MANAGER = "berth-bypass"
_REGISTRATION = f"{paths.WEBHOOKS}/{paths.SERVER}"
_SCHEDULER_FILE = f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}"
_STRAGGLERS = 1
"""Seconds for a pod that the webhook had already gated to be stored."""
_WRITERS = 16


class Outcome(NamedTuple):
    """The result of turning the bypass on: pods released, and whether kube-scheduler restarts."""

    released: int
    restarts_scheduler: bool
    """False where kube-scheduler is not the chart's, and must be given its new file by hand."""


def is_on(registration: Json | None) -> bool:
    hooks = registration.get("webhooks", ()) if registration else ()
    return any(_CONDITION in hook.get("matchConditions", ()) for hook in hooks)


async def turn_on(client: Client, timeout: float) -> Outcome:
    """Turns the bypass on and releases pods, even after an uninstall. It is safe to repeat."""
    is_installed = await _switch(client, is_on=True)
    if is_installed and not await _comes_to(client, is_called=False, timeout=timeout):
        raise BerthError(f"the API server still calls Berth after {timeout:g} s. Try again.")
    restarts = False
    if config_map := await client.find(_SCHEDULER_FILE):
        file = scheduler_file.without_berth(await scheduler_file.working_file(client, config_map))
        try:
            async with asyncio.timeout(timeout):
                restarts = await scheduler_file.publish(client, file)
        except TimeoutError:
            raise BerthError("the API server keeps failing Berth's writes. Try again.") from None
    released = await _release_all(client)
    if not (is_installed or config_map or released):
        raise BerthError(f"Berth is not installed in the cluster at {client.server}")
    await asyncio.sleep(_STRAGGLERS)
    return Outcome(released + await _release_all(client), restarts)


async def turn_off(client: Client, timeout: float) -> None:
    """Turns the bypass off, and waits until Berth gates pods and is the extender again."""
    if not await _switch(client, is_on=False):
        raise BerthError(f"Berth is not installed in the cluster at {client.server}")
    if not await _comes_to(client, is_called=True, timeout=timeout):
        raise BerthError(
            f"the bypass is off, but Berth has not taken over within {timeout:g} s. Until it does, "
            "new managed pods are refused. Start Berth, or run `berth bypass on`."
        )


async def _switch(client: Client, *, is_on: bool) -> bool:
    """Adds the condition to the hooks, or takes it off. Returns whether Berth is installed."""
    found = None
    for name in (paths.EXTRA_HOOKS, paths.SERVER):
        if found := await client.find(f"{paths.WEBHOOKS}/{name}"):
            hooks = [
                {"name": hook["name"], "matchConditions": [_CONDITION]}
                for hook in found["webhooks"]
                if is_on and hook["name"] != webhooks.CONFIGURATION
            ]
            await client.apply(paths.WEBHOOKS, webhooks.configuration(hooks, name), _MANAGER)
    return found is not None


async def _comes_to(client: Client, *, is_called: bool, timeout: float) -> bool:
    async def has_come() -> bool:
        marker = webhooks.probe_marker(await client.get(_REGISTRATION))
        if await webhooks.is_answered(client, marker) != is_called:
            return False
        return not is_called or "extenders" in scheduler_file.file_in(
            await client.get(_SCHEDULER_FILE)
        )

    deadline, delays = asyncio.get_running_loop().time() + timeout, backoff(0.02, 0.5)
    while asyncio.get_running_loop().time() < deadline:
        try:
            if await has_come():
                return True
        except ApiError as error:
            # A webhook that is called and is down gives a 500.
            if not (error.is_passing or error.status == 404):
                raise
        await asyncio.sleep(next(delays))
    return False


async def _release_all(client: Client) -> int:
    unbound = await client.items("/api/v1/pods", {"fieldSelector": "spec.nodeName="})
    held = [pod for pod in unbound if _release_patch(pod) or _is_pinned(pod)]
    remaining, failures = iter(held), []

    async def work() -> None:
        for pod in remaining:
            try:
                await _release(client, pod)
            except ApiError as error:
                failures.append(str(error))

    await asyncio.gather(*(work() for _ in range(_WRITERS)))
    if failures:
        raise BerthError(
            f"the bypass is on, but {len(failures)} of {len(held)} pods could not be released. "
            f"Put this right and run it again: {failures[0]}"
        )
    return sum(map(_is_gated, held))


async def _release(client: Client, pod: Json) -> None:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    path = pod_path(namespace, name)
    current: Json | None = pod
    for tries, delay in enumerate(backoff(longest=2)):
        try:
            current = await client.find(path) if tries else current
            if current and _is_pinned(current):
                uid = current["metadata"]["uid"]
                record = EvictionRecord(Cause.UNPINNED, untracked=True)
                await PodEviction(client, namespace, name, uid).run(record)
            elif current and (patch := _release_patch(current)):
                await client.patch(path, patch)
            return
        except ApiError as error:
            if tries > 8 or not (error.is_passing or error.status in (404, 409)):
                raise
            await asyncio.sleep(delay)


def _release_patch(pod: Json) -> Json | None:
    """Returns a patch that removes the gate, and the records that nothing will enforce, or None."""
    is_admitted = keys.ADMISSION in (pod["metadata"].get("annotations") or {})
    if pod["spec"].get("nodeName") or not (is_admitted or _is_gated(pod)):
        return None
    gates = [each for each in pod["spec"].get("schedulingGates", ()) if each["name"] != keys.GATE]
    return {
        "metadata": {
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "annotations": dict.fromkeys(keys.OF_THE_PLANNER),
        },
        "spec": {"schedulingGates": gates},
    }


def _is_pinned(pod: Json) -> bool:
    """Whether the pod waits on a pin. Nothing keeps its node free, so its Job must replace it."""
    is_waiting = not (pod["spec"].get("nodeName") or "deletionTimestamp" in pod["metadata"])
    return is_waiting and not _is_gated(pod) and job_pods.split(pod)[0] is not None


def _is_gated(pod: Json) -> bool:
    return {"name": keys.GATE} in pod["spec"].get("schedulingGates", ())
