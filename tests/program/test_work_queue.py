"""The work queue: one sync at a time for a key, and no key is ever dropped."""

import asyncio

import pytest

from extender.kube.runtime import Tasks
from extender.kube.work_queue import WorkQueue


@pytest.fixture
async def tasks():
    tasks = Tasks()
    yield tasks
    await tasks.cancel()


async def test_a_key_added_during_its_sync_is_synced_once_more_and_never_twice_at_once(tasks):
    calls, begun, may_end = [], asyncio.Event(), asyncio.Event()

    async def sync(key):
        calls.append(key)
        if key == "slow":
            begun.set()
            await may_end.wait()
        return True

    queue = WorkQueue(sync)
    queue.add("slow"), queue.add("slow")
    queue.start(tasks, 4)
    await begun.wait()
    queue.add("slow"), queue.add("slow"), queue.add("other")
    await queue.wait("other", 10)
    assert calls == ["slow", "other"]

    may_end.set()
    await queue.wait("slow", 10)
    assert calls == ["slow", "other", "slow"]


async def test_a_key_that_fails_or_raises_is_tried_again_and_holds_no_worker(tasks, caplog):
    calls, outcomes = [], [False, ValueError("no"), True]

    async def sync(key):
        calls.append(key)
        if isinstance(outcome := outcomes.pop(0) if key == "bad" else True, Exception):
            raise outcome
        return outcome

    queue = WorkQueue(sync)
    queue.start(tasks, 1)
    queue.add("bad"), queue.add("good")
    await queue.wait("bad", 10)

    assert calls == ["bad", "good", "bad", "bad"]
    assert [record.msg for record in caplog.records] == ["sync failed"]


@pytest.mark.parametrize("delays", [(1000, 0.01), (0.01, 1000)])
async def test_of_two_delays_the_shorter_stands(tasks, delays):
    synced = asyncio.Event()

    async def sync(_):
        synced.set()
        return True

    queue = WorkQueue(sync)
    queue.start(tasks, 1)
    for delay in delays:
        queue.add_after("key", delay)

    assert await asyncio.wait_for(synced.wait(), 10)
