import os
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

# These need what `make e2e` installs, so they run only when they are named.
collect_ignore = ["e2e"]

# The control planes trade some memory for a good part of their CPU time.
os.environ.setdefault("GOGC", "300")

# A shell's `&` has Ctrl-C ignored, which the commands that tests end with it would inherit.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=500,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _forked_servers():
    from tests.support import forks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("berth.sandbox.processes.Popen", forks.popen)
        yield


_FIRST = ("program", "chart", "cluster")


def _needs_control_plane(item):
    return (
        item.path.parent.name in ("chart", "cluster", "e2e")
        or item.path.name in ("test_install.py", "test_sandbox.py")
        or "kube_scheduler_reads" in item.fixturenames
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest first, and the cluster's tests in one stretch, so that a worker starts their
    sandbox only once."""

    def rank(item):
        folder = item.path.parent.name
        return _FIRST.index(folder) if folder in _FIRST else len(_FIRST)

    items.sort(key=rank)
    for item in filter(_needs_control_plane, items):
        item.add_marker(pytest.mark.control_plane)
