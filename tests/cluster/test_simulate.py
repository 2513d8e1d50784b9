"""`berth simulate` on the history and the nodes of the real control plane."""

import json
import math
import sys
import time
from datetime import UTC, datetime

from profiles import keys
from tests.support import build
from tests.support.build import ONE_RACK, PREEMPTS, job, pod
from tests.support.cluster import until
from tests.support.commands import run


async def clock_passes(moment):
    await until(lambda: time.time() > moment)


async def test_the_history_replays_as_it_ran_and_under_another_configuration(cluster, tmp_path):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    unmanaged = pod("other", gpu=3, nodeName=max(cluster.observer.nodes))
    await cluster.create(unmanaged, namespace=await cluster.other_namespace())
    await cluster.configure(build.one_queue(gpu=17, preemption=PREEMPTS))
    since = time.time()
    notes = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}
    await cluster.create(job("low", pod("", gpu=8), 2, notes=notes))
    await cluster.running("low", 2)
    # Kubernetes gives times of creation in whole seconds, and the replay needs their order.
    await clock_passes(math.ceil(time.time()))
    await cluster.create(pod("high", gpu=8, priority=9), pod("huge", gpu=9))
    first_run = time.time() - since
    await cluster.running("high")
    await cluster.finish("high")
    await cluster.running("low", 2)
    await clock_passes(time.time() + first_run)

    (proposed := tmp_path / "large.json").write_text(json.dumps(build.one_queue(gpu=32)))
    given = f"--since={datetime.fromtimestamp(since, UTC)}", f"--file={proposed}", "-ojson"
    env = {"KUBECONFIG": str(cluster.box.kubeconfig)}
    ran = await run(sys.executable, "-m", "berth", "simulate", *given, env=env)
    assert ran.status == 0, ran.err
    answer = json.loads(ran.out)
    active, large = answer["scenarios"]
    assert (active["name"], active["nodes"], active["gpus"]) == ("active", 4, 29)
    assert [row["name"] for row in active["sizes"]] == ["5 to 8", "9 to 32"]
    assert active["outcomes"]["finished"] == large["outcomes"]["finished"] == 2
    assert [each["preemptions"] for each in (answer["recorded"], active, large)] == [1, 1, 0]
    assert active["sizes"][1]["wait_seconds"]["max"] > large["wait_seconds"]["max"] == 0
    assert "waiting now are left out, as their run times are unknown: 1" in ran.err

    ran = await cluster.berth("simulate", "--since=2999-01-01")
    assert (ran.status, "there is nothing to replay" in ran.err) == (1, True)
