"""Reads a file of jobs: a CSV with Berth's own headings, or the output of Slurm's `sacct`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from berth.errors import BerthError
from berth.simulate import cells, sheet
from berth.simulate.cells import DateOrder, Moments
from berth.simulate.columns import Column, Columns, count_known
from berth.simulate.jobs import Job, PodSet, Trace, plain_shape, plain_submission
from profiles import keys, quantity, times
from profiles.refusal import quote
from profiles.topology import Strategy, Topology
from profiles.workloads.settings import MAX_GANG_SIZE

T = TypeVar("T")

MAX_JOBS, MAX_PODS, MAX_DAYS = 500_000, 5_000_000, 400
_NAMED_ROWS = 10
_NOTHING = {"", "-", "n/a", "na", "null", "none", "unknown", "(null)"}
_NO_LIMIT = {"unlimited", "infinite", "partition_limit", "invalid"}


def read(
    name: str, data: bytes, renamed: Mapping[str, str] = {}, order: DateOrder | None = None
) -> Trace:
    """Reads all the jobs, or raises `BerthError` with the rows that are wrong.

    `renamed` gives the file's own heading for some of Berth's.
    """
    headings, numbered, delimiter = sheet.read(name, data, partial(count_known, renamed=renamed))
    columns, rows = Columns(name, headings, renamed), []
    for number, row in numbered:
        is_note = bool(row) and row[0].startswith("#") and not any(row[1:])
        if any(row) and row != headings and not is_note:
            rows.append((number, row))
        if len(rows) > MAX_JOBS:
            raise BerthError(f"{name} has over {MAX_JOBS:,} rows. Give a shorter time.")
    reader = _Reader(columns, [row for _, row in rows], order, decimal_comma=delimiter == ";")
    jobs, problems = [], []
    for number, row in rows:
        try:
            if job := reader.job(number, row):
                jobs.append((job, number))
        except ValueError as error:
            problems.append(f"{name}, line {number}: {error}")
    if len(problems) > _NAMED_ROWS:
        problems[_NAMED_ROWS:] = [f"and {len(problems) - _NAMED_ROWS:,} more bad rows"]
    if problems:
        raise BerthError("\n".join(problems))
    jobs.sort(key=lambda pair: pair[0].submitted)
    _check_size(name, jobs)
    return Trace(name, [job for job, _ in jobs], reader.warnings())


def _check_size(name: str, jobs: Sequence[tuple[Job, int]]) -> None:
    if not jobs:
        raise BerthError(
            f"{name} has no job that ran. It needs a row for each, under its headings."
        )
    (first, first_line), (last, last_line) = jobs[0], jobs[-1]
    if last.submitted - first.submitted > MAX_DAYS * times.DAY:
        raise BerthError(
            f"{name}: the jobs on lines {first_line} and {last_line} were submitted over "
            f"{MAX_DAYS} days apart. Correct one of them, or give a shorter time."
        )
    if sum(each.size for job, _ in jobs for each in job.pod_sets) > MAX_PODS:
        raise BerthError(f"{name} has over {MAX_PODS:,} pods. Give a shorter time.")


class _Reader:
    """Turns the rows of one file into jobs."""

    def __init__(
        self,
        columns: Columns,
        rows: list[list[str]],
        order: DateOrder | None,
        *,
        decimal_comma: bool,
    ) -> None:
        self._columns, self._row = columns, rows[0] if rows else []
        self._number = partial(cells.number, decimal_comma=decimal_comma)
        self._seconds = partial(
            cells.duration, decimal_comma=decimal_comma, is_slurm=columns.is_slurm
        )

        def texts(*names: str) -> list[str]:
            return [c.text(row) for name in names for c in columns.all(name) for row in rows]

        self._moments = Moments(
            texts("submitted", "start", "end"), order, decimal_comma=decimal_comma
        )
        # Slurm's own are sums of age, fair share and more, which Berth works out for itself.
        self._has_slurm_priorities = columns.is_slurm and any(
            text.isdecimal() and int(text[:12]) > keys.MAX_PRIORITY for text in texts("priority")
        )
        self._left_out: Counter[str] = Counter()

    def warnings(self) -> list[str]:
        found = [f"{what} are left out: {count:,}" for what, count in self._left_out.items()]
        if self._has_slurm_priorities:
            found.append("Slurm's priorities are left out, so each job gets its rule's default")
        if self._moments.are_days:
            found.append("the times are read as a spreadsheet's numbers of days since 1900")
        if self._columns.unread and not self._columns.is_slurm:
            found.append(
                f"these columns are not read: {', '.join(map(quote, self._columns.unread))}"
            )
        return found

    def job(self, line: int, row: list[str]) -> Job | None:
        """Returns the row's job, or None for a row that is rightly left out."""
        self._row, columns = row, self._columns
        if any(row[columns.width :]) or (len(row) < columns.width and columns.is_slurm):
            raise ValueError(
                f"it has {len(row)} cells under {columns.width} headings. Quote any cell that has "
                "the delimiter in it."
            )
        if columns.is_slurm and "." in self._text("id"):
            return None  # A step of a job, which has a row of its own.
        submitted = self._required("submitted", lambda text, _: self._moments.read(text))
        if not (duration := self._ran()):
            self._left_out["jobs that never ran"] += 1
            return None
        pod_sets = self._pod_sets()
        size = sum(each.size for each in pod_sets)
        priority = None if self._has_slurm_priorities else self._cell("priority", self._priority)
        queues = tuple(filter(None, (each.text(row) for each in columns.all("queue"))))
        submission = plain_submission(
            self._text("namespace") or next(iter(queues), "default"), self._text("user"), priority
        )
        return Job(
            self._text("id") or self._text("name") or f"line {line}",
            submitted,
            duration,
            pod_sets,
            submission,
            queues,
            gang_size=size if size > 1 else 0,
            topology=self._cell("topology", _topology),
            limit=self._cell("limit", self._limit) or None,
        )

    def _ran(self) -> float:
        if self._columns.all("duration"):
            return self._required("duration", self._duration)
        start, end = (
            self._cell(name, lambda text, _: self._moments.read(text)) for name in ("start", "end")
        )
        if start is None:
            return 0
        if end is None or not 0 <= end - start <= MAX_DAYS * times.DAY:
            raise ValueError(
                "its end is not a time soon after its start. Give a column `duration`."
            )
        return end - start

    def _pod_sets(self) -> tuple[PodSet, ...]:
        """Returns the job's pods. What Slurm gives for the whole job is divided among them."""
        tres = self._cell("tres", _tres) or {}
        size = self._cell("pods", self._count) or tres.get("node") or 1
        if size > MAX_GANG_SIZE:
            raise ValueError(f"its {size:,} pods are over the limit of {MAX_GANG_SIZE:,}")
        cpu, memory = self._cell("cpu", self._cores), self._cell("memory_gb", self._bytes)
        gpus, total = self._cell("gpus", self._whole), self._cell("total_gpus", self._whole)
        total = gpus * size if gpus is not None else tres.get("gpu", 0) if total is None else total
        cpu, memory = cpu or tres.get("cpu", 0) * 1000 // size, memory or tres.get("mem", 0) // size
        each, with_one_more = divmod(total, size)
        sets = ((with_one_more, each + 1), (size - with_one_more, each))
        return tuple(PodSet(count, plain_shape(cpu, memory, own)) for count, own in sets if count)

    def _text(self, name: str) -> str:
        return self._cell(name, lambda text, _: text) or ""

    def _cell(self, name: str, parse: Callable[[str, Column], T]) -> T | None:
        """Reads the first of the row's cells of this name that has anything in it."""
        for column in self._columns.all(name):
            if (text := column.text(self._row)).lower() not in _NOTHING:
                try:
                    if text.endswith("+") and self._columns.is_slurm and name != "name":
                        raise ValueError("is cut short. Run sacct with --parsable2.")
                    return parse(text, column)
                except ValueError as error:
                    raise ValueError(f"{column.heading} {quote(text)} {error}") from None
        return None

    def _required(self, name: str, parse: Callable[[str, Column], T]) -> T:
        if (value := self._cell(name, parse)) is None:
            heading = self._columns.all(name)[0].heading
            raise ValueError(f"{heading} is empty. Fill it in, or delete the row.")
        return value

    def _duration(self, text: str, column: Column) -> float:
        if (seconds := self._seconds(text, column.unit)) > MAX_DAYS * times.DAY:
            raise ValueError(f"is over the limit of {MAX_DAYS} days")
        return seconds

    def _limit(self, text: str, column: Column) -> float:
        return 0 if text.lower() in _NO_LIMIT else self._seconds(text, column.unit)

    def _whole(self, text: str, _: Column) -> int:
        if (value := self._number(text)) != int(value):
            raise ValueError("is not a whole number")
        return int(value)

    def _count(self, text: str, column: Column) -> int:
        if self._columns.is_slurm and text.endswith("K"):
            return round(self._number(text[:-1]) * 1024)
        if not (count := self._whole(text, column)):
            raise ValueError("must be 1 or more")
        return count

    def _priority(self, text: str, column: Column) -> int:
        if (value := self._whole(text, column)) > keys.MAX_PRIORITY:
            raise ValueError(f"is not from 0 to {keys.MAX_PRIORITY}")
        return value

    def _cores(self, text: str, _: Column) -> int:
        return quantity.milli(text) if text[-1].isalpha() else math.ceil(self._number(text) * 1000)

    def _bytes(self, text: str, _: Column) -> int:
        return math.ceil(quantity.parse(text) if text[-1].isalpha() else self._number(text) * 2**30)


def _tres(text: str, _: Column) -> dict[str, int]:
    """Reads Slurm's trackable resources, such as `cpu=8,gres/gpu=2,mem=64G,node=1`."""
    found: Counter[str] = Counter()
    for name, _equals, amount in (part.strip().partition("=") for part in text.split(",")):
        if not (match := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)([KMGTP]?)", amount)):
            raise ValueError("is not a list such as cpu=8,gres/gpu=2,mem=64G,node=1")
        power = " KMGTP".index(match[2] or ("M" if name == "mem" else " "))
        kind = "typed" if name.startswith("gres/gpu:") else name.removeprefix("gres/")
        found[kind] += round(float(match[1]) * 1024**power)
    # Slurm gives the GPUs of each type, their sum, or both.
    return {**found, "gpu": found["gpu"] or found["typed"]}


def _topology(text: str, _: Column) -> Topology:
    try:
        return Topology.read({text: Strategy.STRICT_PACK})
    except ValueError:
        raise ValueError("is not the key of a node label, such as example.com/rack") from None
