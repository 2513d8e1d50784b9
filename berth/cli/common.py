"""Options and output that the commands share."""

import os
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import cache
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
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="By default, that of the kubectl context.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change, and make none.")]
Timeout = Annotated[float, typer.Option(min=0.001, help="Seconds to wait for it to be active.")]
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


def own_namespace(kubeconfig: str | None, context: str | None) -> str:
    from kubernetes_asyncio import config

    try:
        files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        contexts, current = config.list_kube_config_contexts(files)
    except config.ConfigException:
        return "default"
    chosen = next((each for each in contexts if each["name"] == context), current)
    return str((chosen and chosen["context"].get("namespace")) or "default")


def home(kubeconfig: str | None, context: str | None) -> Callable[[], str]:
    """Returns what finds the namespace to show to someone who may not view all, and says so."""

    @cache
    def find() -> str:
        namespace = own_namespace(kubeconfig, context)
        warn([f"you may not view every namespace, so this shows only {printable(namespace)}"])
        return namespace

    return find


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
