"""The `berth config` commands."""

import difflib
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from yarl import URL

from berth import paths
from berth.cli import common, config_files, questions
from berth.cli.common import Context, DryRun, Kubeconfig, Output, SingleScheduler, Timeout
from berth.cli.config_files import FILE, Files
from berth.errors import BerthError
from profiles import render as rendering
from profiles.config import schema as json_schema
from profiles.config.scheduler_config import Loaded, SchedulerConfig
from profiles.refusal import quote

if TYPE_CHECKING:
    from berth.config.preview import Preview
    from berth.config.versions import ConfigVersion
    from berth.scheduler import Client

app = typer.Typer(
    help="Check, apply and roll back the configuration.",
    no_args_is_help=True,
    # Anyscale's long name for -f.
    context_settings={"token_normalize_func": lambda word: {"config-file": "file"}.get(word, word)},
)

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before removing every queue.")]


@app.command()
def validate(
    files: Files, single_scheduler: SingleScheduler = False, output: Output = None
) -> None:
    """Check a configuration. Needs no cluster."""
    policy, warnings = config_files.check(files, single_scheduler)
    config = policy.config
    if output:
        common.show({"valid": True, "warnings": warnings, "config": config.to_dict()}, output)
        return
    counts = {
        "flavor": len(config.resource_flavors),
        "queue": len(config.resource_queues),
        "rule": len(config.scheduling_rules),
        "profile": len(config.profiles),
    }
    print(f"Valid: {', '.join(_count(number, noun) for noun, number in counts.items())}.")


@app.command()
def render(
    files: Files,
    extender_url: Annotated[str, typer.Option(metavar="URL", help="Of Berth's extender port.")],
    tls_dir: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where kube-scheduler has its certificate for Berth."),
    ] = None,
    single_scheduler: SingleScheduler = False,
    output: Output = None,
) -> None:
    """Print the KubeSchedulerConfiguration for a configuration. Needs no cluster."""
    if not _is_http_url(extender_url):
        raise BerthError(
            f"--extender-url {quote(extender_url)} is not a URL such as http://127.0.0.1:8888"
        )
    if tls_dir and URL(extender_url).scheme != "https":
        raise BerthError("--tls-dir needs an --extender-url that begins with https://")
    policy, _ = config_files.check(files, single_scheduler)
    tls = rendering.ClientTls(tls_dir, paths.SERVER_HOST) if tls_dir else None
    common.show(rendering.render(policy, extender_url, tls=tls), output)


@app.command()
def schema(output: Output = None) -> None:
    """Print a JSON Schema of the configuration, for editors."""
    common.show(json_schema.of_files(), output or common.Format.json)


@app.command()
def apply(
    files: Files,
    dry_run: DryRun = False,
    yes: Yes = False,
    timeout: Timeout = 60,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replace the whole configuration, as a new version."""
    loaded = config_files.load(files)
    _apply(common.cluster(kubeconfig, context), loaded, dry_run, yes, timeout, output)


@app.command()
def rollback(
    version: Annotated[int, typer.Option(min=1, help="The version to go back to.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    timeout: Timeout = 60,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Apply an earlier version again, as a new version."""
    from berth.config.apply import without_ended

    cluster = common.cluster(kubeconfig, context)
    config = without_ended(cluster.get_config(version).config)
    _apply(cluster, Loaded(config, []), dry_run, yes, timeout, output)


@app.command()
def get(
    version: Annotated[int | None, typer.Option(min=1, help="By default, the active one.")] = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a version. What it prints can be applied as it is."""
    common.show(common.cluster(kubeconfig, context).get_config(version).to_dict(), output)


@app.command("list")
def list_versions(
    max_items: Annotated[int | None, typer.Option(min=1, help="By default, all.")] = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the versions, newest first."""
    versions = common.cluster(kubeconfig, context).list_config_versions(max_items)
    if output:
        common.show([version.summary() for version in versions], output)
        return
    if not versions:
        print("No versions yet. Make one with `berth config apply -f FILE`.")
        return
    table = common.table("VERSION", "ACTIVE", "CREATED", "CREATOR")
    for each in versions:
        row = each.version, "yes" if each.is_active else "", each.created_at, each.creator_id
        table.add_row(*map(common.printable, row))
    common.console().print(table)


@app.command()
def diff(
    numbers: Annotated[list[int] | None, typer.Argument(metavar="[OLD [NEW]]", min=1)] = None,
    files: Annotated[list[str] | None, FILE] = None,
    version: Annotated[
        list[int] | None, typer.Option(min=1, help="The same as OLD, then NEW.")
    ] = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Compare two versions, or a version with files.

    One left out is the active version. With nothing given, show the last change.
    """
    wanted = [*(numbers or ()), *(version or ())]
    if len(wanted) + bool(files) > 2:
        raise BerthError("diff compares two things: give two versions, or one version and -f")
    loaded = config_files.load(files) if files else None
    cluster = common.cluster(kubeconfig, context)
    if loaded:
        from berth.config import apply

        old = cluster.get_config(wanted[0]) if wanted else cluster.run(apply.active)
        after = ", ".join(files or ()), loaded.config
    else:
        new = cluster.get_config(wanted[1] if len(wanted) == 2 else None)
        number = wanted[0] if wanted else new.version - 1
        old, after = cluster.get_config(number) if number else None, _side(new)
    lines = _differences(_side(old), after)
    if output:
        common.show({"from": _side(old)[0], "to": after[0], "diff": lines}, output)
    else:
        print("\n".join(lines) or "No differences.")


def _apply(
    cluster: "Client",
    loaded: Loaded,
    dry_run: bool,
    yes: bool,
    timeout: float,
    output: common.Format | None,
) -> None:
    from berth.config import preview

    seen = cluster.run(lambda client: preview.of(client, loaded.config))
    warnings = [*loaded.warnings, *seen.warnings]
    common.warn(warnings)
    lines = _differences(_side(seen.active), ("new", loaded.config))
    effects = cluster.run(lambda client: preview.effects(client, loaded.config)) if dry_run else {}
    if not output:
        _print_preview(seen, lines)
    if seen.active and not (dry_run or yes or loaded.config.resource_queues):
        _confirm_removal(len(seen.active.config.resource_queues))
    version = None if dry_run else cluster.apply_config(loaded.config, timeout=timeout)
    if output:
        flavors = [flavor._asdict() for flavor in seen.flavors]
        result = {"version": version, "diff": lines, "flavors": flavors, "warnings": warnings}
        common.show(result | effects, output)
    elif dry_run:
        print("\n".join(map(common.printable, questions.effect_lines(effects))))
        print("Dry run: nothing was applied.")
    else:
        print(f"Applied scheduler config (version {version}).")


def _confirm_removal(queues: int) -> None:
    """Asks a person at a terminal. A script is not asked."""
    if not (queues and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    question = f"This removes every queue ({queues} now), which lifts all quotas. Apply it?"
    if not typer.confirm(question, err=True):
        raise BerthError("nothing was applied. To keep the queues, give their files too with -f.")


def _print_preview(seen: "Preview", lines: list[str]) -> None:
    print("\n".join(lines) or "No differences from the active configuration.")
    for name, nodes, gpus in seen.flavors:
        print(f"Flavor {common.printable(name)}: {_count(nodes, 'node')}, {_count(gpus, 'GPU')}")


def _side(version: "ConfigVersion | None") -> tuple[str, SchedulerConfig]:
    if version is None:
        return "no configuration", SchedulerConfig()
    return f"version {version.version}", version.config


def _differences(old: tuple[str, SchedulerConfig], new: tuple[str, SchedulerConfig]) -> list[str]:
    def lines(data: dict[str, Any]) -> list[str]:
        return common.as_text(data).splitlines() if data else []

    before, after = lines(old[1].to_dict()), lines(new[1].to_dict())
    return list(difflib.unified_diff(before, after, old[0], new[0], lineterm=""))


def _is_http_url(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
