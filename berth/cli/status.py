"""The `berth status` command."""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from berth.cli import common, status_tables
from berth.cli.common import Context, Format, Kubeconfig, Output
from berth.errors import BerthError
from profiles.keys import Json
from profiles.refusal import quote, suggest

if TYPE_CHECKING:
    from extender.kube.client import Client

_TABLE_ROWS = 200
_POLL_SECONDS = 1
_OBSERVE_SECONDS = 10
"""The time between two reads of the observed namespaces, each of which plans them afresh."""


def status(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Only its workloads.", metavar="NAME")
    ] = "",
    queue: Annotated[
        str, typer.Option("--queue", "-q", help="Only this queue.", metavar="NAME")
    ] = "",
    pending: Annotated[
        bool, typer.Option("--pending", help="Only workloads with a pod that does not run yet.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help=f"At most N workloads, those that wait first. Tables stop at {_TABLE_ROWS}.",
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow the changes, until Ctrl-C.")
    ] = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each queue's use of its quota, and each workload with why it waits."""
    if limit is None and not output:
        limit = _TABLE_ROWS
    given = {
        "namespace": namespace,
        "queue": queue,
        "pending": "true" * pending,
        "limit": "" if limit is None else str(limit),
    }
    source = _Source(
        {name: value for name, value in given.items() if value}, common.home(kubeconfig, context)
    )
    cluster = common.cluster(kubeconfig, context)
    if not watch:
        _print(cluster.run(source.fetch), output)
        return
    with suppress(KeyboardInterrupt):
        is_screen = common.console().is_interactive and not output
        cluster.run(partial(_redraw, source) if is_screen else partial(_stream, source, output))


class _Source:
    """A source of status reports from the leader, narrowed by the command's options."""

    def __init__(self, query: dict[str, str], home: Callable[[], str]) -> None:
        self._query, self._home = query, home
        self._observed: list[Json] = []
        self._observed_at = -math.inf

    async def fetch(self, client: "Client", *, recent: bool = False) -> Json:
        """Returns one report. It looks up the leader each time, as that may have changed."""
        from berth import records

        query = self._query | {"recent": str(recent).lower()}
        report = await records.ask(client, "status", query, self._home)
        if time.monotonic() > self._observed_at + _OBSERVE_SECONDS:
            where = {"namespace": query.get("namespace", "")}
            self._observed = (await records.ask(client, "observed", where, self._home))["observed"]
            self._observed_at = time.monotonic()
        return self._narrowed(report, self._observed)

    async def follow(self, client: "Client") -> AsyncIterator[Json | str]:
        """Yields a report, or an error's text, at each poll. Only the first poll can raise."""
        from extender.kube.client import ApiError

        yield await self.fetch(client)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                yield await self.fetch(client, recent=True)
            except (BerthError, ApiError) as error:
                yield common.printable(error)

    def _narrowed(self, report: Json, observed: list[Json]) -> Json:
        query = self._query
        if name := query.get("queue"):
            known = {each["name"]: each for each in report["queues"]}
            if name not in known and not report["workloads"]:
                raise BerthError(f"there is no queue {quote(name)}. {suggest(name, known)}")
            report["queues"] = [known[name]] if name in known else []
        observed = [
            each
            for each in observed
            if all(query.get(key, each[key]) == each[key] for key in ("namespace", "queue"))
            and not ("pending" in query and each["verdict"] == "start")
        ]
        report["observed"] = observed[: int(query.get("limit", len(observed)))]
        report["omitted"]["observed"] = len(observed) - len(report["observed"])
        return report


def _print(report: Json, output: Format | None) -> None:
    if output:
        common.show(report, output)
    else:
        console = common.console()
        console.print(status_tables.draw(report, time.time(), console.options))


async def _redraw(source: _Source, client: "Client") -> None:
    console, report = common.console(), {}
    with Live(console=console, screen=True, auto_refresh=False) as screen:
        async for news in source.follow(client):
            if isinstance(news, str):
                heading = Text(f"Out of date: {news}", "bold red")
            else:
                report, heading = news, Text(f"{time.strftime('%X')}  Ctrl-C to stop", "dim")
            tables = status_tables.draw(report, time.time(), console.options)
            screen.update(Group(heading, "", tables), refresh=True)


async def _stream(source: _Source, output: Format | None, client: "Client") -> None:
    """Prints one report for each change, for a pipe or a file."""
    last: Json | str | None = None
    async for news in source.follow(client):
        if news == last:
            continue
        if isinstance(news, str):
            common.warn([news])
        else:
            if output is not Format.json:
                print("---" if output else f"--- {time.strftime('%X')}")
            _print(news, output)
            sys.stdout.flush()
        last = news
