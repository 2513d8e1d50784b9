"""The sandbox's processes and files, none of which outlives it."""

import asyncio
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from shutil import rmtree
from subprocess import DEVNULL, PIPE, Popen

from berth.errors import BerthError
from berth.sandbox import reaper
from berth.tls.certificates import LOOPBACK

_START_SECONDS = 90
_LOG_TAIL = 1500
_PORTS = range(12_000, 32_000)
"""Ports below those that outgoing connections take, so that one is still free after a restart."""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        ports: list[int] = []
        for port in random.SystemRandom().sample(_PORTS, 1000):
            with suppress(OSError):
                stack.enter_context(socket.create_server((LOOPBACK, port)))
                ports.append(port)
            if len(ports) == count:
                return ports
    raise BerthError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free on {LOOPBACK}")


class Processes:
    """The sandbox's child processes, and the temporary folder with their files and logs."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="berth-sandbox-"))
        self.running: dict[str, Popen[bytes]] = {}
        self.supervised: set[str] = set()
        """The processes that may end by themselves, as whoever started them starts them again."""
        # The children get their own group, so Ctrl-C reaches only the sandbox, which ends them.
        self._reaper = Popen(
            [sys.executable, "-I", reaper.__file__, self.folder],
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            process_group=0,
        )

    def start(
        self, name: str, command: Sequence[str | Path], variables: Mapping[str, str] | None = None
    ) -> None:
        # etcd would read its own variables as flags, and no proxy can reach this loopback.
        env = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
        try:
            with self.log(name).open("ab") as log:
                self.running[name] = Popen(
                    command,
                    stdin=DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env=env | {"NO_PROXY": LOOPBACK, "no_proxy": LOOPBACK, **(variables or {})},
                    process_group=self._reaper.pid,
                )
        except OSError as error:
            raise BerthError(f"cannot start {name}: {error}") from None

    async def stop(self, name: str, how: signal.Signals = signal.SIGKILL) -> int | None:
        """Signals a process and returns its exit status, or None if it was not running."""
        if (process := self.running.get(name)) is None:
            return None
        del self.running[name]
        process.send_signal(how)
        return await asyncio.to_thread(process.wait)

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def check(self) -> None:
        """Raises if an unsupervised process has ended without being asked to."""
        for name, process in self.running.items():
            if name not in self.supervised and process.poll() is not None:
                raise self._failure(name, f"ended with status {process.returncode}")

    async def wait_until(self, name: str, is_ready: Callable[[], Awaitable[object]]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not await is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(name, f"was not ready after {_START_SECONDS} s")
            await asyncio.sleep(0.1)

    def close(self) -> None:
        """Kills the group and removes the folder without yielding, so Ctrl-C cannot stop it."""
        with suppress(ProcessLookupError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        for process in self.running.values():
            process.wait()
        self._reaper.communicate()
        self.running.clear()
        rmtree(self.folder, ignore_errors=True)

    def _failure(self, name: str, what: str) -> BerthError:
        tail = self.log(name).read_text(errors="replace")[-_LOG_TAIL:].strip()
        return BerthError(f"{name} {what}. Its log ends:\n{tail}")
