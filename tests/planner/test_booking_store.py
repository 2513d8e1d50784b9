"""The ConfigMap that carries the booked nodes from one leader to the next."""

from types import SimpleNamespace

import pytest

from extender.kube.runtime import Tasks
from extender.writers.booking_store import NAME, BookingStore


class OneConfigMap:
    """Stands for the API server."""

    def __init__(self, stored=None):
        self.stored, self.writes = stored, []

    async def find(self, path):
        return self.stored

    async def post(self, path, body):
        await self.request("POST", path, body)

    async def request(self, method, path, body):
        self.stored = body
        self.writes.append(method)


async def loaded(client, nodes=None):
    store = BookingStore(client, SimpleNamespace(booked_nodes=lambda: dict(nodes)))
    await store.load()
    return store


async def test_only_a_change_is_written_and_the_next_leader_reads_it():
    client, nodes = OneConfigMap(), {}
    store, tasks = await loaded(client, nodes), Tasks()
    store.queue.start(tasks, 1)

    for change in ({}, {"paper": ["a"]}, {}, {"paper": ["a", "b"]}):
        nodes |= change
        store.sync()
        await store.queue.wait(NAME, 60)
    await tasks.cancel()

    assert client.writes == ["POST", "PUT"]
    assert (await loaded(client)).stored == {"paper": ["a", "b"]}


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"format": 1, "nodes": []}', '{"format": 2, "nodes": {"paper": ["a"]}}']
)
async def test_a_record_that_cannot_be_read_is_passed_over_with_a_warning(text, caplog):
    store = await loaded(OneConfigMap({"data": {"nodes.json": text}}))

    assert (store.stored, caplog.messages) == ({}, ["reserved nodes are chosen afresh"])
