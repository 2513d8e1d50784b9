"""The result of one check."""

from enum import StrEnum, auto
from typing import NamedTuple


class Verdict(StrEnum):
    """How a check came out. Only a failure makes the command's exit status non-zero."""

    OK = auto()
    WARNING = auto()
    FAILED = auto()
    SKIPPED = auto()


class Finding(NamedTuple):
    """What a check found, and what to change."""

    verdict: Verdict
    message: str
    fix: str = ""
    check: str = ""
