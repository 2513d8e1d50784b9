"""Berth as pip installs it, away from the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from berth.demo import story
from berth.errors import BerthError
from berth.sandbox.nodes import NodeGroup
from tests.support.commands import run

CHECKOUT = Path(__file__).parents[2]


async def succeed(*command, cwd):
    ran = await run(*command, cwd=cwd, env={"PYTHONDONTWRITEBYTECODE": ""})
    assert ran.status == 0, ran.out + ran.err
    return ran.out


async def test_a_wheel_and_a_git_url_each_give_a_working_berth(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "--message=All"]):
        await succeed(*git, *arguments, cwd=source)
    await succeed(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip, installed = (sys.executable, "-m", "pip", "--python=venv"), tmp_path / "venv/bin/berth"
    install = *pip, "install", "--no-compile", "--constraint", source / "constraints.txt"
    await succeed(*pip, "wheel", "--no-deps", source, cwd=tmp_path)
    [wheel] = tmp_path.glob("berth-*.whl")

    await succeed(*install, wheel, cwd=tmp_path)

    told = await succeed(installed, "demo", cwd=tmp_path)
    assert "[AAAAAAAA] [AAAA....]" in told
    assert "64 of 64 cpu" in told
    assert "All as promised" in told

    def files(listing):
        return {
            line for line in listing.splitlines() if line.startswith("  ") and "-info" not in line
        }

    from_wheel = files(await succeed(*pip, "show", "--files", "berth", cwd=tmp_path))
    await succeed(*pip, "uninstall", "--yes", "berth", cwd=tmp_path)
    await succeed(*install, f"git+{source.as_uri()}", cwd=tmp_path)
    assert files(await succeed(*pip, "show", "--files", "berth", cwd=tmp_path)) == from_wheel
    (file := tmp_path / "passthrough.yaml").write_text("{}")
    assert "Valid" in await succeed(installed, "config", "validate", "-f", file, cwd=tmp_path)


async def test_the_demo_fails_when_its_outcome_is_wrong(monkeypatch):
    # With a third rack, the gang that ought to wait does not.
    monkeypatch.setattr(story, "_NODES", (NodeGroup(racks=3, nodes=2, gpus=8), *story._NODES[1:]))

    with pytest.raises(BerthError, match=r"the demo went wrong: it expected .*train-c"):
        await story.play()
