"""Runs programs, and Berth's commands without the seconds that each would spend on imports."""

import asyncio
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "berth.cli", "berth.configuring", "berth.lease"])


class Ran(NamedTuple):
    status: int
    out: str
    err: str


async def run(*command, stdin=b"", env=None, cwd=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=os.environ | (env or {}), cwd=cwd, **pipes
    )
    out, err = await process.communicate(stdin)
    return Ran(process.returncode, out.decode(), err.decode())


async def berth(*arguments, stdin=b"", env=None, cwd=None):
    """In a process of its own, forked from one that has loaded the modules."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        files[0].write_bytes(stdin)
        given = list(map(str, arguments)), os.environ | (env or {}), cwd, files
        process = _FORKS.Process(target=_main, args=given, daemon=True)
        await asyncio.to_thread(process.start)
        await asyncio.to_thread(process.join)
        return Ran(process.exitcode, files[1].read_text(), files[2].read_text())


def _main(arguments, env, cwd, files):
    from berth.cli import main

    for number, path in enumerate(files):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin, sys.argv = os.fdopen(0), ["berth", *arguments]
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    main()
