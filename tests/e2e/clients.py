"""The real clients that `make e2e` installs, run as processes of the sandbox."""

import ipaddress
from contextlib import suppress
from pathlib import Path

import psutil

_ENVIRONMENT = Path(__file__).parents[2] / ".venv-e2e"
PYTHON = _ENVIRONMENT / "bin/python"


def package(name):
    """The folder of an installed package."""
    found = next(_ENVIRONMENT.glob(f"lib/python*/site-packages/{name}"), None)
    assert found, f"{name} is not installed in {_ENVIRONMENT}. Run `make e2e`."
    return found


def start(box, name, command, **variables):
    variables = {"KUBECONFIG": str(box.kubeconfig), "HOME": str(box.processes.folder), **variables}
    box.processes.start(name, command, variables)


def log(box, name):
    return box.processes.log(name).read_text(errors="replace")


def check_sockets(box, name):
    """Asserts that a client is talking to the API server, and has only loopback sockets."""
    process, sockets = psutil.Process(box.processes.running[name].pid), []
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            sockets += each.net_connections()
    assert any(each.raddr and each.raddr.port == box.control_plane.port for each in sockets)
    for end in (end for each in sockets for end in (each.laddr, each.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, sockets
