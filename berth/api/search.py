"""What the status page's search finds, besides the workloads that have pods."""

import heapq

from extender.engine import Engine
from extender.kube.runtime import Pacer, paced
from extender.planner.slicing import Sliced
from profiles.keys import Json

_MOST = 20


async def answer(engine: Engine, text: str) -> Json:
    """Returns the first few of each kind whose names hold the text, in either case."""
    text, pacer = text.strip().lower(), Pacer()
    names = await paced(_present(engine, text))
    ended: dict[str, tuple[float, str]] = {}
    async for run in engine.accounts.history(0, "", []):
        if run.user and text in run.user.lower():
            names["users"].add(run.user)
        aliases = (f"{run.namespace}/{each}".lower() for each in (run.name, *run.names))
        if run.ended and any(text in each for each in aliases):
            name, end = f"{run.namespace}/{run.name}", (run.ended, run.outcome)
            ended[name] = max(ended.get(name, end), end)
        await pacer.yield_loop()
    latest = heapq.nlargest(_MOST, ended, ended.__getitem__)
    return {kind: heapq.nsmallest(_MOST, found) for kind, found in names.items()} | {
        "ended": [{"name": name, "outcome": ended[name][1]} for name in latest],
        "omitted": sum(max(len(found) - _MOST, 0) for found in (*names.values(), ended)),
    }


def _present(engine: Engine, text: str) -> Sliced[dict[str, set[str]]]:
    state = engine.planner.state
    names: dict[str, set[str]] = {"nodes": set(), "queues": set(), "users": set(), "owners": set()}

    def offer(kind: str, name: str) -> None:
        if name and text in name.lower():
            names[kind].add(name)

    for queue in state.policy.queues:
        offer("queues", queue)
    for node in list(state.nodes.by_name.values()):
        if node.spec:
            offer("nodes", node.name)
        yield
    with_pods: set[str] = set()
    for seen in list(engine.informer.seen.values()):
        if (member := state.pods.get(seen.pod.uid)) and member.workload:
            offer("users", member.pod.user)
            with_pods.update(owner.ref.uid for owner in seen.submission.owners)
        yield
    for namespace, owner in list(engine.informer.owners.watched.values()):
        if owner.ref.uid not in with_pods:
            offer("owners", f"{namespace}/{owner.ref.kind.lower()}/{owner.ref.name}")
        yield
    return names
