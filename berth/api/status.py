"""What `berth status` and the status page ask of the leader."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import orjson
from aiohttp import web

from berth.api import search
from berth.api.shared_reads import Shared
from extender.engine import Engine
from extender.kube.runtime import paced
from extender.planner.cache.state import ClusterState
from extender.planner.slicing import Sliced
from extender.planner.views import bookings, node_map, organisation, status, summary, timeline
from extender.planner.views.status import Selection
from profiles.keys import Json
from profiles.refusal import quote, suggest
from profiles.times import rfc_3339

_ROWS_TO_A_PIECE = 200


class Views:
    """The routes of the status and its page, whose callers share recent readings."""

    def __init__(self, warnings: Callable[[], list[str]]) -> None:
        self._warnings = warnings
        self._rolls: Shared[summary.Listing] = Shared()
        self._maps: Shared[tuple[str, bytes]] = Shared()
        self._timelines: Shared[timeline.Timeline] = Shared()

    async def status(self, engine: Engine, request: web.Request) -> web.Response:
        _check_names(request, *Selection._fields, "recent", "sweeps")
        selection, folds = _selection(request), _flag(request, "sweeps")
        listing = await self._listing(engine, recent=_flag(request, "recent"))
        workloads, rest = await paced(_status(engine, listing, selection, folds=folds))
        rest["warnings"] = self._warnings()

        # In pieces, as it may come to tens of megabytes.
        async def pieces() -> AsyncIterator[bytes]:
            yield orjson.dumps(rest).removesuffix(b"}") + b',"workloads":['
            for start in range(0, len(workloads.rows), _ROWS_TO_A_PIECE):
                yield b"," * (start > 0) + b",".join(
                    workloads.rows[start : start + _ROWS_TO_A_PIECE]
                )
                await asyncio.sleep(0)
            yield b"]}"

        return web.Response(body=pieces(), content_type="application/json")

    async def map(self, engine: Engine, request: web.Request) -> web.Response:
        """Has no content for a caller whose `known` is the `digest` of the map as it is."""
        _check_names(request, "by", "known")
        key = request.query.get("by", "")
        digest, body = await self._maps.get(
            (engine, key), lambda: _map(engine.planner.state, key), recent=True
        )
        if request.query.get("known") == digest:
            return web.Response(status=204)
        return web.Response(body=body, content_type="application/json")

    async def timeline(self, engine: Engine, request: web.Request) -> web.Response:
        _check_names(request, "queue")
        listing, queue = await self._listing(engine, recent=True), request.query.get("queue", "")
        rows, omitted = await self._timelines.get(
            (engine, queue), lambda: timeline.of(engine.planner.state, listing, queue), recent=True
        )
        dated = [row | {key: rfc_3339(row[key]) for key in ("start", "end")} for row in rows]
        return json_response({"workloads": dated, "omitted": omitted})

    async def node(self, engine: Engine, request: web.Request) -> web.Response:
        _check_names(request, "name")
        state, name = engine.planner.state, request.query.get("name", "")
        node = state.nodes.by_name.get(name)
        if node is None or (row := node_map.node_row(state, node)) is None:
            raise web.HTTPUnprocessableEntity(text=f"there is no node named {quote(name)}\n")
        return json_response(row | {"occupants": node_map.occupants(state, node)})

    async def search(self, engine: Engine, request: web.Request) -> web.Response:
        _check_names(request, "text")
        return json_response(await search.answer(engine, request.query.get("text", "")))

    async def _listing(self, engine: Engine, *, recent: bool) -> summary.Listing:
        return await self._rolls.get(
            engine, lambda: summary.listing_of(engine.planner.state, engine.clock()), recent=recent
        )


def json_response(data: object) -> web.Response:
    return web.Response(body=orjson.dumps(data), content_type="application/json")


def _status(
    engine: Engine, listing: summary.Listing, selection: Selection, *, folds: bool = False
) -> Sliced[tuple["_List", Json]]:
    """The workloads, and the rest of the answer."""
    state, limit = engine.planner.state, selection.limit
    queues, cohorts, reservations, workloads = _List(), _List(), _List(), _List()
    for queue in state.policy.queues.values():
        queues.add(status.queue_row(state, listing, queue, engine.clock()))
        yield
    for cohort in state.tree.cohorts.values():
        cohorts.add(organisation.cohort_row(state, cohort, engine.clock()))
        yield
    for booking in list(state.calendar.bookings.values()):
        reservations.add((yield from bookings.row(state, booking, engine.clock())))
    matching = yield from status.select(listing, selection)
    if counts := (yield from status.sweeps(matching)) if folds else {}:
        matching = list(counts)
    for workload in matching[:limit]:
        if row := status.workload_row(state, listing, workload):
            if folds:
                row["count"] = counts[workload]
            for name in ("estimated_start", "waiting_since"):
                row[name] = rfc_3339(row[name] and row[name] + 0.5)
            workloads.add(row)
        yield
    stuck = [
        pod
        for pod in status.stuck_pods(state, engine.clock())
        if selection.namespace in ("", pod["namespace"])
    ]
    lists: dict[str, list[Any]] = {"workloads": matching, "stuck_pods": stuck}
    return workloads, {
        "queues": queues.close(),
        "cohorts": cohorts.close(),
        "reservations": reservations.close(),
        "stuck_pods": stuck[:limit],
        "omitted": {name: len(rows) - len(rows[:limit]) for name, rows in lists.items()},
    }


def _map(state: ClusterState, key: str) -> Sliced[tuple[str, bytes]]:
    plan = yield from node_map.draw(state, key)
    racks = _List()
    for name, nodes in plan.racks.items():
        rows = _List()
        for node in nodes:
            if row := node_map.node_row(state, node):
                rows.add(row)
            yield
        racks.add({"name": name, "nodes": rows.close()})
    drawn = {"by": plan.key, "choices": plan.choices, "racks": racks.close()}
    digest = hashlib.sha256(orjson.dumps(drawn)).hexdigest()[:16]
    return digest, orjson.dumps(drawn | {"digest": digest})


class _List:
    """A JSON list that is encoded row by row.

    Tens of thousands of rows that were kept as objects would set off the garbage collector, whose
    pass over the planner's state cannot pause.
    """

    def __init__(self) -> None:
        self.rows: list[bytes] = []

    def add(self, row: Json) -> None:
        self.rows.append(orjson.dumps(row))

    def close(self) -> orjson.Fragment:
        return orjson.Fragment(b"[%b]" % b",".join(self.rows))


def _selection(request: web.Request) -> Selection:
    query, limit = request.query, request.query.get("limit")
    if limit is not None and not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        raise _mistake(f"limit must be a whole number under a billion, not {quote(limit)}")
    return Selection(
        namespace=query.get("namespace", ""),
        queue=query.get("queue", ""),
        search=query.get("search", ""),
        user=query.get("user", ""),
        pending=_flag(request, "pending"),
        limit=None if limit is None else int(limit),
    )


def _flag(request: web.Request, name: str) -> bool:
    if (value := request.query.get(name, "false")) not in ("true", "false"):
        raise _mistake(f"{name} must be true or false, not {quote(value)}")
    return value == "true"


def _check_names(request: web.Request, *known: str) -> None:
    for name in request.query:
        if name not in known:
            raise _mistake(f"{quote(name)} is not a parameter. {suggest(name, known)}")


def _mistake(message: str) -> web.HTTPBadRequest:
    return web.HTTPBadRequest(text=f"{message}\n")
