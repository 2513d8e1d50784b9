"""Evicts one pod, so that a Job which owns it spends no retry."""

from contextlib import suppress

from extender.informers.job_pods import JOB_TRACKING
from extender.kube.client import ApiError, Client, pod_path
from profiles.keys import Json

_STRATEGIC = "application/strategic-merge-patch+json"


async def evict(client: Client, namespace: str, name: str, uid: str, *, of_job: bool) -> None:
    path = pod_path(namespace, name)
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }

    async def patch(metadata: Json) -> None:
        body = {"metadata": {"uid": uid, **metadata}}
        await client.request("PATCH", path, body, content_type=_STRATEGIC)

    if not of_job:
        await client.post(f"{path}/eviction", eviction)
        return
    # A Job counts a pod as failed only if it has this finalizer. Its own controller takes the
    # finalizer off in the same way when it scales down, so the Job spends no retry.
    await client.post(f"{path}/eviction", eviction, {"dryRun": "All"})
    try:
        await patch({"$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]})
        await client.post(f"{path}/eviction", eviction)
    except ApiError:
        # Or the Job would not hear of it if the pod ran on and succeeded.
        with suppress(ApiError):
            await patch({"finalizers": [JOB_TRACKING]})
        raise
