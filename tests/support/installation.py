"""A control plane with nothing of Berth's in it, for the chart to be installed on."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from berth import lease, paths
from berth.errors import BerthError
from berth.sandbox import binaries, nodes
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.kubelet import Kubelet
from berth.sandbox.processes import Processes
from berth.sandbox.sandbox import BERTH, DEFAULT_SCHEDULER
from extender.kube.client import Client
from extender.kube.runtime import Tasks
from profiles import keys
from profiles.config.plugin_args import KUBE_API_VERSION
from tests.support import network
from tests.support.cluster import KUBERNETES, Cluster, until
from tests.support.commands import run
from tests.support.containers import CHECKOUT, Containers
from tests.support.observer import Observer

CHART = CHECKOUT / "helm"
_PLACEMENT = {"nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system"}]}


async def helm_program():
    return await binaries.install(Path(__file__).with_name("helm.txt")) / "helm"


async def helm(*arguments, values=None, home, env=None):
    folders = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(home))
    flags = () if values is None else ("--values", "-")
    command = await helm_program(), *arguments, *flags
    return await run(*command, stdin=json.dumps(values).encode(), env=folders | (env or {}))


class _WorkloadKubelet(Kubelet):
    def _put(self, pod):
        if pod["metadata"]["namespace"] != keys.OWN_NAMESPACE:
            super()._put(pod)


class Site:
    """In the place of a `Sandbox`."""

    def __init__(self, processes, control_plane, client, pod_network, tasks):
        self.processes, self.control_plane, self.client = processes, control_plane, client
        self.network = pod_network
        self.excused = set()
        self.kubeconfig = control_plane.kubeconfig()
        self.kubectl = control_plane.programs / "kubectl"
        self.kubelet = _WorkloadKubelet(client, tasks)
        self.containers = Containers(client, control_plane, processes, pod_network, tasks)
        for watch in (self.kubelet, *self.containers.watches, *pod_network.watches(client)):
            tasks.start(watch.run())
        processes.log(BERTH).touch()

    async def helm(self, *arguments, values=None):
        if values is not None:
            placed = {part: _PLACEMENT | values.get(part, {}) for part in ("server", "scheduler")}
            values = values | placed
        env = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.processes.folder)}
        ran = await helm(*arguments, values=values, home=self.processes.folder, env=env)
        assert ran.status == 0, ran.err + self.processes.log(BERTH).read_text()[-3000:]
        return ran.out

    async def release(self, verb, values, chart=CHART):
        """`helm install` or `helm upgrade`, on a namespace that enforces `restricted`."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": keys.OWN_NAMESPACE, "labels": labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        await self.client.apply("/api/v1/namespaces", namespace, "test")
        flags = {
            "install": ["--create-namespace", "--wait"],
            "upgrade": ["--reset-then-reuse-values"],
        }
        await self.helm(verb, "berth", chart, "-n", keys.OWN_NAMESPACE, *flags[verb], values=values)
        await self.settled()

    async def settled(self):
        await self.rolled_out(paths.SERVER, "server")
        await until(lambda: len(self.network.endpoints()) == len(self.servers))
        await self.leader()
        await self.wait_for_scheduler()

    async def rolled_out(self, name, component):
        async def is_done():
            if (deployment := await self.client.find(f"{paths.DEPLOYMENTS}/{name}")) is None:
                return True
            wanted, status = deployment["spec"]["replicas"], deployment["status"]
            containers = self.containers.of(component)
            return (
                status.get("observedGeneration") == deployment["metadata"]["generation"]
                and status.get("updatedReplicas", 0) == status.get("replicas", 0) == wanted
                and [each.is_ready and not each.is_deleted for each in containers]
                == [True] * wanted
            )

        def logs():
            names = (each.name for each in self.containers.of(component))
            return "\n".join(self.processes.log(n).read_text()[-2000:] for n in names)

        await until(is_done, lambda: f"{name} rolled out\n{logs()}")

    async def wait_for_scheduler(self):
        await until(lambda: self.client.find(f"{paths.CONFIG_MAPS}/{paths.SCHEDULER}"))
        await self.rolled_out(paths.SCHEDULER, "scheduler")

    @property
    def servers(self):
        return self.containers.of("server")

    async def leader(self, other_than=None):
        async def find():
            holder = lease.Holder.of(await self.client.find(lease.PATH))
            leading = (each for each in self.servers if holder and each.name == holder.pod)
            return next((each for each in leading if each is not other_than), None)

        return await until(find)

    async def standby(self):
        leader = await self.leader()
        return next(each for each in self.servers if each is not leader)


@asynccontextmanager
async def site():
    programs = await binaries.install(kubernetes=KUBERNETES)
    async with AsyncExitStack() as stack:
        processes, tasks = Processes(), Tasks()
        pod_network = await stack.enter_async_context(network.start(processes.folder))
        stack.callback(processes.close)
        control_plane = ControlPlane(processes, programs, pod_network.api_server_flags)
        await control_plane.start()
        client = await stack.enter_async_context(await Client.connect(control_plane.kubeconfig()))
        stack.push_async_callback(tasks.cancel)
        started = Site(processes, control_plane, client, pod_network, tasks)
        for node in nodes.NodeGroup("system", nodes=2, labels={"pool": "system"}).manifests():
            taints = [{"key": "system", "effect": "NoSchedule"}]
            await client.post("/api/v1/nodes", node | {"spec": {"taints": taints}})
        stock = {"apiVersion": KUBE_API_VERSION, "kind": "KubeSchedulerConfiguration"}
        await control_plane.start_scheduler(DEFAULT_SCHEDULER, stock)
        yield started


class Installation(Cluster):
    """One test's handle on a site."""

    async def status(self):
        async def answer():
            with suppress(BerthError):
                return await (await lease.require_holder(self.client)).get("/api/status")
            return None

        return await until(answer)

    def log(self, event=None):
        """Of all the replicas."""
        text = self.box.processes.log(BERTH).read_bytes()[self._log_start :].decode()
        lines = [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if event in (None, line["event"])]

    def refusals(self):
        """Where Berth or its kube-scheduler lacked a permission."""
        logs = [self.box.processes.log(BERTH), *self.box.processes.folder.glob("berth-sch*.log")]
        lines = (line for log in logs for line in log.read_text().splitlines())
        return [
            each for each in lines if "is forbidden: User" in each and each not in self.box.excused
        ]

    def forget_refusals(self):
        self.box.excused |= set(self.refusals())

    async def clean_up(self):
        self.observer.is_cleaning_up = True
        for path in reversed(self._created):
            await self.client.delete(path, {"propagationPolicy": "Background"})

        async def is_empty():
            others = {pod["metadata"]["namespace"] for pod in self.observer.pods.values()}
            for namespace in (others := others - {keys.OWN_NAMESPACE}):
                at_once = {"gracePeriodSeconds": 0}
                await self.client.delete(f"/api/v1/namespaces/{namespace}/pods", at_once)
            return not others and not (await self.status())["workloads"]

        await until(is_empty)
        await self.client.request("DELETE", "/api/v1/nodes", params={"labelSelector": "!pool"})
        await until(lambda: len(self.observer.nodes) == 2)


@asynccontextmanager
async def observed(started, namespace):
    """Checks the invariants, and that no permission was missing and no error logged."""
    observer, tasks = Observer(started.client), Tasks()
    for watch in observer.watches:
        tasks.start(watch.run())
    await asyncio.gather(*(watch.listed.wait() for watch in observer.watches))
    cluster = Installation(started, observer, namespace)
    try:
        yield cluster
    finally:
        await tasks.cancel()
    assert observer.violations == []
    assert cluster.refusals() == []
    cluster.check_log()
