"""`berth status`."""

from typing import TYPE_CHECKING

from berth.cli import common
from berth.cli.common import Context, Kubeconfig, Output
from profiles.keys import Json

if TYPE_CHECKING:
    from extender.cluster.client import Client


def status(output: Output = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Show each queue's use of its quota, and each workload with why it waits."""
    report = common.cluster(kubeconfig, context).run(_fetch)
    if output:
        common.show(report, output)
        return
    console = common.console()
    queues = common.table("QUEUE", "FLAVOR", "RESOURCE", "USED", "QUOTA")
    for queue in report["queues"]:
        rows = [
            (flavor, resource, used, queue["quota"][flavor][resource])
            for flavor, usage in queue["usage"].items()
            for resource, used in usage.items()
        ]
        for *row, quota in rows or [("", "", "", None)]:
            cells = queue["name"], *row, "unlimited" if quota is None else quota
            queues.add_row(*map(common.printable, cells))
    console.print(queues if report["queues"] else "No queues: nothing is metered.")
    console.print()

    workloads = common.table("NAMESPACE", "WORKLOAD", "QUEUE", "STATE", "BOUND", "DETAIL")
    for each in report["workloads"]:
        domains = [
            f"{k}={v}" for d in each["topology_assignments"] for k, v in d["assignments"].items()
        ]
        bound, detail = f"{each['bound']}/{each['pods']}", each["reason"] or ", ".join(domains)
        cells = each["namespace"], each["name"], each["queue"] or "", each["state"], bound, detail
        workloads.add_row(*map(common.printable, cells))
    console.print(workloads if report["workloads"] else "No workloads.")


async def _fetch(client: "Client") -> Json:
    from berth import lease

    return await (await lease.require_holder(client)).get("/api/status")
