"""Options and output that the commands share."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer
import yaml
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from berth.scheduler import Client


class Format(StrEnum):
    """An output format for `-o`."""

    json = "json"
    yaml = "yaml"


Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print data in this format.")]
Kubeconfig = Annotated[str | None, typer.Option(help="As for kubectl.", metavar="FILE")]
Context = Annotated[str | None, typer.Option(help="As for kubectl.", metavar="NAME")]
SingleScheduler = Annotated[
    bool,
    typer.Option(
        "--single-scheduler", help="Berth extends the cluster's only kube-scheduler, not a second."
    ),
]


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that writes repeated values out in full, with no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def cluster(kubeconfig: str | None, context: str | None) -> "Client":
    from berth.scheduler import Client

    return Client(kubeconfig, context)


def as_text(data: Any, output: Format | None = None) -> str:
    if output is Format.json:
        return orjson.dumps(data, option=orjson.OPT_INDENT_2).decode() + "\n"
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def show(data: Any, output: Format | None) -> None:
    sys.stdout.write(as_text(data, output))


def warn(messages: list[str]) -> None:
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)


def console() -> Console:
    """Returns a console that reads no markup, since names and reasons are users' text."""
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, emoji=False, highlight=False, width=width)


def table(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False, header_style="bold")


def printable(value: object) -> str:
    """Returns the text with control characters escaped, so that they cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
