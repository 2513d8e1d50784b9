"""Stands in for the kubelet of the chart's pods: it runs each container's command as a process.

The process has the pod's arguments, volumes and service account. What a container would get from
its own file system and network is given otherwise: paths are moved into a folder, the token comes
in a kubeconfig, and `--bind-address` keeps it on loopback.
"""

import asyncio
import itertools
import re
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp
import yaml

from berth import paths
from berth.sandbox.sandbox import BERTH
from berth.tls import keyring
from extender.kube.client import ApiError, pod_path
from extender.kube.retry import retry
from extender.kube.watch import Watch
from profiles import keys

PODS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/pods"
_LEFT_OUT_OF_THE_IMAGE = ("rattler", "platformdirs")
CHECKOUT = Path(__file__).parents[2]
_TICK, _CRASH_BACKOFF = 0.1, 1
_versions = itertools.count()


class Container:
    def __init__(self, pod, address, twin):
        self.pod, self.name = pod, pod["metadata"]["name"]
        [self.spec] = pod["spec"]["containers"]
        self.component = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        self.address, self.twin = address, twin
        self.process = None
        self.is_ready = False
        self.stays_down = False
        """As if its node were lost."""
        self.exits = []
        self.last_words = ""
        self.files = {}

    @property
    def is_deleted(self):
        return "deletionTimestamp" in self.pod["metadata"]

    def port(self, name):
        return next(each["containerPort"] for each in self.spec["ports"] if each["name"] == name)

    def url(self, port):
        return f"{'http' if port == 'http' else 'https'}://{self.twin}:{self.port(port)}"


class Containers:
    def __init__(self, client, control_plane, processes, network, tasks):
        self._client, self._control_plane, self._processes = client, control_plane, processes
        self._network, self._tasks = network, tasks
        self._by_uid, self._sources = {}, {}
        self.watches = [
            Watch(client, PODS, self._put, self._drop, params={"fieldSelector": "spec.nodeName!="}),
            self._mirror(paths.CONFIG_MAPS, "configMap"),
            self._mirror(paths.SECRETS, "secret"),
        ]
        self._image = processes.folder / "image"
        self._image.mkdir()
        self.checkouts = {}
        """By the name of an image of Berth's, its source, if that is not this checkout."""
        for module in _LEFT_OUT_OF_THE_IMAGE:
            (self._image / f"{module}.py").write_text("raise ImportError(name=__name__)")

    def of(self, component):
        return [each for each in self._by_uid.values() if each.component == component]

    def _mirror(self, path, kind):
        def put(raw):
            texts = {name: text.encode() for name, text in raw.get("data", {}).items()}
            files = keyring.files_in(raw) if kind == "secret" else texts
            self._sources[kind, raw["metadata"]["name"]] = files

        return Watch(self._client, path, put, lambda n: self._sources.pop((kind, n)), key="name")

    def _put(self, pod):
        if container := self._by_uid.get(pod["metadata"]["uid"]):
            container.pod = pod
            return
        address = self._network.new_address()
        container = Container(pod, address, self._network.twin(address))
        self._by_uid[pod["metadata"]["uid"]] = container
        self._tasks.start(self._live(container))

    def _drop(self, uid):
        self._by_uid.pop(uid).pod["metadata"]["deletionTimestamp"] = "gone"

    async def _live(self, container):
        root = self._processes.folder / container.name
        account = container.pod["spec"]["serviceAccountName"]
        tokens = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/serviceaccounts/{account}/token"
        token = (await self._client.post(tokens, {"spec": {}}))["status"]["token"]
        kubeconfig = self._control_plane.kubeconfig_with(container.name, token)
        if container.component == "server":
            self._processes.log(container.name).symlink_to(self._processes.log(BERTH))
        self._processes.supervised.add(container.name)
        while not container.is_deleted:
            if self._mount(container, root, kubeconfig) and not container.stays_down:
                await self._run(container, root, kubeconfig)
            await asyncio.sleep(_TICK)
        at_once = {"gracePeriodSeconds": 0}
        path = pod_path(keys.OWN_NAMESPACE, container.name)
        await retry(partial(self._client.delete, path, at_once), "finish a pod")

    async def _run(self, container, root, kubeconfig):
        variables = {
            "KUBECONFIG": str(kubeconfig),
            "KUBERNETES_SERVICE_HOST": "",
            "PYTHONPATH": f"{self._image}:{self.checkouts.get(container.spec['image'], CHECKOUT)}",
            **self._network.proxy_variables,
        }
        self._processes.start(container.name, self._command(container, root), variables)
        process = container.process = self._processes.running[container.name]
        probing = self._tasks.start(self._probe(container))
        while process.poll() is None and not container.is_deleted:
            self._mount(container, root, kubeconfig)
            await asyncio.sleep(_TICK)
        probing.cancel()
        container.exits.append(await self._processes.stop(container.name, signal.SIGTERM))
        if container.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            container.last_words = self._processes.log(container.name).read_text()[-2048:]
        await self._report(container, is_ready=False)
        if container.exits[-1] and container.component == "scheduler":
            await asyncio.sleep(_CRASH_BACKOFF)

    def _command(self, container, root):
        program, *words = [*container.spec["command"], *container.spec["args"]]
        fields = {"metadata.name": container.name, "status.podIP": container.twin}
        notes = container.pod["metadata"].get("annotations", {})
        for variable in container.spec.get("env", ()):
            path = variable["valueFrom"]["fieldRef"]["fieldPath"]
            key = re.fullmatch(r"metadata.annotations\['(.*)'\]", path)
            value = notes.get(key[1], "") if key else fields[path]
            words = [word.replace(f"$({variable['name']})", value) for word in words]
        # Without -B it is forked from a process that has loaded this checkout.
        flags = ["-B"] * (container.spec["image"] in self.checkouts)
        programs = {
            "berth": [sys.executable, *flags, "-P", "-m", "berth"],
            "kube-scheduler": [self._control_plane.programs / "kube-scheduler"],
        }
        words = [_moved(word, container, root) for word in words]
        return [*programs[program], *words, f"--bind-address={container.twin}"]

    def _mount(self, container, root, kubeconfig):
        """False until every volume exists."""
        volumes = {volume["name"]: volume for volume in container.pod["spec"]["volumes"]}
        for mount in container.spec["volumeMounts"]:
            volume, folder = volumes[mount["name"]], root / mount["mountPath"].lstrip("/")
            if "configMap" in volume:
                files = self._sources.get(("configMap", volume["configMap"]["name"]))
            elif "secret" in volume:
                files = self._sources.get(("secret", volume["secret"]["secretName"]))
            else:
                continue
            if files is None:
                return False
            if container.files.get(mount["name"]) != files:
                container.files[mount["name"]] = files
                if container.component == "scheduler" and "configMap" in volume:
                    local = yaml.safe_dump({"clientConnection": {"kubeconfig": str(kubeconfig)}})
                    files = {
                        name: (_moved(text.decode(), container, root) + local).encode()
                        for name, text in files.items()
                    }
                write_at_once(folder, files)
        return True

    async def _probe(self, container):
        await self._report(container, is_ready=False)
        connector = aiohttp.TCPConnector(
            ssl=False, force_close=True, local_addr=(self._network.stranger, 0)
        )
        async with aiohttp.ClientSession(connector=connector) as session:
            failures, probe = 0, container.spec["readinessProbe"]
            while True:
                # Before it counts as ready, its other probes must pass too.
                kinds = ["readinessProbe"] if container.is_ready else container.spec
                probes = [container.spec[kind] for kind in kinds if kind.endswith("Probe")]
                passes = all([await _passes(session, container, each) for each in probes])
                failures = 0 if passes else failures + 1
                if passes != container.is_ready and failures in (0, probe["failureThreshold"]):
                    await self._report(container, is_ready=passes)
                await asyncio.sleep(probe["periodSeconds"] if container.is_ready else _TICK)

    async def _report(self, container, *, is_ready):
        status = {
            "phase": "Running",
            "podIP": container.address,
            "podIPs": [{"ip": container.address}],
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
        }
        if container.exits:
            ended = {"exitCode": container.exits[-1], "message": container.last_words}
            told = {key: container.spec[key] for key in ("name", "image")} | {"imageID": ""}
            told |= {"ready": is_ready, "restartCount": len(container.exits)}
            status["containerStatuses"] = [told | {"lastState": {"terminated": ended}}]
        path = f"{pod_path(keys.OWN_NAMESPACE, container.name)}/status"
        with suppress(ApiError):
            write = partial(self._client.patch, path, {"status": status})
            await retry(write, "report on a pod", if_refused=False)
        container.is_ready = is_ready


def write_at_once(folder, files):
    """As the kubelet does, so that no reader finds a new certificate beside an old key."""
    version = folder.with_name(f"{folder.name}.{next(_versions)}")
    version.mkdir(parents=True)
    for name, content in files.items():
        (version / name).write_bytes(content)
    link = folder.with_name(f"{folder.name}.next")
    link.symlink_to(version)
    link.replace(folder)


def _moved(text, container, root):
    for mount in container.spec["volumeMounts"]:
        if mount.get("readOnly"):
            text = re.sub(f"(?<=[= ])(?={mount['mountPath']}/)", str(root), text)
    return text


async def _passes(session, container, probe):
    get, timeout = probe["httpGet"], aiohttp.ClientTimeout(total=probe["timeoutSeconds"])
    url = f"{get['scheme'].lower()}://{container.twin}:{container.port(get['port'])}{get['path']}"
    with suppress(aiohttp.ClientError, TimeoutError):
        async with session.get(url, timeout=timeout) as response:
            return response.status == 200
    return False
