"""Evicts pods through the Eviction API, which honours disruption budgets."""

import asyncio
import logging

from extender.cluster.client import ApiError, Client, pauses, pod_path
from extender.planner.books import Books
from extender.planner.workload import Member

log = logging.getLogger(__name__)


async def evict(client: Client, books: Books, member: Member) -> None:
    """Tries until the pod is going. A budget may refuse for a long time."""
    pod = member.pod
    path = pod_path(pod.namespace, pod.name)
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    for delay in pauses(longest=10):
        if pod.uid not in books.members or member.pod.ending or member.pod.succeeded:
            return
        try:
            await client.post(f"{path}/eviction", eviction)
        except ApiError as error:
            log.warning("eviction failed", extra={"pod": path, "error": str(error)})
            await asyncio.sleep(delay)
        else:
            return
