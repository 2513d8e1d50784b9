"""An engine in this process, where an event can be timed. The sandbox's own Berth is stopped."""

import asyncio

from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.runtime import Tasks, first_of
from extender.planner.model.actions import Commit, Release
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support.build import one_queue, pod
from tests.support.cluster import until


async def test_a_pod_that_goes_in_the_pause_after_its_commit_has_its_bind_call_answered(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=0))
    [created] = await cluster.create(pod("p", gpu=1))
    uid = created["metadata"]["uid"]
    await cluster.box.stop_berth()

    class Deleter:
        """Drops the pod, as the watch would. No real deletion can be the first news of a pause."""

        def stepped(self, seconds):
            pass

        def decided(self, action, now):
            if isinstance(action, Commit):
                asyncio.get_running_loop().call_soon(engine.informer.drop, uid)

    async def bind():
        await until(lambda: isinstance(engine.planner.desired(uid), Release))
        call = asyncio.create_task(engine.barrier.bind(uid, cluster.namespace, "p", "node-1"))
        await until(call.done, lambda: "the bind call is answered")
        assert call.result() == "pod p was deleted"

    async with await Client.connect(cluster.box.control_plane.kubeconfig("berth")) as client:
        tasks = Tasks()
        engine = Engine(client, tasks, Policy(SchedulerConfig.from_dict(one_queue(gpu=1))))
        engine.listeners.append(Deleter())
        tasks.start(engine.run())
        await first_of(tasks.run(), bind())
