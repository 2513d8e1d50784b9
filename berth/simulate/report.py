"""The comparison as one HTML file, with charts. It has no script, and loads nothing."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jinja2

from berth.simulate import tables
from profiles import times
from profiles.keys import Json

_WIDTH, _HEIGHT = 1000, 100
_MOST_BARS = 30


class _Lines(NamedTuple):
    """A chart over time, with one line for each scenario."""

    title: str
    top: float
    points: list[str]
    ceilings: list[float]
    """For each scenario, the height of a line at its number of GPUs."""


class _Bar(NamedTuple):
    """One scenario's figure in a bar chart. Lengths are percentages of the longest."""

    text: str
    length: float
    mark: float | None


def html(answer: Json) -> str:
    loader = jinja2.PackageLoader(__package__, ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    first, last = (times.moment(answer[key]) for key in ("since", "until"))
    return pages.get_template("report.html").render(
        answer=answer,
        heading=tables.heading(answer),
        overall=tables.overall(answer),
        groups=tables.by_group(answer),
        notes=[*tables.not_run(answer), *answer["warnings"]],
        lines=list(_lines(answer)),
        ticks=[_tick(first + (last - first) * part / 2, last - first) for part in range(3)],
        bars={
            "Mean wait by queue": _bars(answer, "queues", _mean_wait, tables.wait),
            "Mean wait by size": _bars(answer, "sizes", _mean_wait, tables.wait),
            "Share of the GPUs in use, with a mark at the fair share": _bars(
                answer, "queues", lambda row: row["share"], tables.percent, "fair_share"
            ),
            "GPU-hours lost to preemption": _bars(
                answer, "queues", lambda row: row["lost_gpu_hours"], tables.hours
            ),
        },
        width=_WIDTH,
        height=_HEIGHT,
    )


def _lines(answer: Json) -> Iterator[_Lines]:
    sides = answer["scenarios"]
    for title, key in (("GPUs in use", "gpus_in_use"), ("GPUs waited for", "gpus_waiting")):
        sizes = [side["gpus"] for side in sides] if key == "gpus_in_use" else []
        top = max(1, *sizes, *(value for side in sides for value in side[key]))
        points = [
            " ".join(
                f"{_WIDTH * at / max(len(side[key]) - 1, 1):.1f},{_HEIGHT * (1 - value / top):.2f}"
                for at, value in enumerate(side[key])
            )
            for side in sides
        ]
        yield _Lines(title, round(top), points, [_HEIGHT * (1 - size / top) for size in sizes])


def _bars(
    answer: Json,
    section: str,
    figure: Callable[[Json], float | None],
    text: Callable[[float], str],
    mark: str = "",
) -> dict[str, list[_Bar]]:
    """Returns the bars of the rows with the largest figures, in the order of the tables."""
    rows = tables.side_by_side(answer, section)
    largest = {
        name: max(max(figure(row) or 0, row.get(mark) or 0) for row in own if row)
        for name, own in rows.items()
    }
    shown = set(sorted(largest, key=largest.__getitem__, reverse=True)[:_MOST_BARS])
    scale = 100 / (max(largest.values(), default=0) or 1)

    def bar(row: Json | None) -> _Bar:
        if row is None or (value := figure(row)) is None:
            return _Bar("-", 0, None)
        return _Bar(text(value), value * scale, row.get(mark) and row[mark] * scale)

    return {name: list(map(bar, own)) for name, own in rows.items() if name in shown}


def _mean_wait(row: Json) -> float | None:
    mean: float | None = row["wait_seconds"]["mean"]
    return mean


def _tick(at: float, length: float) -> str:
    text = str(times.rfc_3339(at)).replace("T", " ")
    return text[:10] if length > 5 * times.DAY else text[5:16] if length > 600 else text[11:19]
