"""An engine in this process, where an event can be timed. The sandbox's own Berth is stopped."""

import asyncio

from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.runtime import Pacer, Tasks, first_of
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.support.build import one_queue, pod
from tests.support.cluster import until


async def test_a_pod_that_goes_in_the_pause_after_its_commit_has_its_bind_call_answered(
    cluster, monkeypatch
):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=0))
    [created] = await cluster.create(pod("p", gpu=1))
    uid = created["metadata"]["uid"]
    await cluster.box.stop_berth()

    def assumed():
        return uid in engine.state.pods and engine.state.pods[uid].assumed

    class DroppingPacer(Pacer):
        async def yield_loop(self):
            # As the watch would. No real deletion can be made the first news of a pause.
            if assumed() and assumed().attempt.committing:
                engine.informer.drop(uid)

    async def bind():
        await until(assumed)
        call = asyncio.create_task(engine.barrier.bind(uid, cluster.namespace, "p", "node-1"))
        await until(call.done, lambda: "the bind call is answered")
        assert call.result() == "pod p was deleted"

    monkeypatch.setattr("extender.engine.Pacer", DroppingPacer)
    async with await Client.connect(cluster.box.control_plane.kubeconfig("berth")) as client:
        tasks = Tasks()
        engine = Engine(client, tasks, Policy(SchedulerConfig.from_dict(one_queue(gpu=1))))
        tasks.start(engine.run())
        await first_of(tasks.run(), bind())
