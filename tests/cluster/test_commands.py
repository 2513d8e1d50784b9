import json
from pathlib import Path

import yaml

from profiles import keys
from tests.support.build import config, flavor, pod, queue

EXAMPLES = Path(__file__).parents[2] / "examples"


async def test_the_examples_run_as_the_readme_says(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)

    applied = await cluster.berth("config", "apply", "-f", EXAMPLES / "config.yaml")
    await cluster.create(yaml.safe_load((EXAMPLES / "job.yaml").read_text()))

    assert applied.status == 0
    await cluster.running("train", 12)
    status = json.loads((await cluster.berth("status", "-o", "json")).out)
    assert status["queues"][0]["usage"] == {"on-demand": {"gpu": 12}, "spot": {"gpu": 0}}
    [train] = status["workloads"]
    assert (train["namespace"], train["name"]) == (cluster.namespace, "train")
    assert (train["queue"], train["state"], train["reason"]) == ("research", "running", "")
    assert train["topology_assignments"] == [{"assignments": {"example.com/rack": "r1"}}]


async def test_status_shows_users_text_as_text(cluster):
    name = "[bold]team\x1b[2J'\"\\"
    await cluster.configure(
        config(
            [flavor("f")],
            [queue(name, {"f": {"memory_gb": 1.5}})],
            profiles=[{"schedulerName": "a'\"]"}],
        )
    )
    await cluster.create(pod("hungry", memory="2Gi", labels={keys.PROFILE: "berth"}))
    await cluster.waits("hungry", "quota")

    ran = await cluster.berth("--kubeconfig", cluster.box.kubeconfig, "status")

    assert "[bold]team\\x1b[2J'\"\\" in ran.out
    assert "\x1b" not in ran.out
    assert "needs 2 memory_gb" in ran.out


async def test_a_second_server_is_refused_and_takes_nothing_over(cluster):
    ports = (f"--{name}-port=0" for name in ("webhook", "extender", "http"))

    second = await cluster.berth("serve", "--standalone", *ports)

    assert second.status == 1
    assert second.err.startswith("error: another Berth serves this cluster")
    assert (await cluster.berth("status")).status == 0
    assert await cluster.refusal(pod("p")) is None
