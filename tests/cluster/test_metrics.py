import json
import re

import aiohttp
import pytest

from tests.support import build, prometheus
from tests.support.build import pod
from tests.support.installation import CHECKOUT
from tests.support.prometheus import Scrape


async def scrape(cluster):
    return await Scrape.of(cluster.box.url("http"))


async def test_the_metrics_tell_what_happened_and_feed_every_panel_and_alert(cluster, tmp_path):
    await cluster.add_nodes(gpus=8)
    queues = (
        build.sharer("a", 4, own="lower_priority"),
        build.sharer("b", 2, weight=3, budget={"gpu_hours": 50}, user_limits={"gpu": 6}),
        build.sharer("c", None),
    )
    version = await cluster.configure(build.cohort(*queues))
    before = await scrape(cluster)
    team = {"team": "a"}

    await cluster.create(pod("low", gpu=4, priority=1, labels=team))
    await cluster.running("low")
    await cluster.create(pod("high", gpu=4, priority=9, labels=team))
    await cluster.running("high")
    await cluster.create(pod("more", gpu=1, priority=9, labels=team))
    await cluster.running("more")
    await cluster.create(*build.gang("part", 3, count=2, gpu=1, labels={"team": "b"}))
    await cluster.waits("part", "2 of its 3")
    now = await scrape(cluster)

    def grown(name, **labels):
        return now(name, **labels) - (before(name, **labels) or 0)

    account = {"queue": "a", "cohort": "all", "flavor": "any", "resource": "gpu"}
    tables = ("quota", "usage", "borrowed", "held")
    assert [now(f"queue_{table}", **account) for table in tables] == [4, 5, 1, 0]
    assert (now("queue_quota", queue="c"), now("queue_usage", queue="c")) == (None, 0)
    assert (now("cohort_usage", cohort="all"), now("cohort_quota", cohort="all")) == (5, 6)
    assert now("share", parent="all") == pytest.approx(1 / 6, abs=1e-5)
    assert (now("weight", parent="all"), now("queue_user_limit", queue="b")) == (1 + 3 + 1, 6)
    assert now("budget_limit_hours", period="month") == 50
    assert now("budget_spent_hours", period="month") == before("budget_spent_hours", period="month")
    assert now("workloads", queue="a", state="running") == 2
    assert (now("workloads", queue="b", state="waiting"), now("waiting_pods", queue="b")) == (1, 2)
    assert now("oldest_wait_seconds", queue="b") > 0 == now("oldest_wait_seconds", queue="a")
    assert before("evictions_total", queue="a", cause="Preempted") == 0
    assert grown("evictions_total") == grown("evictions_total", queue="a", cause="Preempted") == 1
    assert grown("wait_seconds_count", queue="a") == 3
    assert grown("admissions_total", queue="a") - grown("withdrawals_total", queue="a") == 3
    assert grown("verb_duration_seconds_count", verb="bind") >= 3
    assert grown("webhook_duration_seconds_count", hook="pods") >= 5
    assert grown("planning_step_seconds_sum") > 0
    assert (now("leader"), now("config_version"), now("nodes")) == (1, version, 1)

    names = {sample.name for sample in now.samples}
    assert all(name.startswith("berth_") for name in names)
    assert set(re.findall(r"berth_\w+", prometheus.ALERTS.read_text())) <= names
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    families = re.findall(r"^# TYPE (berth_(?!process)\w+)", now.text, re.MULTILINE)
    assert [name for name in families if f"`{name}`" not in manual] == []
    # As if every series had grown by this much each minute.
    lines = (line.rpartition(" ") for line in now.text.splitlines() if not line.startswith("#"))
    series = {name: [float(value) * n for n in prometheus.MINUTES] for name, _, value in lines}
    panels = json.loads(prometheus.DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    filled = (re.sub(r"\$\w+", ".*", q.replace("$__rate_interval", "5m")) for q in queries)
    async with prometheus.start(tmp_path) as server:
        await server.live_through(series)
        assert [query for query in filled if not await server.holds(query)] == []


async def test_no_label_comes_from_a_pod_or_a_caller_or_outlasts_its_queue(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(build.cohort(build.sharer("first", 8)))
    await cluster.create(pod("secret", gpu=1, labels={"team": "first"}))
    await cluster.running("secret")
    async with aiohttp.request("POST", f"{cluster.box.url('extender')}/secret") as response:
        assert response.status == 404
    assert (await scrape(cluster))("admissions_total", queue="first") == 1

    await cluster.configure(build.cohort(build.sharer("second", 8)))
    now = await scrape(cluster)

    assert {s.labels["queue"] for s in now.samples if "queue" in s.labels} == {"second", ""}
    assert now("workloads", queue="", state="running") == 1
    assert "secret" not in now.text
    assert cluster.namespace not in now.text
