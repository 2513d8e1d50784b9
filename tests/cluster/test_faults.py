"""Berth is killed, lied to and cut off. The fixture checks the invariants at every event."""

import asyncio
import signal

import pytest

from berth import bypass, paths
from berth.config import apply
from berth.errors import BerthError
from berth.sandbox.sandbox import BERTH
from extender.kube.client import pod_path
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from tests.support import build, users
from tests.support.build import gang, gang_profile, one_queue, pod
from tests.support.cluster import PATIENCE, until
from tests.support.observer import notes_of

NO_LAST_BINDING = "no-binding", "pods/binding", "CREATE", "request.name == 'g-3'"


def gated(cluster, name):
    return {p["metadata"]["name"] for p in cluster.pods(name) if "schedulingGates" in p["spec"]}


async def test_a_kill_during_release_leaves_a_gang_that_starts_whole(cluster, api_relay):
    await cluster.add_nodes(racks=2, gpus=8)
    await cluster.configure(one_queue(gpu=8))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    api_relay.stall(pod_path(cluster.namespace, "g-3"))
    await cluster.create(*gang("g", 4, gpu=2, topology=build.ONE_RACK))
    await until(lambda: gated(cluster, "g") == {"g-3"})
    await cluster.create(pod("rival", gpu=2, priority=900))
    await cluster.waits("rival", "quota")

    await cluster.restart_berth()

    await cluster.running("g", 4)
    await cluster.waits("rival", "quota")
    assert len(cluster.domains_of("g")) == 1
    assert await cluster.usage() == {"any": {"gpu": 8}}


async def test_no_member_is_bound_until_all_have_their_records(cluster, api_relay):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=0))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    await cluster.create(*gang("g", 2, gpu=1))
    # As a scale-up leaves them, so that kube-scheduler need not wait for their release.
    for name in ("g-0", "g-1"):
        await cluster.patch_pod(name, {"spec": {"schedulingGates": None}})
    await until(lambda: all(keys.REASON in notes_of(each) for each in cluster.pods("g")))
    record_written = api_relay.stall(pod_path(cluster.namespace, "g-1"))

    await cluster.configure(one_queue(gpu=2))

    async def commits():
        return 'berth_wait_seconds_count{queue="main"} 1' in await cluster.read("/metrics")

    await until(commits)
    await cluster.create(pod("later"))
    await cluster.running("later")
    assert not cluster.ever_bound("g")
    record_written.set()
    await cluster.running("g", 2)


async def test_a_kill_while_binds_are_held_binds_none_and_then_all(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8))
    await tap.connect()
    let_through = tap.stall_bind("g-3")
    await cluster.create(*gang("g", 4, gpu=2))
    await until(lambda: tap.held() == {"g-0", "g-1", "g-2"})

    await cluster.restart_berth()

    await until(lambda: tap.held() == {"g-0", "g-1", "g-2"})
    assert not cluster.ever_bound("g")
    let_through.set()
    await cluster.running("g", 4)
    assert await cluster.usage() == {"any": {"gpu": 8}}


async def test_a_kill_during_eviction_leaves_no_part_of_the_gang_running(cluster, api_relay):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(profiles=[gang_profile(timeoutSeconds=2)]))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    await cluster.forbid(*NO_LAST_BINDING)
    last_eviction = f"{pod_path(cluster.namespace, 'g-2')}/eviction"
    api_relay.stall(last_eviction)
    await cluster.create(*gang("g", 4, gpu=2))
    await until(lambda: api_relay.writes(last_eviction) and not cluster.pods("g-0", "g-1"))
    assert cluster.bound("g-2")

    await cluster.restart_berth()

    await until(lambda: not cluster.bound("g"))
    await cluster.uses({"any": {"gpu": 0}})
    await until(lambda: keys.ADMISSION not in notes_of(cluster.pod("g-3")))


async def test_429s_and_500s_on_every_kind_of_write_lose_and_repeat_nothing(cluster, api_relay):
    await cluster.add_nodes(gpus=8)
    before = await cluster.configure(one_queue(gpu=0))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    await cluster.create(*gang("first", 3, gpu=2), *gang("second", 3, gpu=2))
    api_relay.fails_writes = True

    number = await cluster.configure(one_queue(gpu=6, profiles=[gang_profile("new")]))

    await cluster.running("first", 3)
    await cluster.waits("second", "quota")
    await cluster.finish("first")
    await cluster.running("second", 3)
    assert (number, (await apply.newest_first(cluster.client))[0].version) == (before + 1,) * 2
    assert await cluster.usage() == {"any": {"gpu": 6}}
    written = ("binding", "first-0", "status", "configmaps", paths.SCHEDULER, paths.SERVER)
    assert all(api_relay.failed[path, code] for path in written for code in (429, 500))


async def test_what_changed_while_every_watch_was_compacted_is_found(cluster, api_relay):
    await cluster.add_nodes("old", gpus=8)
    await cluster.configure(one_queue(gpu=1))
    await cluster.restart_berth(kubeconfig=api_relay.kubeconfig)
    await cluster.create(pod("gone", gpu=1), *gang("g", 2, gpu=4))
    await cluster.running("gone")
    lost_class = f"{paths.PRIORITY_CLASSES}/{keys.priority_class(3)}"
    watched = ("/api/v1/pods", "/api/v1/nodes", paths.CONFIGS, paths.PRIORITY_CLASSES)
    stalls = [api_relay.stall(path) for path in watched]
    api_relay.aged |= set(watched)
    api_relay.cut_watches()

    await cluster.delete("gone")
    await until(lambda: not cluster.pods("gone"))
    await cluster.client.delete("/api/v1/nodes/old-1")
    await cluster.add_nodes("new", gpus=8)
    await cluster.client.delete(lost_class)
    larger = SchedulerConfig.from_dict(one_queue(gpu=8))
    cluster.observer.expect(larger)
    await cluster.client.patch(paths.CONFIG, {"spec": larger.dump()})
    for stall in stalls:
        stall.set()

    await cluster.running("g", 2)
    await until(lambda: cluster.client.find(lost_class))
    assert cluster.nodes_of("g") == {"new-1": 2}
    assert api_relay.expired >= 3


async def test_a_bypass_frees_the_pods_of_a_server_that_was_killed(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=0))
    await cluster.create(pod("held", gpu=1, schedulingGates=[{"name": "own"}]), pod("over", gpu=1))
    await cluster.box.stop_berth(signal.SIGKILL)

    assert await bypass.turn_on(cluster.client, PATIENCE) == (2, False)

    await cluster.create(pod("new", gpu=1))
    await until(lambda: len(cluster.bound("over", "new")) == 2)
    assert cluster.pod("held")["spec"]["schedulingGates"] == [{"name": "own"}]
    with pytest.raises(BerthError, match="the bypass is off, but Berth has not taken over"):
        await bypass.turn_off(cluster.client, 0.2)
    await cluster.restart_berth()
    await cluster.uses({"any": {"gpu": 2}})


_ENDLESS_PLANNING = """
import time
from extender.planner.planner import Planner
step = Planner.step
def endless(planner, now):
    step(planner, now)
    time.sleep(0.001)
    return True
Planner.step = endless
"""


async def test_a_burst_of_jobs_is_admitted_while_planning_never_rests(cluster):
    await cluster.configure(one_queue(gpu=0))
    await users.relaunch_after(cluster.box, _ENDLESS_PLANNING)
    try:
        jobs = (build.job(f"burst-{i}", pod("x", gpu=1), 15) for i in range(20))
        await asyncio.gather(*map(cluster.create, jobs))

        await until(lambda: len(gated(cluster, "burst")) == 300)
        events = await cluster.client.items(f"/api/v1/namespaces/{cluster.namespace}/events")
        assert [each["message"] for each in events if each["reason"] == "FailedCreate"] == []
    finally:
        await cluster.box.processes.stop(BERTH, signal.SIGKILL)
