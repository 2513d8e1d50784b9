"""The ConfigMap with the nodes that Berth has chosen for each advance reservation.

Without it a new leader might choose others, and preempt work that was never kept off them.
"""

import logging

import orjson

from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from extender.kube.work_queue import WorkQueue
from extender.planner.planner import Planner
from profiles import keys

log = logging.getLogger(__name__)

FORMAT = 1
NAME = "berth-reservations"
_CONFIG_MAPS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/configmaps"
_FILE = "nodes.json"


class BookingStore:
    """Reads the stored choice once, and then keeps it equal to the planner's."""

    def __init__(self, client: Client, planner: Planner) -> None:
        self._client, self._planner = client, planner
        self.stored: dict[str, list[str]] = {}
        self.queue = WorkQueue(self._write)

    async def load(self) -> None:
        async def read() -> None:
            if raw := await self._client.find(f"{_CONFIG_MAPS}/{NAME}"):
                record = orjson.loads(raw["data"][_FILE])
                if record["format"] != FORMAT:
                    raise ValueError(f"it is of format {record['format']}, from a newer Berth")
                self.stored = {name: list(map(str, own)) for name, own in record["nodes"].items()}

        try:
            await retry(read, "read the reserved nodes", if_refused=False)
        except (ApiError, ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("reserved nodes are chosen afresh", extra={"error": str(error)})

    def sync(self) -> None:
        self.queue.add(NAME)

    async def _write(self, _: str) -> bool:
        if (nodes := self._planner.booked_nodes()) == self.stored:
            return True
        text = orjson.dumps({"format": FORMAT, "nodes": nodes}).decode()
        body = {"metadata": {"name": NAME}, "data": {_FILE: text}}
        try:
            if await self._client.find(f"{_CONFIG_MAPS}/{NAME}"):
                await self._client.request("PUT", f"{_CONFIG_MAPS}/{NAME}", body)
            else:
                await self._client.post(_CONFIG_MAPS, body)
        except ApiError as error:
            log.warning("write failed", extra={"config_map": NAME, "error": str(error)})
            return False
        self.stored = nodes
        return True
