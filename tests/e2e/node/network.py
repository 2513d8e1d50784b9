"""A network namespace for the control plane, whose only link is a tap device to the guest.

The addresses are from the ranges that are kept for documentation.
"""

import asyncio
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from tests.e2e.node import host

TAP = "guest"
HOST, NODE = "192.0.2.1", "192.0.2.2"
PODS, SERVICES = "198.51.100.0/24", "203.0.113.0/24"
API_SERVICE = "203.0.113.1"
_CLONE_NEWNET = 0x40000000
_LINKS = f"""\
link set lo up
tuntap add {TAP} mode tap
address add {HOST}/24 dev {TAP}
link set {TAP} up
route add {PODS} via {NODE}
"""


@asynccontextmanager
async def entered():
    """Moves the event loop's thread into a new namespace, with all that it starts meanwhile."""
    loop = asyncio.get_running_loop()
    outside = os.open(Path("/proc/thread-self/ns/net"), os.O_RDONLY)
    try:
        _system_call("unshare", _CLONE_NEWNET)
        # A thread stays in the namespace where it began, so each side needs its own workers.
        loop.set_default_executor(ThreadPoolExecutor())
        host.call("ip", "-batch", "-", stdin=_LINKS)
        yield
    finally:
        _system_call("setns", outside, _CLONE_NEWNET)
        os.close(outside)
        loop.set_default_executor(ThreadPoolExecutor())


def _system_call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
