"""The `-f` option of the `berth config` commands, and the reading of what it names."""

import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from berth.cli import common
from profiles.config import scheduler_config
from profiles.config.scheduler_config import Loaded
from profiles.config.warnings import warnings_for
from profiles.config.yaml_tree import MAX_BYTES
from profiles.policy import Policy

FILE = typer.Option(
    "--file",
    "--filename",
    "-f",
    metavar="FILE",
    help="YAML or JSON, or a folder of such files; - is stdin. Several combine.",
)
Files = Annotated[list[str], FILE]


def texts(paths: list[str], limit: int = MAX_BYTES) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name and content, read up to one byte past the limit."""
    for name in scheduler_config.files_in(paths):
        if name == "-":
            yield "<stdin>", sys.stdin.buffer.read(limit + 1)
        else:
            yield name, scheduler_config.read_file(name, limit)


def load(paths: list[str]) -> Loaded:
    return scheduler_config.load(texts(paths))


def check(paths: list[str], single_scheduler: bool) -> tuple[Policy, list[str]]:
    """Makes the checks that need no cluster. Prints the warnings, and returns them too."""
    config, warnings = load(paths)
    config.check_as_new()
    policy = Policy(config, single_scheduler=single_scheduler)
    warnings += warnings_for(config, single_scheduler=single_scheduler)
    common.warn(warnings)
    return policy, warnings
