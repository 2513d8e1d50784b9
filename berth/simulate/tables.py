"""The tables of a comparison, as texts that the terminal and the report both show."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from berth.simulate.figures import SIZES
from profiles import times
from profiles.keys import Json


class Table(NamedTuple):
    """A table in which each figure has one text for each scenario."""

    title: str
    headings: list[str]
    rows: list[tuple[str, list[list[str]]]]
    """Each row's name, and its figures."""


def wait(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length, least in (("d", times.DAY, 2), ("h", times.HOUR, 1.5), ("min", 60, 1.5)):
        if seconds >= least * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 or not seconds else f"{seconds:.1f} s"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def hours(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 or not amount else f"{amount:.3g}"


_WAITS: dict[str, Callable[[Json], str]] = {
    "Mean wait": lambda row: wait(row["wait_seconds"]["mean"]),
    "95% wait at most": lambda row: wait(row["wait_seconds"]["p95"]),
}
_LOSSES: dict[str, Callable[[Json], str]] = {
    "Preemptions": lambda row: f"{row['preemptions']:,}",
    "GPU-hours lost": lambda row: hours(row["lost_gpu_hours"]),
}
_OF_GROUPS = {"Jobs": lambda row: f"{row['jobs']:,}", **_WAITS, **_LOSSES}
_SHARES: dict[str, Callable[[Json], str]] = {
    "GPU-hours": lambda row: hours(row["gpu_hours"]),
    "Share": lambda row: percent(row["share"]),
    "Fair share": lambda row: percent(row["fair_share"]),
}
_OVERALL: dict[str, Callable[[Json], str]] = {
    "Nodes": lambda side: f"{side['nodes']:,}",
    "GPUs": lambda side: f"{side['gpus']:,}",
    "GPUs in use": lambda side: percent(side["gpu_use"]),
    "GPU-hours": _SHARES["GPU-hours"],
    **_WAITS,
    "Longest wait": lambda side: wait(side["wait_seconds"]["max"]),
    **_LOSSES,
    "Last job ends": lambda side: side["last_end"] or "-",
}
_OUTCOMES = {
    "finished": "Jobs that finished",
    "out_of_time": "Stopped at their limit",
    "lost": "Preempted for good",
    "refused": "Refused",
    "stuck": "Left waiting",
}


def heading(answer: Json) -> str:
    """Says in a sentence or three what was replayed."""
    text = (
        f"{answer['jobs']:,} jobs from {answer['source']}, {answer['since']} to {answer['until']}."
    )
    if answer["step_seconds"]:
        step = wait(answer["step_seconds"]).replace(".0", "")
        text += f" Times are rounded to {step}, which undercounts preemptions. --step 0 is exact."
    if recorded := answer["recorded"]:
        text += (
            f" In the cluster, their mean wait was {wait(recorded['mean_wait_seconds'])}, and "
            f"preemptions came to {recorded['preemptions']:,}."
        )
    return text


def overall(answer: Json) -> list[list[str]]:
    """Returns the rows of the first table: a name, and a text for each scenario."""
    sides = answer["scenarios"]
    rows = [["Configuration", *(side["description"] for side in sides)]]
    rows += ([name, *map(text, sides)] for name, text in _OVERALL.items())
    for outcome, name in _OUTCOMES.items():
        counts = [side["outcomes"][outcome] for side in sides]
        rows += [[name, *(f"{count:,}" for count in counts)]] if any(counts) else []
    return rows


def by_group(answer: Json) -> Iterator[Table]:
    for title, heading, section, figures in (
        ("Waits by queue", "Queue", "queues", _OF_GROUPS),
        ("Waits by size", "GPUs of a job", "sizes", _OF_GROUPS),
        ("Shares of the GPUs in use", "Queue", "queues", _SHARES),
    ):
        rows = [
            (name, [[text(row) if row else "-" for row in own] for text in figures.values()])
            for name, own in side_by_side(answer, section).items()
        ]
        yield Table(title, [heading, *figures], rows)


def side_by_side(answer: Json, section: str) -> dict[str, list[Json | None]]:
    """Returns each queue's or size's row in each scenario, or None where it has no job there."""
    sides = [{r["name"] or "(no queue)": r for r in side[section]} for side in answer["scenarios"]]
    found = {name for side in sides for name in side}
    names: Sequence[str] = [n for n in SIZES if n in found] if section == "sizes" else sorted(found)
    return {name: [side.get(name) for side in sides] for name in names}


def not_run(answer: Json) -> Iterator[str]:
    for side in answer["scenarios"]:
        for each in side["not_run"]:
            what = f"{_OUTCOMES[each['outcome']]} under the {side['name']} configuration"
            yield f"{what}: {each['jobs']:,}, such as {each['example']}: {each['reason']}"
