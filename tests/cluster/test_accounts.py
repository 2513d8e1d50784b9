"""Usage, history and budgets on the real control plane, through kills."""

import asyncio
import csv
import io
import json
import os
import signal
import time
from pathlib import Path

import pytest

import berth
from berth import paths
from extender.accounting import formats
from extender.informers.pods import PodInformer
from extender.kube.runtime import Tasks
from extender.planner.model.actions import Metered
from extender.planner.model.objects import Pod, Shape
from extender.planner.planner import Planner
from extender.writers import account_store, accounts
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.times import DAY
from tests.support import build
from tests.support.build import job, pod, sharer
from tests.support.cluster import until

HEAD = f"{paths.CONFIG_MAPS}/{account_store.HEAD}"


async def outcomes(cluster, *names):
    async def have_ended():
        runs = (await cluster.data("history", "-n", cluster.namespace))["runs"]
        ended = {run["name"]: run for run in runs[::-1] if run["ended"]}
        return ended.keys() >= set(names) and ended

    return await until(have_ended)


async def stored_after(cluster, moment):
    async def is_stored():
        return json.loads((await cluster.client.get(HEAD))["data"]["head.json"])["through"] > moment

    await until(is_stored)


async def test_usage_agrees_with_the_clock_across_kills(cluster):
    await cluster.add_nodes(gpus=64)
    await cluster.configure(build.one_queue())
    await cluster.create(pod("long", gpu=60), pod("short", gpu=1))
    await until(lambda: len(cluster.bound("long", "short")) == 2)
    began = time.time()
    await cluster.create(pod("first"))
    await stored_after(cluster, began)

    await cluster.box.stop_berth(signal.SIGKILL)
    await cluster.finish("short")
    short = time.time() - began
    await cluster.restart_berth()
    await cluster.restart_berth()
    again = time.time()
    await cluster.create(pod("news"))
    await stored_after(cluster, again)
    await cluster.restart_berth()
    await cluster.finish("long", phase="Failed")
    long = time.time() - began
    ended = await outcomes(cluster, "long", "short")
    await cluster.restart_berth()

    [row] = (await cluster.data("usage", "-n", cluster.namespace))["rows"]
    # A pod that ended unseen has only its own timestamps, in whole seconds.
    assert row["gpu_hours"] * 3600 == pytest.approx(60 * long + short, abs=60 * 0.5 + 1)
    assert (row["queue"], row["flavor"], row["own_gpu_hours"]) == ("main", "any", row["gpu_hours"])
    assert await outcomes(cluster) == ended
    assert [ended[name]["outcome"] for name in ("short", "long")] == ["succeeded", "failed"]

    every = (await cluster.data("history", "-n", cluster.namespace))["runs"]
    latest = await cluster.data("history", "-n", cluster.namespace, "--limit", "2")
    assert [run["name"] for run in every[:2]] == ["long", "news"]
    assert (latest["runs"], latest["omitted"]) == (every[:2], 2)


async def test_history_names_the_preemptor_and_explain_and_the_log_use_it(cluster):
    await cluster.add_nodes(gpus=8)
    given = build.cohort(sharer("a", 2), sharer("b", 6, reclaim="any"))
    given["scheduling_rules"][0]["user_label"] = "who"
    await cluster.configure(given)
    a, b = {"team": "a", "who": "ann"}, {"team": "b"}
    await cluster.create(
        job("victim", pod("x", gpu=4, labels=a), 2, notes={"berth.dev/gang-size": "all"})
    )
    await cluster.running("victim", 2)
    await cluster.create(job("sweep", pod("x", gpu=1, labels=b), 3))
    await cluster.running("sweep", 3)
    await cluster.waits("victim", "quota")

    told = await cluster.berth("explain", "victim", "-n", cluster.namespace)
    assert "Earlier:" in told.out and "2 preempted (preempted by " in told.out
    await cluster.finish("sweep")
    runs = await outcomes(cluster, "victim", "sweep")
    assert (runs["sweep"]["outcome"], runs["sweep"]["counts"]) == ("succeeded", {"succeeded": 3})
    assert (runs["victim"]["user"], runs["victim"]["policy"]) == ("ann", "reclaim_within_cohort")
    assert runs["victim"]["preempted_by"].startswith(f"{cluster.namespace}/sweep-")
    assert (
        "3 succeeded" in (await cluster.berth("explain", "job/sweep", "-n", cluster.namespace)).err
    )
    logged = await until(lambda: cluster.log("run ended")[1:] and cluster.log("run ended"))
    assert [line["run"] for line in logged if line["run"]["namespace"] == cluster.namespace][
        :1
    ] == [runs["victim"]]

    table = await cluster.berth("usage", "--by", "user", "-n", cluster.namespace, "-o", "csv")
    [ann] = [row for row in csv.DictReader(io.StringIO(table.out)) if row["user"] == "ann"]
    assert float(ann["borrowed_gpu_hours"]) == pytest.approx(
        float(ann["gpu_hours"]) * 6 / 8, rel=0.1
    )
    assert 0 < float(ann["preempted_gpu_hours"]) <= float(ann["gpu_hours"])
    for command in ("usage", "history"):
        assert "ann" in (await cluster.berth(command, "-n", cluster.namespace)).out
    sdk = berth.Client(cluster.box.kubeconfig)
    assert [run["name"] for run in sdk.history("job/sweep", namespace=cluster.namespace)] == [
        "sweep"
    ]
    assert [row["queue"] for row in sdk.usage(by=["queue"], namespace=cluster.namespace)] == [
        "a",
        "b",
    ]
    for flag, value, fix in (("--by", "users", "'user'"), ("--since", "7", "7d")):
        refused = await cluster.berth("usage", flag, value)
        assert refused.status and fix in refused.err and "Traceback" not in refused.err


async def test_a_spent_budget_outlasts_a_kill_and_shows_everywhere(cluster, tmp_path):
    await cluster.add_nodes(gpus=64)
    name = cluster.namespace
    given = build.tree(build.branch("lab", gpus=64), build.leaf(name, "lab"))
    await cluster.configure(given)
    await cluster.create(
        pod("spender", gpu=64, labels={"team": name}), pod("next", gpu=1, labels={"team": name})
    )
    await cluster.running("spender")
    await cluster.restart_berth()
    given["cohorts"][0]["budget"] = {"gpu_hours": 0.01}
    (tmp_path / "f").write_text(json.dumps(given))

    tried = await cluster.berth("config", "apply", "--dry-run", "-f", str(tmp_path / "f"))
    assert f"Would keep back {name}/next: cohort 'lab' has spent" in tried.out
    await cluster.configure(given)
    await cluster.finish("spender")
    await cluster.restart_berth()

    await cluster.waits("next", "cohort 'lab' has spent its budget of 0.01 gpu-hours a month")
    assert "0.01 gpu-hours a month" in (await cluster.berth("status")).out
    assert 'berth_budget_limit_hours{kind="cohort",name="lab"' in await cluster.read("/metrics")
    [lab] = (await cluster.status())["cohorts"]
    [row] = (await cluster.data("usage", "-n", name))["rows"]
    assert lab["budget"]["hours"]["gpu"]["spent"] == pytest.approx(row["gpu_hours"], abs=64 / 3600)


async def test_the_example_organisation_divides_the_cluster_as_the_manual_says(cluster):
    await cluster.add_nodes(gpus=32)
    example = SchedulerConfig.from_yaml(
        Path(__file__).parents[2] / "examples/organisation.yaml"
    ).to_dict()
    for each in example["scheduling_rules"][:3]:
        each["selector"][0]["key"] = "team"
    await cluster.configure(example)

    await cluster.create(job("sweep", pod("x", gpu=2, labels={"team": "vision"}), 12))

    await cluster.running("sweep", 8)
    status = (await cluster.berth("status")).out
    assert "company" in status and "    vision" in status and "allows each user" in status


class Leader:
    """The accounts alone, on the real API server, under a clock that the test moves."""

    def __init__(self, client, now):
        self.now, planner = now, Planner(Policy(SchedulerConfig()))
        informer = PodInformer(client, planner, Tasks(), lambda: self.now, print, print, print)
        self.accounts = accounts.Accounts(client, planner, informer, lambda: self.now)

    async def start(self):
        await self.accounts.load()
        await self.accounts.take_over()
        return self

    def run_pods(self, count, seconds):
        shape = Shape((("nvidia.com/gpu", 1),))
        pods = [Pod(uid := os.urandom(16).hex(), "ns", uid, shape, user=uid) for _ in range(count)]
        for is_running in (True, False):
            for each in pods:
                self.accounts.note(Metered(each, "q", (), is_running, None, self.now))
            self.now += seconds * is_running

    async def totals(self):
        problems = []
        hours = sum([row["gpu"][0] async for _, row in self.accounts.usage(0, problems)])
        runs = [run async for run in self.accounts.history(0, "", problems)]
        return round(hours), len(runs), problems


@pytest.fixture
async def alone(cluster):
    """The accounts' ConfigMaps, with no Berth running."""
    await cluster.box.stop_berth()
    selector = {"labelSelector": "berth.dev/accounts"}
    await cluster.client.request("DELETE", paths.CONFIG_MAPS, params=selector)
    yield lambda: cluster.client.items(paths.CONFIG_MAPS, selector)
    await cluster.client.request("DELETE", paths.CONFIG_MAPS, params=selector)


async def test_the_store_is_bounded_and_pruned_and_takes_no_write_for_each_pod(
    cluster, alone, monkeypatch
):
    monkeypatch.setattr(accounts, "MAX_RUNS", 1000)
    monkeypatch.setattr(account_store, "_INLINE_BYTES", 5000)
    leader = await Leader(cluster.client, 20_000 * DAY).start()
    leader.run_pods(2200, 3600)
    await leader.accounts.save()
    assert len(await alone()) == 1 + 2 + 2

    leader = await Leader(cluster.client, leader.now).start()
    assert await leader.totals() == (2200, 1200, [])
    for days, wanted in (
        (30, (2200, 1200, [])),
        (2, (2200, 0, [])),
        (364, (2200, 0, [])),
        (3, (0, 0, [])),
    ):
        leader.now += days * DAY
        await leader.accounts.save()
        leader = await Leader(cluster.client, leader.now).start()
        assert await leader.totals() == wanted
    await leader.accounts.save()
    assert len(await alone()) == 1


async def test_a_kill_between_a_page_and_the_head_counts_nothing_twice(cluster, alone, monkeypatch):
    leader = await Leader(cluster.client, 20_000 * DAY).start()
    leader.run_pods(10, 3600)
    await leader.accounts.save()
    leader.now += 2 * DAY

    async def killed(*_):
        raise asyncio.CancelledError

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(account_store.AccountStore, "_write_head", killed)
        await leader.accounts.save()

    for _ in range(2):
        leader = await Leader(cluster.client, leader.now).start()
        assert await leader.totals() == (10, 10, [])
        await leader.accounts.save()
    await cluster.client.delete(HEAD)
    assert await (await Leader(cluster.client, leader.now).start()).totals() == (10, 10, [])


@pytest.mark.parametrize("text", [json.dumps({"format": formats.FORMAT + 1}), "junk"])
async def test_accounts_that_cannot_be_read_are_reported_and_left_as_they_are(cluster, alone, text):
    metadata = {"name": account_store.HEAD, "labels": {"berth.dev/accounts": "head"}}
    before = await cluster.client.post(
        paths.CONFIG_MAPS, {"metadata": metadata, "data": {"head.json": text}}
    )

    leader = await Leader(cluster.client, 20_000 * DAY).start()
    leader.run_pods(1, 3600)
    await leader.accounts.save()

    assert "Restore or delete it" in leader.accounts.problem
    assert await cluster.client.get(HEAD) == before
    assert await leader.totals() == (1, 1, [])
