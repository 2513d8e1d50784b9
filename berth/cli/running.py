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
from berth.server import options
from berth.server.options import Exposure, InCluster, Options
from profiles import keys

_DEFAULT_NODES = "racks=2,nodes=2,gpus=8"


def _port(what: str) -> Any:
    return typer.Option(min=0, max=65535, metavar="PORT", help=f"For {what}; 0 takes a free one.")


def _in_cluster(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="In a cluster", **more)


def serve(
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Run outside the cluster, on loopback.")
    ] = False,
    webhook_port: Annotated[int, _port("the API server")] = 9443,
    extender_port: Annotated[int, _port("kube-scheduler")] = 8888,
    http_port: Annotated[int, _port("health checks and `berth status`")] = 8080,
    single_scheduler: SingleScheduler = False,
    initial_config: Annotated[
        str | None, typer.Option(metavar="FILE", help="Applied if no version exists yet.")
    ] = None,
    pod_group_crd: Annotated[
        bool, typer.Option(help="Create the PodGroup CRD if the cluster has none.")
    ] = True,
    lease_seconds: Annotated[
        int, typer.Option(min=2, max=3600, help="How long a silent leader keeps its place.")
    ] = options.LEASE_SECONDS,
    pod_name: Annotated[str | None, _in_cluster("NAME", "This replica's pod.")] = None,
    pod_ip: Annotated[str | None, _in_cluster("IP", "Where the other replicas reach it.")] = None,
    bind_address: Annotated[str | None, _in_cluster("IP", "By default, all.")] = None,
    extender_url: Annotated[
        str | None, _in_cluster("URL", "For kube-scheduler. By default, the Service's cluster IP.")
    ] = None,
    scheduler_tls_dir: Annotated[
        str, _in_cluster("DIR", "Where kube-scheduler has its certificate.")
    ] = options.SCHEDULER_TLS_DIR,
    webhook_secret: Annotated[
        str | None, _in_cluster("NAME", "A Secret with the webhook's certificate.")
    ] = None,
    expose: Annotated[
        Exposure, _in_cluster("health|metrics|all", "What the HTTP port shows to any caller.")
    ] = Exposure.health,
    drain_seconds: Annotated[
        float, _in_cluster("N", "How long to go on answering after SIGTERM.", min=0)
    ] = options.DRAIN_SECONDS,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the server: the pod webhook and the scheduler extender."""
    place = InCluster(
        pod_name or "",
        pod_ip or "",
        bind_address,
        extender_url,
        scheduler_tls_dir,
        webhook_secret,
        expose,
        drain_seconds,
    )
    if not standalone:
        place.check()
    elif place != InCluster("", ""):
        raise BerthError(
            "--standalone listens on loopback alone, and takes none of the flags that "
            "`berth serve --help` lists for a cluster. Remove them."
        )
    chosen = Options(
        webhook_port,
        extender_port,
        http_port,
        single_scheduler,
        lease_seconds,
        initial_config,
        pod_group_crd,
        None if standalone else place,
    )
    import resource

    from berth.server import gc_tuning, logs, server
    from extender.kube.client import Client

    # Each gang member that waits at the barrier is an open connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if most == resource.RLIM_INFINITY else most
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))

    async def work() -> None:
        async with await Client.connect(kubeconfig, context) as client:
            await server.serve(client, chosen)

    logs.to_stderr()
    gc_tuning.shorten_pauses()
    _until_stopped(work)


def sandbox(
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...",
            help="A group of nodes; may be repeated. Keys: name, racks, nodes (in each rack), "
            "gpus, dra-gpus, gpu-memory, cpu, memory, pods, label:KEY.",
            show_default=_DEFAULT_NODES,
        ),
    ] = None,
    single_scheduler: SingleScheduler = False,
    kubernetes: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Such as 1.30. By default, 1.34.")
    ] = None,
) -> None:
    """Run a local cluster with Berth in it, until Ctrl-C."""
    from berth.sandbox import sandbox as sandboxes
    from berth.sandbox.nodes import NodeGroup

    groups = [NodeGroup.parse(text) for text in nodes or [_DEFAULT_NODES]]

    async def work() -> None:
        print("Starting the sandbox...", file=sys.stderr)
        async with sandboxes.start(
            groups, single_scheduler=single_scheduler, kubernetes=kubernetes
        ) as box:
            managed = {"metadata": {"labels": {keys.MANAGED: "true"}}}
            await box.client.patch("/api/v1/namespaces/default", managed)
            print(
                "Ready. Berth manages the namespace default. In another shell:\n\n"
                f"  export KUBECONFIG={shlex.quote(str(box.kubeconfig))}\n"
                f'  export PATH={shlex.quote(str(box.kubectl.parent))}:"$PATH"\n\n'
                f"The status page is at {box.url('http')}/\n"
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
    """Runs the work until it ends or a signal stops it. Returns False if a signal did."""
    import uvloop

    from extender.kube.client import ApiError, NoCluster

    async def stoppable() -> bool:
        task = asyncio.create_task(work())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Cancel only once, so that a second Ctrl-C does not cut the clean-up short.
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
