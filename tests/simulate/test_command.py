"""`berth simulate` on files alone, with no cluster."""

import json
import re
import sys
from pathlib import Path

import pytest

from berth.sandbox.nodes import RACK
from tests.support import build
from tests.support.commands import run

EXAMPLES = Path(__file__).parents[2] / "examples"
ODD = "<script>[red]x"
JOBS = f"""\
name,submitted,duration,pods,gpus,topology
a,0,2h,2,8,{RACK}
b,3600,2h,2,8,{RACK}
{ODD},7200,1h,1,9,
"""


@pytest.fixture
def simulate(tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)
    for name, gpus in (("small", 16), ("large", 32)):
        (tmp_path / f"{name}.json").write_text(json.dumps(build.one_queue(gpu=gpus)))

    async def command(*arguments, **more):
        env = {"KUBECONFIG": str(tmp_path / "none")}
        return await run(
            sys.executable, "-m", "berth", "simulate", *arguments, env=env, cwd=tmp_path, **more
        )

    return command


async def test_two_configurations_are_set_side_by_side(simulate, tmp_path):
    given = "--trace=jobs.csv", "--nodes=racks=2,nodes=2,gpus=8", "--baseline=small.json"
    ran = await simulate(*given, "-f", "large.json", "--html=report.html")
    assert ran.status == 0, ran.err
    assert re.search(r"Mean wait +30.0 min +0 s", ran.out)
    assert re.search(r"main +3 +30.0 min > 0 s", ran.out)
    assert f"Left waiting under the baseline configuration: 1, such as {ODD}" in ran.out
    assert "add up to 16 of its nodes' 32 GPUs" in ran.err
    assert "replaying 3 jobs: " in ran.err
    page = (tmp_path / "report.html").read_text()
    assert page.count("<polyline") == 4
    assert "&lt;script&gt;[red]x" in page
    assert not re.search(r"<script|\bsrc=|\bhref=|url\(|@import", page)


async def test_more_racks_are_tried_on_the_proposed_side_alone(simulate):
    rack = "racks=1,nodes=2,gpus=8"
    given = "--trace=-", f"--nodes={rack}", f"--add-nodes={rack}", "--baseline=large.json"
    ran = await simulate(*given, "-o", "json", stdin=JOBS.encode())
    answer = json.loads(ran.out)
    sides = [(s["name"], s["gpus"], s["wait_seconds"]["max"]) for s in answer["scenarios"]]
    assert (answer["format"], sides) == (1, [("baseline", 16, 3600), ("proposed", 32, 0)])


async def test_the_example_runs_with_no_cluster_and_says_so(simulate):
    files = f"--trace={EXAMPLES / 'jobs.csv'}", f"--file={EXAMPLES / 'organisation.yaml'}"
    ran = await simulate(*files, "--nodes=racks=2,nodes=2,gpus=8", "-o", "json")
    [side] = json.loads(ran.out)["scenarios"]
    assert side["outcomes"]["finished"] == side["jobs"]
    assert "the active configuration is left out" in ran.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--trace=jobs.csv --since=1d", "Give either that or --trace"),
        ("--trace=none.csv", "cannot read none.csv: No such file"),
        ("--trace=small.json", "small.json has no column for submitted"),
        ("--trace=jobs.csv --step=soon", "--step is 'soon'"),
        ("--trace=jobs.csv --column=queue", "is not NAME=HEADING"),
        ("--trace=jobs.csv --html=none/report.html", "there is no folder none"),
        ("--trace=jobs.csv --nodes=racks=x", "racks"),
    ],
)
async def test_a_mistake_is_refused_before_any_replay(simulate, arguments, message):
    ran = await simulate(*arguments.split())
    assert (ran.status, ran.out) == (1, "")
    assert message in ran.err
