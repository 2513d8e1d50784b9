"""The questions, as routes of the HTTP port."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import orjson
from aiohttp import web

from berth.api import accounts, check, effects, explain, observed, replay
from berth.api.asking import BadQuestion
from berth.config.versions import ConfigVersion
from extender.engine import Engine
from extender.kube.client import ApiError
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

View = Callable[[Engine, web.Request], Awaitable[web.StreamResponse]]


def views(versions: Callable[[], Sequence[ConfigVersion]]) -> list[tuple[str, str, View]]:
    """Returns each route's method, path and handler. `versions` returns the newest first."""
    # A copy of the state is as large as the state, so one question at a time makes any.
    one_copy = asyncio.Lock()

    def view(ask: Callable[[Engine, web.Request], Awaitable[Any]], *, copies: bool = True) -> View:
        async def respond(engine: Engine, request: web.Request) -> web.StreamResponse:
            try:
                await request.read()
                async with one_copy if copies else asyncio.Lock():
                    body = orjson.dumps(await ask(engine, request))
            except (BadQuestion, ConfigError) as error:
                raise web.HTTPUnprocessableEntity(text=f"{error}\n") from None
            except ApiError as error:
                raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
            return web.Response(body=body, content_type="application/json")

        return respond

    async def history(engine: Engine, request: web.Request) -> Json:
        return await accounts.history(engine, request.query, versions())

    return [
        ("GET", "/api/explain", view(_explain)),
        ("POST", "/api/check", view(_check)),
        ("POST", "/api/effects", view(_effects)),
        ("GET", "/api/move", view(_move)),
        ("GET", "/api/usage", view(lambda e, r: accounts.usage(e, r.query), copies=False)),
        ("GET", "/api/history", view(history, copies=False)),
        ("GET", "/api/replay/runs", view(lambda e, r: replay.past_runs(e, r.query))),
        ("GET", "/api/replay/nodes", view(lambda e, _: replay.nodes(e))),
        ("GET", "/api/observed", view(_observed)),
    ]


async def _explain(engine: Engine, request: web.Request) -> Json:
    namespace, name = request.query.get("namespace", ""), request.query.get("name", "")
    return await explain.answer(engine, namespace, name)


async def _check(engine: Engine, request: web.Request) -> Json:
    body = await _body(request)
    namespace, manifests = body.get("namespace"), body.get("manifests")
    is_list = isinstance(manifests, list) and all(isinstance(each, dict) for each in manifests)
    if not (namespace and isinstance(namespace, str) and manifests and is_list):
        raise BadQuestion("give a namespace, and manifests as a list of Kubernetes objects")
    return await check.answer(
        engine, engine.client, namespace, manifests, str(body.get("user") or "")
    )


async def _effects(engine: Engine, request: web.Request) -> Json:
    return await effects.answer(engine, SchedulerConfig.from_dict(await _body(request)))


async def _move(engine: Engine, request: web.Request) -> Json:
    asked = (request.query.get(key, "") for key in ("namespace", "name", "queue"))
    return await effects.of_move(engine, *asked)


async def _observed(engine: Engine, _: web.Request) -> Json:
    return {"observed": await observed.answer(engine)}


async def _body(request: web.Request) -> Json:
    try:
        body = orjson.loads(await request.read())
    except orjson.JSONDecodeError as error:
        raise BadQuestion(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise BadQuestion("the body must be a JSON object")
    return body
