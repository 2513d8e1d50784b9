"""A control plane with one real node, for the chart to be installed on."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from berth import paths
from berth.sandbox import binaries
from berth.sandbox.nodes import GPU
from berth.sandbox.processes import Processes
from berth.sandbox.sandbox import BERTH
from extender.kube.client import Client
from profiles import keys
from tests.e2e.node import disks, guest, images, network, slow_probes
from tests.e2e.node.control_plane import ReachableControlPlane
from tests.support import installation
from tests.support.cluster import until
from tests.support.commands import run
from tests.support.containers import PODS

GPUS = 4
"""The node's status says that it has these. Its kubelet counts them, and gives a pod no device."""
NODE = f"/api/v1/nodes/{guest.NAME}"
_SLOW_PROBES = {
    "apiVersion": "v1",
    "type": "postrenderer/v1",
    "name": "slow-probes",
    "version": "1.0.0",
    "runtime": "subprocess",
    "runtimeConfig": {
        "platformCommand": [{"command": sys.executable, "args": ["-P", slow_probes.__file__]}]
    },
}


def is_ready(raw):
    conditions = raw["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


class Site:
    """In the place of a `Sandbox`."""

    def __init__(self, processes, control_plane, client):
        self.processes, self.client = processes, client
        self.kubeconfig = control_plane.kubeconfig()
        self.kubectl = control_plane.programs / "kubectl"
        self.excused = set()

    async def helm(self, *arguments, values=None):
        env = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.processes.folder)}
        arguments = *arguments, "--namespace", keys.OWN_NAMESPACE
        ran = await installation.helm(
            *arguments, values=values, home=self.processes.folder, env=env
        )
        assert ran.status == 0, f"{ran.err}\n{await self.describe()}"

    async def install(self, values):
        """`helm install`, on a namespace that enforces `restricted`."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": keys.OWN_NAMESPACE, "labels": labels}}
        await self.client.post("/api/v1/namespaces", namespace)
        plugin = self.processes.folder / "plugins" / _SLOW_PROBES["name"]
        plugin.mkdir(parents=True)
        (plugin / "plugin.yaml").write_text(json.dumps(_SLOW_PROBES))
        flags = "--wait", "--timeout=15m", f"--post-renderer={plugin.name}"
        await self.helm("install", "berth", installation.CHART, *flags, values=values)
        await self.rolled_out(paths.SCHEDULER)

    async def rolled_out(self, name):
        async def is_done():
            deployment = await self.client.get(f"{paths.DEPLOYMENTS}/{name}")
            status, counts = deployment["status"], ("replicas", "updatedReplicas", "readyReplicas")
            return status.get("observedGeneration") == deployment["metadata"]["generation"] and all(
                status.get(count) == deployment["spec"]["replicas"] for count in counts
            )

        await until(is_done, lambda: f"{name} rolled out\n{self.console()}")

    async def own_pods(self, component):
        """The chart's pods, but for any that is being deleted."""
        selector = {"labelSelector": f"app.kubernetes.io/component={component}"}
        pods = await self.client.items(PODS, selector)
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    async def output(self, pod):
        """What the pod's container has printed, from the kubelet."""
        metadata = pod["metadata"]
        return await self._kubectl("logs", "--namespace", metadata["namespace"], metadata["name"])

    async def collect_logs(self):
        """Puts the logs of the chart's pods where an `Installation` reads them."""
        for component, name in (("server", BERTH), ("scheduler", paths.SCHEDULER)):
            logs = [await self.output(pod) for pod in await self.own_pods(component)]
            self.processes.log(name).write_text("".join(logs))

    async def describe(self):
        pods = await self._kubectl("get", "pods,events", "--all-namespaces")
        return f"{pods[-6000:]}\n{self.console()}"

    def console(self):
        return self.processes.log(guest.NAME).read_text(errors="replace")[-3000:]

    async def _kubectl(self, *arguments):
        flags = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.processes.folder}"
        ran = await run(self.kubectl, *flags, *arguments)
        assert ran.status == 0, ran.err
        return ran.out


@asynccontextmanager
async def start():
    # Whatever downloads comes first, since the namespace has no way out.
    programs = await binaries.install()
    coredns = await binaries.install(Path(__file__).with_name("coredns.txt")) / "coredns"
    await installation.helm_program()
    built = await asyncio.to_thread(lambda: disks.build(images.archives(programs)))

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(network.entered())
        processes = Processes()
        stack.callback(processes.close)
        control_plane = ReachableControlPlane(processes, programs, coredns)
        guest.start(processes, built, guest.write_settings(processes.folder, control_plane))
        await control_plane.start()
        client = await stack.enter_async_context(await Client.connect(control_plane.kubeconfig()))
        site = Site(processes, control_plane, client)

        async def has_joined():
            processes.check()
            return (node := await client.find(NODE)) and is_ready(node)

        async def has_gpus():
            return GPU in (await client.get(NODE))["status"]["allocatable"]

        await until(has_joined, lambda: f"the node is ready\n{site.console()}")
        await client.patch(f"{NODE}/status", {"status": {"capacity": {GPU: str(GPUS)}}})
        await until(has_gpus)
        yield site
