"""The demo's steps, and the outcome that each must have."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import resources

from rich.console import Console
from rich.padding import Padding

from berth import lease
from berth.config import apply
from berth.demo import picture
from berth.errors import BerthError
from berth.sandbox import sandbox
from berth.sandbox.nodes import GPU, RACK, NodeGroup
from extender.kube.client import ApiError
from profiles import keys
from profiles.config import scheduler_config
from profiles.keys import Json
from profiles.policy import Policy

_NODES = (
    NodeGroup(racks=2, nodes=2, gpus=8),
    NodeGroup("on-demand", nodes=2),
    NodeGroup("spot", labels={"karpenter.sh/capacity-type": "spot"}),
)
_PODS = "/api/v1/namespaces/default/pods"
_PATIENCE = 20
"""Seconds for each outcome to come about."""


async def play() -> None:
    console = Console(markup=False, highlight=False)
    console.print(
        "Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler and Berth."
    )
    async with sandbox.start(_NODES) as box:
        story = _Story(box, console)
        await story.set_up()
        await story.rules()
        await story.quota()
        await story.gangs()
    console.print("All as promised. To try your own workloads: berth sandbox", style="bold green")


class _Story:
    """The demo's steps on one sandbox. Each prints what happens and checks its outcome."""

    def __init__(self, box: sandbox.Sandbox, console: Console) -> None:
        self._box, self._client, self._console = box, box.client, console

    async def set_up(self) -> None:
        text = resources.files(__package__).joinpath("config.yaml").read_text()
        await apply.apply(self._client, scheduler_config.load([("demo", text)]).config)
        managed = {"metadata": {"labels": {keys.MANAGED: "true"}}}
        await self._client.patch("/api/v1/namespaces/default", managed)

        async def is_managed() -> bool:
            return bool(await self._refusal({}))

        await self._expect("Berth to manage the namespace", is_managed)

    async def rules(self) -> None:
        self._heading("1. Rules give each pod a queue and a priority, or say what to change.")
        production = {"team": "web", "tier": "production"}
        for who, labels, expected in (
            ("A production pod", production, 100),
            ("Another of the team's, asking for 900,", {"team": "web", keys.PRIORITY: "900"}, 49),
        ):
            pod = await self._client.post(_PODS, _pod("trial", labels, {}), {"dryRun": "All"})
            _check(f"priority {expected}", pod["spec"]["priority"] == expected)
            self._say(f"{who} gets priority {pod['spec']['priority']}.")
        refusal = await self._refusal(production | {keys.PRIORITY: "10"})
        _check("a refusal of priority 10", bool(refusal))
        self._say(f"A production pod asking for 10 is refused: {refusal}")

    async def quota(self) -> None:
        self._heading("2. Six pods of 16 CPUs, in a queue with 64 on on-demand nodes.")
        for number in range(1, 7):
            await self._client.post(_PODS, _pod(f"web-{number}", {"team": "web"}, {"cpu": "16"}))
        running = await self._running("team=web", 4)
        await self._show("web-5")
        self._say(f"{running[0]['metadata']['name']} finishes, and the next in line starts.\n")
        await self._box.kubelet.finish(running[0])
        running += await self._running("team=web", 4)
        nodes = {pod["spec"]["nodeName"] for pod in running}
        _check("no pod on the spot node", not any(name.startswith("spot") for name in nodes))
        await self._show()

    async def gangs(self) -> None:
        self._heading("3. Three gangs of 12 GPUs arrive interleaved. Each needs a single rack.")
        notes = {keys.GANG_SIZE: "12", keys.TOPOLOGY_STRATEGY: f'{{"{RACK}": "STRICT_PACK"}}'}
        for number in range(12):
            for gang in ("train-a", "train-b", "train-c"):
                labels = {"team": "research", keys.GANG: gang}
                await self._client.post(_PODS, _pod(f"{gang}-{number}", labels, {GPU: "1"}, notes))
        first = await self._whole_in_one_rack("train-a")
        await self._whole_in_one_rack("train-b")
        third = await self._pods(f"{keys.GANG}=train-c")
        _check("nothing of train-c bound", not any("nodeName" in pod["spec"] for pod in third))
        await self._show("train-c")
        self._say("train-a finishes, and train-c starts whole.\n")
        await asyncio.gather(*map(self._box.kubelet.finish, first))
        await self._whole_in_one_rack("train-c")
        await self._show()

    async def _whole_in_one_rack(self, gang: str) -> list[Json]:
        pods = await self._running(f"{keys.GANG}={gang}", 12)
        nodes = await self._client.items("/api/v1/nodes")
        racks = {node["metadata"]["name"]: node["metadata"]["labels"].get(RACK) for node in nodes}
        _check(f"{gang} in one rack", len({racks[pod["spec"]["nodeName"]] for pod in pods}) == 1)
        return pods

    async def _running(self, selector: str, count: int) -> list[Json]:
        running: list[Json] = []

        async def have_started() -> bool:
            running[:] = [
                p for p in await self._pods(selector) if p["status"]["phase"] == "Running"
            ]
            return len(running) == count

        await self._expect(f"{count} running pods with {selector}", have_started)
        return running

    async def _show(self, waiting: str | None = None) -> None:
        nodes, pods = await self._client.items("/api/v1/nodes"), await self._client.items(_PODS)
        policy = Policy((await apply.get(self._client)).config)
        self._console.print(picture.draw(nodes, pods, policy))
        if waiting:
            report = await (await lease.require_holder(self._client)).get("/api/status")
            reasons = {
                w["name"]: w["reason"] for w in report["workloads"] if w["state"] == "waiting"
            }
            _check(f"{waiting} to wait, with a reason", bool(reasons.get(waiting)))
            self._say(f"Why {waiting} waits: {reasons[waiting]}.")

    async def _refusal(self, labels: dict[str, str]) -> str:
        try:
            await self._client.post(_PODS, _pod("trial", labels, {}), {"dryRun": "All"})
        except ApiError as error:
            return str(error).partition("denied the request: ")[2]
        return ""

    async def _pods(self, selector: str) -> list[Json]:
        return await self._client.items(_PODS, {"labelSelector": selector})

    async def _expect(self, what: str, holds: Callable[[], Awaitable[bool]]) -> None:
        deadline = asyncio.get_running_loop().time() + _PATIENCE
        while not await holds():
            self._box.processes.check()
            _check(what, asyncio.get_running_loop().time() < deadline)
            await asyncio.sleep(0.05)

    def _heading(self, text: str) -> None:
        self._console.print(f"\n{text}\n", style="bold")

    def _say(self, text: str) -> None:
        self._console.print(Padding(text, (0, 2), expand=False))


def _check(what: str, holds: bool) -> None:
    if not holds:
        raise BerthError(f"the demo went wrong: it expected {what}")


def _pod(name: str, labels: dict[str, str], limits: Json, notes: Json | None = None) -> Json:
    container = {"name": "main", "image": "example", "resources": {"limits": limits}}
    return {
        "metadata": {"name": name, "labels": labels, "annotations": notes or {}},
        "spec": {"containers": [container], "restartPolicy": "Never"},
    }
