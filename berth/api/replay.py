"""What `berth simulate` asks of the leader: the past runs with their requests, and the nodes."""

from collections.abc import Mapping

from berth.api import accounts
from extender.engine import Engine
from extender.kube.runtime import Pacer
from extender.planner.model.objects import Scope
from profiles.keys import Json


async def past_runs(engine: Engine, query: Mapping[str, str]) -> Json:
    """Lists the runs that were going on at `since` or later, with their spans so far."""
    now, pacer = engine.clock(), Pacer()
    since, problems = accounts.moment(query, "since", "7d", now), accounts.problems_of(engine)
    # Each text is sent once, and runs give its number.
    texts: dict[str, int] = {}
    runs = []
    async for run, spans in engine.accounts.spans(since, problems):
        if run.ended is None or run.ended >= since:
            request, *shapes = (texts.setdefault(t, len(texts)) for t in (run.request, *run.shapes))
            runs.append(
                {
                    "key": run.key,
                    "is_gang": run.start is not None,
                    "outcome": run.outcome,
                    "submitted": run.submitted,
                    "started": run.started,
                    "ended": run.ended,
                    "peak": run.peak,
                    "request": request,
                    "shapes": shapes,
                    "spans": spans,
                }
            )
        await pacer.yield_loop()
    waiting = len(engine.planner.state.queue.startable())
    answer = {"since": since, "until": now, "texts": list(texts), "runs": runs}
    return answer | {"waiting": waiting, "warnings": problems}


async def nodes(engine: Engine) -> Json:
    """Lists the nodes, each with the room that its unmanaged pods leave."""
    state, pacer, rows = engine.planner.state, Pacer(), []
    for node in list(state.nodes.by_name.values()):
        if spec := node.spec:
            free = node.idle.copy()
            for uid, shape in node.pods.items():
                if state.pods[uid].pod.scope is Scope.UNMANAGED:
                    free.take(shape)
            rows.append(
                {
                    "name": spec.name,
                    "labels": spec.labels,
                    "taints": [tuple(taint) for taint in spec.taints],
                    "allocatable": {name: max(n, 0) for name, n in free.amounts.items()},
                }
            )
        await pacer.yield_loop()
    return {"nodes": rows}
