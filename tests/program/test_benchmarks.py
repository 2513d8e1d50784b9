"""What the published figures rest on."""

import asyncio
from types import SimpleNamespace

import pytest

from benchmarks import handler_times, knavigator
from benchmarks.rig import Rig

BUSY, QUIET = 800, 40


class Replayed(Rig):
    def __init__(self, seconds):
        self.seconds = list(seconds)

    async def cpu_in_a_second(self):
        return self.seconds.pop(0) if self.seconds else QUIET


@pytest.mark.parametrize(
    "seconds",
    [
        [QUIET, BUSY],
        [BUSY, QUIET, QUIET, BUSY],
        [BUSY, QUIET, BUSY, QUIET, BUSY, QUIET, BUSY],
    ],
)
async def test_a_rest_between_rounds_of_work_is_not_taken_for_its_end(seconds):
    rig = Replayed(seconds)
    await rig.settle()
    assert rig.seconds == []


def test_each_of_knavigators_groups_fills_the_cluster():
    assert [sum(group) for group in knavigator.GROUPS] == [knavigator.NODES.nodes] * 9
    assert sum(map(len, knavigator.GROUPS)) == 53


async def test_a_handlers_time_leaves_out_what_others_do_while_it_waits(monkeypatch):
    clock, noted = SimpleNamespace(now=0), []
    monkeypatch.setattr(handler_times, "time", SimpleNamespace(thread_time=lambda: clock.now))
    answer = asyncio.get_running_loop().create_future()

    def other_work():
        clock.now += 100
        answer.set_exception(LookupError())

    async def handler():
        clock.now += 1
        asyncio.get_running_loop().call_soon(other_work)
        with pytest.raises(LookupError):
            await answer
        clock.now += 2
        return "done"

    assert (await handler_times.timed(handler(), noted.append), noted) == ("done", [3])
