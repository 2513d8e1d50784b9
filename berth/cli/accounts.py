"""The commands `berth usage` and `berth history`."""

import csv
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from berth.cli import common, status_tables
from berth.cli.common import Context, Format, Kubeconfig
from profiles.keys import Json

_TABLE_ROWS = 200
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
_RUN_COLUMNS = (
    *("namespace", "name", "queue", "user", "submitted", "started", "ended", "outcome"),
    *("pods", "preempted_by", "policy", "message"),
)


class RowFormat(StrEnum):
    """An output format for `-o`, for data that is rows."""

    json = "json"
    yaml = "yaml"
    csv = "csv"


_Output = Annotated[
    RowFormat | None, typer.Option("--output", "-o", help="Print data in this format.")
]
_Namespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one.")
]
_Queue = Annotated[str, typer.Option("--queue", "-q", metavar="NAME", help="Only this one.")]
_User = Annotated[str, typer.Option(metavar="NAME", help="Only this one.")]


def usage(
    since: Annotated[
        str,
        typer.Option(metavar="WHEN", help="A time ago or a date. Its whole day counts, in UTC."),
    ] = "7d",
    until: Annotated[str, typer.Option(metavar="WHEN", help="The first day to leave out.")] = "",
    by: Annotated[
        str, typer.Option(metavar="KEYS", help="Any of queue,user,namespace,flavor,day,month.")
    ] = "queue,user,namespace,flavor",
    namespace: _Namespace = "",
    queue: _Queue = "",
    user: _User = "",
    output: _Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the resource-hours that were used: own, borrowed, and lost to preemption."""
    from berth import records

    query = {"since": since, "until": until, "by": by}
    query |= {"namespace": namespace, "queue": queue, "user": user}
    home, cluster = common.home(kubeconfig, context), common.cluster(kubeconfig, context)
    answer = cluster.run(lambda client: records.ask(client, "usage", query, home))
    rows, keys = answer["rows"], answer["by"]
    if _printed_as_data(
        answer, rows, list(rows[0]) if rows else [*keys, "gpu_hours", "cpu_hours"], output
    ):
        return
    if not rows:
        print(f"Nothing has run since {answer['since']}.")
        return
    main = "gpu" if any(row["gpu_hours"] for row in rows) else "cpu"
    columns = {"GPU-HOURS": "gpu_hours", "CPU-HOURS": "cpu_hours"}
    for part in ("own", "borrowed", "preempted"):
        columns[f"{main} {part}".upper()] = f"{part}_{main}_hours"
    print(f"From {answer['since']} to {answer['until']}")
    cells = (
        [*(row[key] for key in keys), *(f"{row[c]:,.2f}" for c in columns.values())] for row in rows
    )
    common.console().print(status_tables.table([*map(str.upper, keys), *columns], cells))


def history(
    name: Annotated[str, typer.Argument(help="A gang, a pod, or an owner such as job/train.")] = "",
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="A time ago or a date: 24h, or with a name all.")
    ] = "",
    namespace: _Namespace = "",
    queue: _Queue = "",
    user: _User = "",
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help=f"Tables stop at {_TABLE_ROWS}.")
    ] = None,
    output: _Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what became of each run, and who changed what, the latest first."""
    from berth import records

    limit = _TABLE_ROWS if limit is None and not output else limit
    query = {"name": name, "since": since, "namespace": namespace, "queue": queue, "user": user}
    query |= {} if limit is None else {"limit": str(limit)}
    home, cluster = common.home(kubeconfig, context), common.cluster(kubeconfig, context)
    answer = cluster.run(lambda client: records.ask(client, "history", query, home))
    if _printed_as_data(answer, answer["runs"], _RUN_COLUMNS, output):
        return
    headings = "WORKLOAD", "QUEUE", "USER", "STARTED", "WAITED", "RAN", "OUTCOME", "PODS", "REASON"
    if answer["runs"] or answer["omitted"]:
        common.console().print(status_tables.table(headings, map(_run_cells, answer["runs"])))
    else:
        print("No such runs. A longer --since may find some.")
    if answer["omitted"]:
        print(f"And {answer['omitted']} more. Narrow with -n, -q or --user, or raise --limit.")
    if answer["changes"]:
        print()
        cells = map(_change_cells, answer["changes"])
        columns = "CHANGED", "WHEN", "SETTING", "TO", "AUTHOR"
        common.console().print(status_tables.table(columns, cells))


def _change_cells(change: Json) -> list[object]:
    name = change["name"] + f" in {change['namespace']}" * bool(change["namespace"])
    value = "(removed)" if change["value"] is None else change["value"]
    return [name, change["at"], change["setting"], value, change["author"]]


def _run_cells(run: Json) -> list[object]:
    def between(first: str | None, last: str | None) -> str | None:
        if not (first and last):
            return None
        return status_tables.span(
            (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds()
        )

    counts = ", ".join(f"{count} {outcome}" for outcome, count in run["counts"].items())
    return [
        f"{run['namespace']}/{run['name']}",
        *(run[key] for key in ("queue", "user", "started")),
        between(run["submitted"], run["started"] or run["ended"]),
        between(run["started"], run["ended"]),
        run["outcome"],
        counts if len(run["counts"]) > 1 else run["pods"],
        run["message"],
    ]


def _printed_as_data(
    answer: Json, rows: Iterable[Json], columns: Sequence[str], output: RowFormat | None
) -> bool:
    common.warn(answer["warnings"])
    if output is RowFormat.csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(columns)
        writer.writerows([_inert(row[column]) for column in columns] for row in rows)
    elif output:
        common.show(answer, Format(output))
    return output is not None


def _inert(value: object) -> object:
    """Returns a cell that no spreadsheet takes for a formula, and no terminal for a command."""
    if not isinstance(value, str):
        return value
    return "'" * value.startswith(_FORMULA_MARKS) + common.printable(value)
