"""A cancellation that comes with the news that a task waits for still ends the task."""

import asyncio
from unittest import mock

from extender.engine import Engine
from extender.kube.runtime import Tasks
from extender.writers import accounts
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support.build import one_queue


class News(asyncio.Event):
    def __init__(self):
        super().__init__()
        self.is_awaited = asyncio.Event()

    async def wait(self):
        self.is_awaited.set()
        await super().wait()
        self.on_wake()


async def test_the_accounts_stop_when_a_report_comes_as_the_term_ends(monkeypatch):
    monkeypatch.setattr(accounts, "_LEAST_REST", 0)
    policy = Policy(SchedulerConfig.from_dict(one_queue()))
    books = Engine(mock.Mock(), Tasks(), policy).accounts
    books.save = mock.AsyncMock(side_effect=[0, asyncio.CancelledError])
    books._has_news = news = News()
    task = asyncio.create_task(books.run())
    news.on_wake = task.cancel
    await news.is_awaited.wait()

    news.set()
    await asyncio.wait([task])

    assert books.save.await_count == 1
