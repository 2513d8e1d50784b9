"""The `berth` command.

Commands import what they need as they run, so that the offline ones do not wait for the
Kubernetes client to load.
"""

import sys

import typer

from berth.cli import (
    accounts,
    config,
    config_import,
    config_merge,
    controls,
    operating,
    questions,
    queues,
    running,
    simulate,
    status,
)
from berth.errors import BerthError
from profiles.config.problems import ConfigError

app = typer.Typer(
    help="Quotas, priorities and rack-aware gangs for an unmodified kube-scheduler.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(running.demo)
app.command()(running.sandbox)
app.command()(running.serve)
app.command()(status.status)
app.command()(questions.explain)
app.command()(questions.check)
app.command()(controls.priority)
app.command()(controls.pause)
app.command()(controls.resume)
app.command()(controls.move)
app.command()(accounts.usage)
app.command()(accounts.history)
app.command()(simulate.simulate)
app.command()(operating.doctor)
app.command()(operating.bypass)
config.app.command()(config_merge.merge)
config.app.command("import")(config_import.import_kueue)
app.add_typer(config.app, name="config")
_scheduler = typer.Typer(help="`berth config`, as Anyscale spells it.", no_args_is_help=True)
_scheduler.add_typer(config.app, name="config")
app.add_typer(_scheduler, name="scheduler")
app.add_typer(queues.app, name="queue")
app.add_typer(operating.certs, name="certs")

_CLUSTER_FLAGS = ("--kubeconfig", "--context")


def main() -> None:
    name = "kubectl berth" if sys.argv[0].endswith("kubectl-berth") else "berth"
    try:
        app(args=_cluster_flags_last(sys.argv[1:]), prog_name=name)
    except (BerthError, ConfigError) as error:
        lines = map(str, error.problems) if isinstance(error, ConfigError) else [str(error)]
        sys.exit("\n".join(f"error: {line}" for line in lines))


def _cluster_flags_last(arguments: list[str]) -> list[str]:
    """Moves `--kubeconfig` and `--context` last, so that they may come first as with kubectl."""
    rest, moved = list(arguments), []
    for position in (0, 1, 2):
        while len(rest) > position and rest[position].partition("=")[0] in _CLUSTER_FLAGS:
            end = position + (1 if "=" in rest[position] else 2)
            moved += rest[position:end]
            del rest[position:end]
    return rest + moved
