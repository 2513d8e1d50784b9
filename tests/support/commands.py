"""Runs programs, and Berth's commands."""

import asyncio
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.forks import Fork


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
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        files[0].write_bytes(stdin)
        process = await asyncio.to_thread(Fork, arguments, files, os.environ | (env or {}), cwd)
        status = await asyncio.to_thread(process.wait)
        return Ran(status, files[1].read_text(), files[2].read_text())
