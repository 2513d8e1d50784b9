"""The columns of a file of jobs, and the headings by which each is known."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from berth.errors import BerthError
from profiles import times
from profiles.refusal import quote, suggest

_HEADINGS = {
    "submitted": "submitted submit submittime submittedat submission submissiontime arrival",
    "duration": "duration elapsedraw elapsed runtime",
    "start": "start started starttime",
    "end": "end ended endtime",
    "pods": "pods nnodes allocnodes nodes",
    "gpus": "gpus gpu gpusperpod gpuspernode",
    "total_gpus": "totalgpus",
    "cpu": "cpu cpus",
    "memory_gb": "memorygb memory",
    "tres": "alloctres reqtres",
    "user": "user username",
    "queue": "queue account partition qos",
    "namespace": "namespace",
    "priority": "priority",
    "limit": "limit timelimit timelimitraw maxruntime",
    "topology": "topology",
    "id": "jobid jobidraw",
    "name": "name job jobname id",
}
"""Each column's headings, with only their letters. Where a file has several, the first counts."""
_NAME_OF = {heading: name for name, own in _HEADINGS.items() for heading in own.split()}
_RANK = {heading: rank for rank, heading in enumerate(_NAME_OF)}
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), times.HOUR),
    **dict.fromkeys(("d", "days"), times.DAY),
}
_OF_SLURM = {"alloctres", "reqtres", "nnodes", "allocnodes", "elapsedraw", "timelimitraw"}
_SACCT = (
    "sacct --allusers --allocations --parsable2 --starttime now-30days "
    "--format JobID,Submit,Elapsed,AllocTRES,User,Account,Partition,Timelimit"
)


class Column(NamedTuple):
    """One column of a file."""

    heading: str
    position: int
    unit: int
    """For a duration, the seconds in one."""

    def text(self, row: Sequence[str]) -> str:
        return row[self.position] if self.position < len(row) else ""


class Columns:
    """The columns of one file, by Berth's names. It raises `BerthError` if any is missing."""

    def __init__(self, file: str, headings: list[str], renamed: Mapping[str, str]) -> None:
        self.width, self.unread = len(headings), list[str]()
        _check_renamed(file, headings, renamed)
        found: dict[str, list[tuple[int, Column]]] = {}
        for position, heading in enumerate(headings):
            name, known_as, unit = _identify(heading, renamed)
            if name is None:
                self.unread += [heading] if heading else []
            elif any(other.heading == heading for _, other in found.get(name, ())):
                raise BerthError(f"{file} has two columns {quote(heading)}. Delete one.")
            else:
                rank = _RANK.get(known_as, 0)
                found.setdefault(name, []).append((rank, Column(heading, position, unit)))
        self._by_name = {name: [each for _, each in sorted(own)] for name, own in found.items()}
        self.is_slurm = "JobID" in headings or not _OF_SLURM.isdisjoint(map(_letters, headings))
        needed = {
            "submitted": "submitted" in found,
            "duration": "duration" in found or {"start", "end"} <= found.keys(),
            "gpus": not found.keys().isdisjoint(("gpus", "total_gpus", "tres")),
        }
        if missing := [name for name, is_there in needed.items() if not is_there]:
            fix = f"Add it, or name yours with --column {missing[0]}=HEADING."
            raise BerthError(
                f"{file} has no column for {' or '.join(missing)} among its headings, "
                f"{quote(', '.join(headings), 200)}. {f'Run: {_SACCT}' if self.is_slurm else fix}"
            )

    def all(self, name: str) -> Sequence[Column]:
        return self._by_name.get(name, ())


def count_known(headings: list[str], renamed: Mapping[str, str]) -> int:
    return sum(_identify(heading, renamed)[0] is not None for heading in headings)


def _identify(heading: str, renamed: Mapping[str, str]) -> tuple[str | None, str, int]:
    """Returns a heading's column, the known heading that it is, and the unit that it ends with."""
    *words, last = re.findall("[a-z]+", heading.lower()) or [""]
    known_as, unit = _letters(heading), _UNITS.get(last, 1)
    if _NAME_OF.get("".join(words)) in ("duration", "limit") and last in _UNITS:
        known_as = "".join(words)
    if name := next((name for name, own in renamed.items() if own == heading), None):
        return name, known_as, unit
    name = _NAME_OF.get(known_as)
    return None if name in renamed else name, known_as, 60 if known_as == "timelimitraw" else unit


def _check_renamed(file: str, headings: list[str], renamed: Mapping[str, str]) -> None:
    for name, heading in renamed.items():
        if name not in _HEADINGS:
            raise BerthError(f"--column: {quote(name)} is not a column. {suggest(name, _HEADINGS)}")
        if heading not in headings:
            raise BerthError(
                f"{file} has no heading {quote(heading)}. {suggest(heading, headings)}"
            )


def _letters(heading: str) -> str:
    return re.sub("[^a-z]", "", heading.lower())
