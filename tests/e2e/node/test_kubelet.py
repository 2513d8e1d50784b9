"""The sandbox's kubelet beside the real one: each gets the same pod, and must report the same."""

import asyncio
import itertools

import pytest

from berth.sandbox import kubelet, nodes
from extender.kube.client import pod_path
from extender.kube.runtime import Tasks
from tests.e2e.node import guest, images
from tests.e2e.node.site import GPUS
from tests.support import build
from tests.support.cluster import until
from tests.support.observer import Observer, node_of

pytestmark = pytest.mark.timeout(3600)

PODS = "/api/v1/namespaces/default/pods"
STAND_IN = "stand-in-1"
_numbers = itertools.count(1)


class _KubeletOfOneNode(kubelet.Kubelet):
    def _put(self, pod):
        if node_of(pod) == STAND_IN:
            super()._put(pod)

    async def refuse(self, reason):
        notes = {"metadata": {"annotations": {kubelet.REFUSES: reason}}}
        await self._client.patch(f"/api/v1/nodes/{STAND_IN}", notes)
        await until(lambda: self._refusals.get(STAND_IN) == reason)


class Twins:
    """A pod on the real node, and its like on a node of the sandbox's."""

    def __init__(self, site, observer):
        self._site, self._client, self._observer = site, site.client, observer
        self._names = [f"twin-{next(_numbers)}" for _ in range(2)]

    async def create(self, script="", *, image=images.PYTHON, **more):
        """The real one runs the shell script. `notes` can tell the other to act alike."""
        for name, node in zip(self._names, (guest.NAME, STAND_IN), strict=True):
            pod = build.pod(name, nodeName=node, automountServiceAccountToken=False, **more)
            pod["spec"]["containers"][0] |= {"image": image, "command": ["sh", "-c", script]}
            await self._client.post(PODS, pod)

    async def have_said(self, text):
        async def has():
            return text in await self._site.output(self._latest()[0])

        await until(has)

    async def delete(self):
        for name in self._names:
            await self._client.delete(pod_path("default", name))
        await until(lambda: not any(map(self._is_twin, self._observer.pods.values())))

    async def agree(self, **wanted):
        """Waits until both have these values, and then compares all that they report."""

        def reports():
            return [report(pod) for pod in self._latest() if pod]

        def have_them():
            return sum(wanted.items() <= each.items() for each in reports()) == 2

        await until(have_them, lambda: f"both have {wanted}: {reports()}")
        real, stand_in = reports()
        assert stand_in == real

    def _is_twin(self, pod):
        return pod["metadata"]["name"] in self._names

    def _latest(self):
        by_name = {pod["metadata"]["name"]: pod for pod in self._observer.history}
        return [by_name.get(name) for name in self._names]


def report(pod):
    """A pod's status, without the times, addresses and messages that no two pods share."""
    status = pod["status"]
    found = {key: status.get(key) for key in ("phase", "reason")}
    found["has"] = [key for key in ("startTime", "podIP") if key in status]
    found |= {c["type"]: (c["status"], c.get("reason")) for c in status.get("conditions", ())}
    for container in status.get("containerStatuses", ()):
        [(state, details)] = container["state"].items()
        found |= {key: container.get(key) for key in ("ready", "started", "restartCount")}
        found |= {"state": state, "why": details.get("reason"), "code": details.get("exitCode")}
        found["times"] = [key for key in ("startedAt", "finishedAt") if details.get(key)]
    return found


@pytest.fixture(scope="module")
async def stand_in(node):
    tasks = Tasks()
    await nodes.create(node.client, [nodes.NodeGroup("stand-in", gpus=GPUS)])
    tasks.start((started := _KubeletOfOneNode(node.client, tasks)).run())
    yield started
    await tasks.cancel()
    await node.client.delete(f"/api/v1/nodes/{STAND_IN}")


@pytest.fixture
async def twins(node, stand_in):
    tasks, observer = Tasks(), Observer(node.client)
    for watch in observer.watches:
        tasks.start(watch.run())
    await asyncio.gather(*(watch.listed.wait() for watch in observer.watches))
    twins = Twins(node, observer)
    yield twins
    await stand_in.refuse(None)
    await twins.delete()
    await tasks.cancel()


async def test_a_pod_that_succeeds(twins):
    await twins.create("true", notes={kubelet.RUN_SECONDS: "0"})

    await twins.agree(phase="Succeeded")


@pytest.mark.parametrize(
    ("on_sigterm", "notes", "grace", "code"),
    [
        ("exit 143", {}, 60, 143),
        ("exit 0", {kubelet.EXIT_CODE: "0"}, 60, 0),
        ("", {kubelet.STOP_SECONDS: "600"}, 3, 137),
    ],
    ids=["exits", "exits cleanly", "is killed"],
)
async def test_a_pod_that_runs_and_is_deleted(twins, on_sigterm, notes, grace, code):
    script = f"trap '{on_sigterm}' TERM; echo trapped; sleep infinity & wait"
    await twins.create(script, notes=notes, terminationGracePeriodSeconds=grace)
    await twins.agree(phase="Running", ready=True)
    await twins.have_said("trapped")

    await twins.delete()

    await twins.agree(code=code)


async def test_a_pod_whose_image_cannot_be_pulled_and_that_is_deleted(twins):
    await twins.create(image=f"localhost/{kubelet.BAD_IMAGE}:1")
    await twins.agree(why="ImagePullBackOff")

    await twins.delete()

    await twins.agree(phase="Failed")


async def test_a_pod_that_passes_its_deadline(twins):
    await twins.create("trap 'exit 143' TERM; sleep infinity & wait", activeDeadlineSeconds=45)

    await twins.agree(phase="Failed", state="terminated")


async def test_a_pod_that_passes_its_deadline_while_it_waits_for_its_image(twins):
    await twins.create(image=f"localhost/{kubelet.BAD_IMAGE}:1", activeDeadlineSeconds=30)

    await twins.agree(phase="Failed", state="terminated")


async def test_a_pod_that_its_node_refuses(stand_in, twins):
    await stand_in.refuse(f"OutOf{nodes.GPU}")

    await twins.create(gpu=GPUS + 1)

    await twins.agree(phase="Failed")
