"""One test's handle on the sandbox."""

import asyncio
import inspect
import json
import os
import signal
from collections import Counter

import aiohttp

from berth import paths
from berth.config import apply
from berth.sandbox import nodes
from berth.sandbox.nodes import RACK, NodeGroup
from berth.sandbox.sandbox import BERTH
from extender.kube.client import ApiError, pod_path
from extender.kube.retry import backoff
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from tests.support import build
from tests.support.commands import berth, run
from tests.support.observer import is_live, node_of

KUBERNETES = os.environ.get("BERTH_TEST_KUBERNETES")
"""The version to test on, if not the one that the sandbox pins."""
PATIENCE = float(os.environ.get("BERTH_TEST_PATIENCE", 60))
"""Seconds after which a condition is taken to be never coming. It measures nothing."""


async def until(condition, what=None):
    """Returns the condition's first true value."""
    deadline = asyncio.get_running_loop().time() + PATIENCE
    delays = backoff(first=0.01, longest=0.2)
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if asyncio.get_running_loop().time() > deadline:
            raise AssertionError(f"never: {what() if what else inspect.getsource(condition)}")
        await asyncio.sleep(next(delays))


def scheduled_condition(pod):
    conditions = pod["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


class Cluster:
    def __init__(self, box, observer, namespace):
        self.box, self.client, self.observer = box, box.client, observer
        self.namespace = namespace
        self._created = []
        self._log_start = box.processes.log(BERTH).stat().st_size

    # Setting the scene.

    async def add_namespace(self, name, managed="true"):
        labels = {keys.MANAGED: managed} if managed else {}
        await self.client.post("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        await until(lambda: self.client.find(f"/api/v1/namespaces/{name}/serviceaccounts/default"))
        if managed == "true":
            await until(lambda: self._reaches_webhook(name))
        return name

    async def other_namespace(self, managed=None):
        return await self.add_namespace(f"{self.namespace}-{managed or 'plain'}", managed)

    async def label_namespace(self, name, managed):
        labels = {"metadata": {"labels": {keys.MANAGED: managed}}}
        await self.client.patch(f"/api/v1/namespaces/{name}", labels)

    async def add_nodes(self, name="node", **description):
        group = NodeGroup(name, **description)
        await nodes.create(self.client, [group])
        names = {manifest["metadata"]["name"] for manifest in group.manifests()}
        await until(lambda: names <= self.observer.nodes.keys())

    async def patch_node(self, name, patch):
        await self.client.patch(f"/api/v1/nodes/{name}{'/status' * ('status' in patch)}", patch)

    async def configure(self, config):
        config = SchedulerConfig.from_dict(config)
        self.observer.expect(config)
        version = await apply.apply(self.client, config)
        await self.box.wait_for_scheduler()
        return version

    async def create(self, *objects, namespace=None):
        """In order. Each is removed after the test."""
        created = []
        for each in objects:
            collection = await self.collection(each, namespace)
            created.append(await self.client.post(collection, each))
            if each["kind"] != "Pod":
                self._created.append(f"{collection}/{created[-1]['metadata']['name']}")
        uids = {each["metadata"]["uid"] for each in created if each["kind"] == "Pod"}
        await until(lambda: uids <= self.observer.pods.keys())
        return created

    def remove_later(self, path):
        self._created.append(path)

    async def dry_run(self, pod, namespace=None):
        return await self.client.post(await self.collection(pod, namespace), pod, {"dryRun": "All"})

    async def refusal(self, pod, namespace=None):
        """The API server's error, or None if it would take the pod."""
        try:
            await self.dry_run(pod, namespace)
        except ApiError as error:
            return str(error)
        return None

    async def forbid(self, name, resource, operation, condition):
        """Has the API server refuse such writes. Returns the path whose deletion lifts that."""
        group = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation]}
        is_probe = f"object.metadata.name == 'probe-{name}'"
        policy = {
            "matchConstraints": {
                "resourceRules": [
                    rule | {"resources": [resource]},
                    rule | {"resources": ["configmaps"], "operations": ["CREATE"]},
                ]
            },
            "validations": [
                {"expression": f"!({is_probe} || {condition})", "message": "forbidden by the test"}
            ],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        await self.create(
            group | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
            group | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        )
        probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"probe-{name}"}}
        await until(lambda: self.refusal(probe))
        return self._created[-1]

    # What happens.

    async def finish(self, *names, phase="Succeeded"):
        for pod in self.pods(*names):
            await self.box.kubelet.finish(pod, phase)

    async def delete(self, *names):
        for pod in self.pods(*names):
            await self.client.delete(
                pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])
            )

    async def patch_pod(self, name, patch, subresource=""):
        await self.client.patch(pod_path(self.namespace, name) + subresource, patch)

    async def restart_berth(self, **options):
        await self.box.stop_berth(signal.SIGKILL)
        self.box.launch_berth(**options)
        await self.box.wait_for_berth()

    async def berth(self, *arguments, **options):
        return await berth(*arguments, env={"KUBECONFIG": str(self.box.kubeconfig)}, **options)

    async def data(self, *arguments):
        """What a command prints as JSON."""
        ran = await self.berth(*arguments, "-o", "json")
        assert ran.status == 0, ran.err
        return json.loads(ran.out)

    async def kubectl(self, *arguments, stdin=""):
        flags = f"--kubeconfig={self.box.kubeconfig}", f"--cache-dir={self.box.processes.folder}"
        return await run(self.box.kubectl, *flags, *arguments, stdin=stdin.encode())

    async def call(self, verb, body):
        async with (
            aiohttp.ClientSession() as session,
            session.post(
                f"{self.box.url('extender')}/{verb}",
                data=body if isinstance(body, bytes) else json.dumps(body),
            ) as response,
        ):
            return response.status, await response.json()

    # What came of it. A name is a pod's, or the start of several up to a dash.

    def pods(self, *names):
        return [
            pod
            for pod in self.observer.pods.values()
            if any(f"{pod['metadata']['name']}-".startswith(f"{name}-") for name in names)
        ]

    def pod(self, name):
        [pod] = [each for each in self.pods(name) if each["metadata"]["name"] == name]
        return pod

    def bound(self, *names):
        return [pod for pod in self.pods(*names) if node_of(pod) and is_live(pod)]

    def ever_bound(self, name):
        past = (p for p in self.observer.history if p["metadata"]["name"].startswith(f"{name}-"))
        return {pod["metadata"]["name"] for pod in past if node_of(pod)}

    def nodes_of(self, *names):
        return Counter(map(node_of, self.bound(*names)))

    def domains_of(self, name, key=RACK):
        return {self.observer.nodes[n]["metadata"]["labels"].get(key) for n in self.nodes_of(name)}

    async def running(self, name, count=1):
        def have_started():
            pods = [pod for pod in self.pods(name) if pod["status"]["phase"] == "Running"]
            return len(pods) == count and pods

        return await until(have_started, lambda: f"{count} of {name} running\n{self.tail()}")

    async def read(self, path):
        async with aiohttp.ClientSession() as http, http.get(self.box.url("http") + path) as answer:
            return await answer.text()

    async def status(self):
        return json.loads(await self.read("/api/status"))

    async def workload(self, name):
        return next((w for w in (await self.status())["workloads"] if w["name"] == name), {})

    async def usage(self, queue="main"):
        [found] = [each for each in (await self.status())["queues"] if each["name"] == queue]
        return found["usage"]

    async def uses(self, usage, queue="main"):
        async def does():
            return await self.usage(queue) == usage

        await until(does, lambda: f"queue {queue} uses {usage}")

    async def waits(self, name, because):
        """Until Berth has decided that the workload waits, for this reason."""
        last = {}

        async def has_reason():
            last.update(await self.workload(name))
            return because in last.get("reason", "")

        await until(has_reason, lambda: f"{name} waits because {because!r}: {last}\n{self.tail()}")
        return last["reason"]

    async def events(self, reason=None):
        """By the name of what each is about, its messages."""
        found = {}
        for event in await self.client.items(f"/api/v1/namespaces/{self.namespace}/events"):
            if event["source"].get("component") == "berth" and reason in (None, event["reason"]):
                found.setdefault(event["involvedObject"]["name"], []).append(event["message"])
        return found

    async def becomes(self, name, **wanted):
        """Until the workload's status has these values."""
        last = {}

        async def has_them():
            last.update(await self.workload(name))
            return wanted.items() <= last.items()

        await until(has_them, lambda: f"{name} has {wanted}: {last}\n{self.tail()}")

    async def lose_node(self, name):
        """With its pods, as the pod garbage collector would see to a minute later."""
        await self.client.delete(f"/api/v1/nodes/{name}")
        for pod in [pod for pod in self.observer.pods.values() if node_of(pod) == name]:
            path = pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])
            await self.client.delete(path)
            await until(lambda uid=pod["metadata"]["uid"]: uid not in self.observer.pods)

    def log(self, event=None):
        text = self.box.processes.log(BERTH).read_bytes()[self._log_start :].decode()
        lines = [json.loads(line) for line in text.split("\n")[:-1]]
        return [line for line in lines if event in (None, line["event"])]

    def check_log(self):
        """With each error in full, as pytest would cut off its traceback."""
        errors = [line for line in self.log() if line["level"] == "error"]
        assert not errors, "\n".join(f"{k}: {v}" for line in errors for k, v in line.items())

    def tail(self):
        return "\n".join(map(str, self.log()[-8:]))

    # Afterwards.

    async def clean_up(self):
        self.observer.is_cleaning_up = True
        for path in reversed(self._created):
            await self.client.delete(path, {"propagationPolicy": "Background"})

        async def is_empty():
            pods = await self.client.items("/api/v1/pods")
            for namespace in {pod["metadata"]["namespace"] for pod in pods}:
                at_once = {"gracePeriodSeconds": 0}
                await self.client.delete(f"/api/v1/namespaces/{namespace}/pods", at_once)
            return not pods and not self.observer.pods

        await until(is_empty)

        async def holds_nothing():
            status = await self.status()
            used = (n for q in status["queues"] for f in q["usage"].values() for n in f.values())
            return not status["workloads"] and not any(used)

        await until(holds_nothing)
        await self.client.delete("/api/v1/nodes")
        await until(lambda: not self.observer.nodes)
        if await self.client.find(paths.CONFIG):
            before = len(self.log("configuration in effect"))
            was_active = await apply.active(self.client)
            await self.client.delete(paths.CONFIG)
            await until(lambda: not was_active or len(self.log("configuration in effect")) > before)
        await self.box.wait_for_scheduler()

    async def _reaches_webhook(self, namespace):
        try:
            pod = await self.dry_run(build.pod("probe"), namespace)
        except ApiError as error:
            return "denied the request" in str(error)
        return keys.ASKED_PROFILE in pod["metadata"].get("annotations", {})

    async def collection(self, manifest, namespace=None):
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if kind == "Pod":
            resource = {"name": "pods", "namespaced": True}
        else:
            known = (await self.client.get(root))["resources"]
            [resource] = [r for r in known if r["kind"] == kind and "/" not in r["name"]]
        scope = f"/namespaces/{namespace or self.namespace}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}"
