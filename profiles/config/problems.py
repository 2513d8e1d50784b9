"""The types that say what is wrong with a configuration, and where."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

Path: TypeAlias = tuple[str | int, ...]


class Problem(NamedTuple):
    """One fault in a configuration, with its path, file and line."""

    path: Path
    message: str
    source: str = ""
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.line else self.source
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return ": ".join(part for part in (place, steps.removeprefix("."), self.message) if part)


class ConfigError(ValueError):
    """The error for an invalid configuration. Its text lists every problem, one to a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))
