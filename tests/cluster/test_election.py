"""Two candidates for the Lease, in this process, with the sandbox's own Berth stopped."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from berth import lease, paths
from berth.lease import Holder
from berth.server.election import Election
from extender.kube.client import ApiError, Client
from extender.kube.runtime import Notifier, Tasks
from tests.support import relays
from tests.support.cluster import until

SECONDS = 2
NOTHING = {"metadata": {"generateName": "x-"}}


@pytest.fixture(scope="module")
async def vacancy(box):
    await box.stop_berth()
    yield
    box.launch_berth()
    await box.wait_for_berth()


@pytest.fixture
async def candidate(box, vacancy):
    async with AsyncExitStack() as stack:
        tasks = Tasks()

        async def stand(name, kubeconfig=box.kubeconfig, seconds=SECONDS):
            client = await stack.enter_async_context(await Client.connect(kubeconfig))
            us = Holder(name, False, f"http://{name}", "", name, "")
            election = Election(client, us, seconds, Notifier())
            election.write = lambda: client.fenced(election.fence).post(
                paths.CONFIG_MAPS, NOTHING, {"dryRun": "All"}
            )
            tasks.start(election.watch.run())
            election.tasks = tasks
            return election

        yield stand
        await tasks.cancel()
        await box.client.delete(lease.PATH)


async def test_a_leader_that_is_cut_off_stops_before_its_rival_starts(box, candidate):
    async with relays.api_relay(box.control_plane) as relay:
        first, second = await candidate("first", relay.kubeconfig), await candidate("second")
        await first.win()
        keeping = first.tasks.start(first.keep())
        await until(lambda: second.holder == first.us)
        relay.stall(lease.PATH)
        relay.stall(paths.LEASES)
        relay.cut_watches()

        await second.win()

        assert keeping.done()
        assert (first.is_ours, first.holder, second.is_ours) == (False, first.us, True)


async def test_a_process_that_stood_still_writes_nothing_before_any_timer_has_fired(candidate):
    election = await candidate("first")
    await election.win()
    await election.write()

    time.sleep(SECONDS * 3 / 4)  # noqa: ASYNC251

    with pytest.raises(ApiError, match="no longer holds the Lease"):
        await election.write()


async def test_of_several_claims_at_once_one_wins_and_a_lease_given_up_is_free_at_once(candidate):
    elections = [await candidate(f"replica-{i}", seconds=3600) for i in range(4)]
    claims = [each.tasks.start(each.win()) for each in elections]

    await asyncio.wait(claims, return_when=asyncio.FIRST_COMPLETED)

    [leader] = [each for each in elections if each.is_ours]
    await until(lambda: all(each.holder == leader.us for each in elections))
    assert sum(each.is_ours for each in elections) == 1
    await leader.stop_writing()
    await leader.give_up()
    assert await until(lambda: [each for each in elections if each.is_ours]) != [leader]


async def test_deleting_the_lease_unseats_nobody(box, candidate):
    first, second = await candidate("first", seconds=6), await candidate("second")
    await first.win()
    first.tasks.start(first.keep())
    await until(lambda: second.holder == first.us)
    rival = second.tasks.start(second.win())

    await box.client.delete(lease.PATH)

    assert Holder.of(await until(lambda: box.client.find(lease.PATH))) == first.us
    assert (first.is_ours, rival.done()) == (True, False)
