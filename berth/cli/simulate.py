"""The command `berth simulate`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth.cli import common, config_files, status_tables
from berth.cli.common import Context, Kubeconfig, Output
from berth.errors import BerthError
from berth.simulate.cells import DateOrder
from profiles import times
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json
from profiles.refusal import quote

if TYPE_CHECKING:
    from berth.simulate.jobs import Trace

_GROUP = "racks=2,nodes=4,gpus=8"


def simulate(
    files: Annotated[list[str] | None, config_files.FILE] = None,
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="How much history to replay.", show_default="7d")
    ] = "",
    trace: Annotated[
        str,
        typer.Option(
            metavar="CSV", help="Replay this file of jobs, or sacct's output; - is stdin."
        ),
    ] = "",
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUP", help=f"Nodes in place of the real ones, such as {_GROUP}. Repeatable."
        ),
    ] = None,
    add_nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="More nodes, for the proposed side alone. Repeatable."),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Compare with this configuration, not the active one."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report with charts.")
    ] = None,
    step: Annotated[
        str,
        typer.Option(
            metavar="TIME",
            help="Round times to this, such as 5m. 0 is exact and slow. By default it depends on "
            "how much there is to replay.",
        ),
    ] = "",
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=HEADING", help="The file's own heading for a column."),
    ] = None,
    dates: Annotated[DateOrder | None, typer.Option(help="How to read 01/02/2027.")] = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replay past work in virtual time, under the active configuration and under that of -f."""
    from berth.simulate import comparison, inputs, report

    if since and trace:
        raise BerthError("--since is for the cluster's history. Give either that or --trace.")
    seconds = _seconds(step)
    if html and not html.absolute().parent.is_dir():
        raise BerthError(f"--html: there is no folder {html.parent}. Create it, or name another.")
    asked = inputs.Asked(
        _read_trace(trace, column or [], dates) if trace else None,
        since or "7d",
        _configuration(baseline),
        _configuration(files),
        nodes or [],
        add_nodes or [],
    )
    jobs, scenarios = inputs.gather(asked, common.cluster(kubeconfig, context))
    common.warn([common.printable(each) for each in jobs.warnings])
    seconds = comparison.default_step(jobs) if seconds is None else seconds
    with _progress([each.name for each in scenarios], len(jobs.jobs)) as show_progress:
        answer = comparison.compare(jobs, scenarios, seconds, show_progress)
    if output:
        common.show(answer, output)
    else:
        _print_tables(answer)
    if html:
        try:
            html.write_text(report.html(answer), encoding="utf-8")
        except OSError as error:
            raise BerthError(f"cannot write {html}: {error.strerror}") from None


def _seconds(step: str) -> int | None:
    seconds = 0 if step == "0" else times.duration(step)
    if step and (seconds is None or seconds != int(seconds) or seconds > times.DAY):
        raise BerthError(f"--step is {quote(step)}. Use 0, or a time from 1s to 1d, such as 5m.")
    return None if seconds is None else int(seconds)


def _configuration(files: list[str] | None) -> tuple[str, SchedulerConfig] | None:
    if not files:
        return None
    config, warnings = config_files.load(files)
    common.warn(warnings)
    return ", ".join(files), config


def _read_trace(name: str, columns: list[str], dates: DateOrder | None) -> "Trace":
    from berth.simulate import sheet, trace_file

    if wrong := [each for each in columns if "=" not in each]:
        raise BerthError(f"--column {quote(wrong[0])} is not NAME=HEADING, such as queue=Partition")
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(sheet.MAX_BYTES + 1)
    except OSError as error:
        raise BerthError(f"cannot read {name}: {error.strerror}") from None
    renamed = dict(each.partition("=")[::2] for each in columns)
    return trace_file.read("<stdin>" if name == "-" else name, data, renamed, dates)


@contextmanager
def _progress(names: list[str], jobs: int) -> Iterator[Callable[[list[int]], None]]:
    """Shows on stderr how far each replay is: as bars, or in a log as a line for each tenth."""
    from rich.console import Console
    from rich.progress import Progress

    console, tenths = Console(stderr=True), set()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        tasks = [bars.add_task(name, total=jobs) for name in names]

        def show(ended: list[int]) -> None:
            for task, count in zip(tasks, ended, strict=True):
                bars.update(task, completed=count)
            if not console.is_terminal and (tenth := 10 * min(ended) // jobs) not in tenths:
                tenths.add(tenth)
                print(f"replaying {jobs:,} jobs: {10 * tenth}%", file=sys.stderr, flush=True)

        yield show


def _print_tables(answer: Json) -> None:
    from berth.simulate import tables

    console, names = common.console(), [side["name"] for side in answer["scenarios"]]
    print(common.printable(tables.heading(answer)), end="\n\n")
    console.print(status_tables.table(["", *map(str.upper, names)], tables.overall(answer)))
    for title, headings, rows in tables.by_group(answer):
        print(f"\n{title}" + f" ({' > '.join(names)})" * (len(names) > 1))
        cells = (
            [name, *(" > ".join(dict.fromkeys(texts)) for texts in figures)]
            for name, figures in rows
        )
        console.print(status_tables.table([each.upper() for each in headings], cells))
    for note in tables.not_run(answer):
        print(f"\n{common.printable(note)}")
