"""`berth status`."""

import asyncio
import json
import os
import pty
import re
import signal
import sys
from contextlib import asynccontextmanager, suppress
from datetime import datetime

import aiohttp

from tests.support import scenes
from tests.support.build import one_queue, pod
from tests.support.cluster import until


@asynccontextmanager
async def watching(cluster, output, *flags):
    """Ends it with Ctrl-C, which is no failure."""
    command = sys.executable, "-m", "berth", "status", "--watch", *flags
    env = os.environ | {
        "KUBECONFIG": str(cluster.box.kubeconfig),
        "TERM": "xterm",
        "COLUMNS": "160",
    }
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=output, stderr=output)
    try:
        yield
    finally:
        process.send_signal(signal.SIGINT)
        try:
            await asyncio.wait_for(process.wait(), 60)
        except TimeoutError:
            process.kill()
            await process.wait()
    assert process.returncode == 0


async def test_it_shows_bars_the_line_and_the_gangs(cluster):
    await scenes.busy_afternoon(cluster)
    [rack] = cluster.domains_of("pretrain")

    table, narrowed, misspelt = await asyncio.gather(
        cluster.berth("status"),
        cluster.berth("status", "-q", "research", "--limit", "1", "-o", "json"),
        cluster.berth("status", "-q", "reserch"),
    )

    for line in (
        r"serving +shared +1 +h100 +gpu +21 +16 +█{15}▓{5} +5",
        r"research +shared +1 +h100 +gpu +32 +56 +█{11}▒{9} +24",
        r"/finetune +research +sandbox-admin +waiting \(held\) +1 +40 +0/3 "
        r"+\w+ +in 1h(29|30)m +\w+",
        r"/sweep +batch +sandbox-admin +waiting +0 +0/4 +\w+ +the gang has 3 of its 4",
        rf"/pretrain +3 +PACK +example.com/rack=STRICT_PACK +example.com/rack={rack}",
    ):
        assert re.search(line, table.out), table.out
    report = json.loads(narrowed.out)
    assert [queue["name"] for queue in report["queues"]] == ["research"]
    [first] = report["workloads"]
    assert (first["name"], report["omitted"]["workloads"], report["observed"]) == (
        "finetune",
        2,
        [],
    )
    since, start = (datetime.fromisoformat(first[k]) for k in ("waiting_since", "estimated_start"))
    assert start.tzname() == "UTC"
    assert round((start - since).total_seconds() / 3600, 1) == 1.5
    assert (misspelt.status, misspelt.out) == (1, "")
    assert misspelt.err == "error: there is no queue 'reserch'. Did you mean 'research'?\n"


async def test_watch_follows_changes_and_outlasts_a_restart(cluster, tmp_path):
    await cluster.configure(one_queue(gpu=8))
    await cluster.create(pod("train", gpu=1))
    await cluster.waits("train", "no node")
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown, file = bytearray(), tmp_path / "out"

    def both_show(on_screen, in_file):
        with suppress(BlockingIOError):
            shown.extend(os.read(screen, 1 << 16))
        return on_screen.encode() in shown and in_file in file.read_text()

    with file.open("w") as output:
        async with watching(cluster, terminal), watching(cluster, output, "-o", "json"):
            await until(lambda: both_show("no node", "no node"))
            await cluster.box.stop_berth()
            await until(lambda: both_show("Out of date: Berth", "warning: Berth"))
            await cluster.restart_berth()
            await cluster.add_nodes(gpus=8)
            await until(lambda: both_show("running", '"state": "running"'))

    leaves_full_screen = "\x1b[?1049l"
    await until(lambda: both_show(leaves_full_screen, ""))
    os.close(screen)
    os.close(terminal)
    reports = [json.loads(text) for text in re.findall(r"(?ms)^{.*?^}", file.read_text())]
    states = [report["workloads"][0]["state"] for report in reports]
    assert (states[0], states[-1]) == ("waiting", "running")


async def test_it_shows_what_would_become_of_observed_pods(cluster):
    await cluster.configure(one_queue(gpu=0))
    trial = await cluster.other_namespace("observe")
    await cluster.create(pod("probe", gpu=1), namespace=trial)

    async def is_listed():
        return re.search(
            rf"{trial}/probe +wait +main +.*quota", (await cluster.berth("status")).out
        )

    await until(is_listed)


async def test_a_bad_query_is_told_what_to_mend(cluster):
    for query, told in {
        "status?limit=-1": "limit must be a whole number",
        "status?pending=yes": "pending must be true or false",
        "status?qeue=a": "Did you mean 'queue'?",
        "map?rack=a": "Use one of: by, known",
    }.items():
        async with aiohttp.request("GET", f"{cluster.box.url('http')}/api/{query}") as response:
            assert response.status == 400
            assert told in await response.text()
