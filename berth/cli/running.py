"""The commands that run until they are stopped: `serve`, `sandbox` and `demo`."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import typer

from berth.cli.common import Context, Kubeconfig, SingleScheduler
from berth.errors import BerthError
from profiles import keys

_DEFAULT_NODES = "racks=2,nodes=2,gpus=8"


def _port(what: str) -> Any:
    return typer.Option(min=0, max=65535, metavar="PORT", help=f"For {what}; 0 takes a free one.")


def serve(
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Run outside the cluster, on loopback.")
    ] = False,
    webhook_port: Annotated[int, _port("the API server")] = 9443,
    extender_port: Annotated[int, _port("kube-scheduler")] = 8888,
    http_port: Annotated[int, _port("health checks and `berth status`")] = 8080,
    single_scheduler: SingleScheduler = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the server: the pod webhook and the scheduler extender."""
    if not standalone:
        raise BerthError(
            "Berth runs only beside a control plane on this machine. Add --standalone."
        )
    import resource

    from berth.server import logs, server
    from extender.cluster.client import Client

    # Each held member of a gang is an open connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if most == resource.RLIM_INFINITY else most
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))

    async def work() -> None:
        async with await Client.connect(kubeconfig, context) as client:
            options = server.Options(webhook_port, extender_port, http_port, single_scheduler)
            await server.serve(client, options)

    logs.to_stderr()
    _until_stopped(work)


def sandbox(
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...",
            help="A group of nodes; may be repeated. Keys: name, racks, nodes (in each rack), "
            "gpus, cpu, memory, pods, label:KEY.",
            show_default=_DEFAULT_NODES,
        ),
    ] = None,
    single_scheduler: SingleScheduler = False,
) -> None:
    """Run a local cluster with Berth in it, until Ctrl-C."""
    from berth.sandbox import sandbox as sandboxes
    from berth.sandbox.nodes import NodeGroup

    groups = [NodeGroup.parse(text) for text in nodes or [_DEFAULT_NODES]]

    async def work() -> None:
        print("Starting the sandbox...", file=sys.stderr)
        async with sandboxes.start(groups, single_scheduler=single_scheduler) as box:
            managed = {"metadata": {"labels": {keys.MANAGED: "true"}}}
            await box.client.patch("/api/v1/namespaces/default", managed)
            print(
                "Ready. Berth manages the namespace default. In another shell:\n\n"
                f"  export KUBECONFIG={shlex.quote(str(box.kubeconfig))}\n"
                f'  export PATH={shlex.quote(str(box.kubectl.parent))}:"$PATH"\n\n'
                f"The logs are in {box.processes.folder}. Ctrl-C stops it and removes them.",
                flush=True,
            )
            await box.run()

    _until_stopped(work)


def demo() -> None:
    """Play a short story on a sandbox: quota, priorities and gangs."""
    from berth.demo import story

    if not _until_stopped(story.play):
        raise typer.Exit(130)


def _until_stopped(work: Callable[[], Coroutine[Any, Any, None]]) -> bool:
    """False if a signal ended the work."""
    import uvloop

    from extender.cluster.client import ApiError, NoCluster

    async def stoppable() -> bool:
        task = asyncio.create_task(work())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Only once, so that an impatient second Ctrl-C does not cut the clean-up short.
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    try:
        return uvloop.run(stoppable())
    except (ApiError, NoCluster) as error:
        raise BerthError(str(error)) from None
