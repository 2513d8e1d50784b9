"""The status report as tables for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.console import ConsoleOptions, Group, RenderableType
from rich.table import Table
from rich.text import Text

from berth.cli import common
from profiles.keys import Json

_BAR_WIDTH = 20
_MAX_NAMED = 3
_PARTS = ("used", "borrowed", "held", "free")
_STYLES = ("cyan", "magenta", "yellow", "dim")
_BLOCKS, _LETTERS = "█▓▒░", "#+=."
"""A character for each part of a bar, so that the bar needs no colour."""
_STATES = {"waiting": "yellow", "repairing": "red", "starting": "cyan", "running": "green"}
_LONG = {
    "",
    "WORKLOAD",
    "GANG",
    "OBSERVED",
    "USER",
    "TREE",
    "USED OF QUOTA",
    "REASON",
    "IN THE WAY",
    "CHANGED",
    "AUTHOR",
    "TOPOLOGY STRATEGY",
    "TOPOLOGY ASSIGNMENTS",
}
"""The columns that give way where a line is too short."""
_NARROW = 140
"""The terminal width, in columns, below which the reasons get a table of their own."""
_CRAMPED = 100
_SPARE = ("COHORT", "USER", "WAITING", "PRIORITY", "WAITED", "OVER NODES")
"""The columns that are left out in a terminal narrower than `_CRAMPED`."""


def draw(report: Json, now: float, options: ConsoleOptions) -> Group:
    marks = _LETTERS if options.ascii_only else _BLOCKS
    without = _SPARE if options.max_width < _CRAMPED else ()
    sections = [
        *(Text(f"warning: {common.printable(w)}", "yellow") for w in report.get("warnings", ())),
        _queues(report["queues"], marks, without),
        _tree(report),
        _budgets([*report.get("cohorts", ()), *report["queues"]]),
        _reservations(report.get("reservations", ())),
        _workloads(report["workloads"], now, options, without),
        _more(report, "workloads"),
        _gangs([each for each in report["workloads"] if each["strategy"]], without),
        _listing(report["observed"], "OBSERVED", WOULD="verdict", QUEUE="queue", REASON="reason"),
        _more(report, "observed"),
        _listing(report["stuck_pods"], "STUCK TERMINATING", NODE="node"),
        _more(report, "stuck_pods"),
    ]
    spaced = [part for section in sections if section is not None for part in ("", section)]
    return Group(*spaced[1:])


def bar(used: float, quota: float | None, held: float, marks: str = _BLOCKS) -> Text:
    """Draws a bar scaled to the quota, or to the use if more. A part above zero always shows."""
    if not (whole := 0 if quota is None else max(used, quota)):
        return Text()
    own = min(used, quota or 0)
    kept = min(held, whole - used)
    amounts = (own, used - own, kept, whole - used - kept)
    cells = [max(round(_BAR_WIDTH * amount / whole), amount > 0) for amount in amounts]
    cells[cells.index(max(cells))] += _BAR_WIDTH - sum(cells)
    runs = (mark * count for mark, count in zip(marks, cells, strict=True))
    return Text.assemble(*zip(runs, _STYLES, strict=True))


def span(seconds: float) -> str:
    """Formats a duration in its two largest units, as kubectl gives an age."""
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = list(zip((days, hours, minutes, seconds), "dhms", strict=True))
    first = next((index for index, (count, _) in enumerate(parts) if count), 3)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count) or "0s"


def _queues(queues: list[Json], marks: str, without: Sequence[str]) -> RenderableType:
    if not queues:
        return "No queues: nothing is metered."
    headings = "QUEUE", "COHORT", "WAITING", "FLAVOR", "RESOURCE", "USED", "QUOTA", ""
    rows = (row for queue in queues for row in _accounts(queue, marks))
    legend = (Text(f"{m} {p}", s) for m, p, s in zip(marks, _PARTS, _STYLES, strict=True))
    return Group(table((*headings, "BORROWED", "HELD"), rows, without), Text("  ").join(legend))


def _accounts(queue: Json, marks: str) -> Iterator[Sequence[object]]:
    state = queue.get("state", "open")
    name = queue["name"] + f" ({state})" * (state != "open")
    lead: Sequence[object] = name, queue["cohort"], queue["workloads"]["waiting"]
    accounts = [(flavor, name) for flavor, usage in queue["usage"].items() for name in usage]
    for flavor, resource in accounts:
        tables = ("usage", "quota", "borrowed", "held")
        used, quota, borrowed, held = (queue[table][flavor][resource] for table in tables)
        limit, picture = "unlimited" if quota is None else quota, bar(used, quota, held, marks)
        yield *lead, flavor, resource, used, limit, picture, borrowed or None, held or None
        lead = None, None, None
    if not accounts:
        yield *lead, None, None, None, "unlimited", None, None, None


def _tree(report: Json) -> Table | None:
    """Returns the cohorts and their queues, unless they are flat and all of one weight."""
    members: dict[str | None, list[Json]] = {}
    for each in (*report.get("cohorts", ()), *report["queues"]):
        members.setdefault(each["parent" if "parent" in each else "cohort"], []).append(each)

    def rows(each: Json, depth: int) -> Iterator[Sequence[object]]:
        used = ", ".join(
            f"{amount}/{each['quota'][flavor][name]} {name} on {flavor}"
            for flavor, amounts in each["usage"].items()
            for name, amount in amounts.items()
            if "parent" in each
        )
        weights = [f"{each[key]:g}" if depth else None for key in ("weight", "effective_weight")]
        limits = ", ".join(f"{n} {name}" for name, n in each.get("user_limits", {}).items())
        share = f"{each['share']:.0%}" if depth else None
        yield "  " * depth + each["name"], *weights, share, used, limits
        for child in members.get(each["name"], ()) if "parent" in each else ():
            yield from rows(child, depth + 1)

    everyone = [each for group in members.values() for each in group]
    if not any(
        e.get("parent") or e.get("user_limits") or e.get("effective_weight", 1) != 1
        for e in everyone
    ):
        return None
    headings = "TREE", "WEIGHT", "AFTER PAST USE", "BORROWS", "USED OF QUOTA", "EACH USER"
    return table(headings, (row for root in members.get(None, ()) for row in rows(root, 0)))


def _budgets(holders: list[Json]) -> Table | None:
    rows = [
        (
            f"{'cohort' if 'parent' in each else 'queue'} {each['name']}",
            f"{hours['limit']:,} {name}-hours a {each['budget']['period']}",
            *(f"{hours[key]:,.2f}" for key in ("spent", "committed")),
            each["budget"]["renews_at"],
        )
        for each in holders
        if each.get("budget")
        for name, hours in each["budget"]["hours"].items()
    ]
    return table(("BUDGET OF", "LIMIT", "SPENT", "COMMITTED", "RENEWS"), rows) if rows else None


def _reservations(reservations: Iterable[Json]) -> Table | None:
    rows = []
    for each in (each for each in reservations if each["state"] != "ended"):
        names = [_name(work) for work in each["in_the_way"]]
        rows.append(
            (
                *(each[key] for key in ("name", "state", "start", "end")),
                ", ".join(each["queues"]) or "maintenance",
                f"{len(each['nodes'])}" + f" ({each['missing']} short)" * bool(each["missing"]),
                ", ".join(names[:_MAX_NAMED])
                + f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED),
            )
        )
    headings = "RESERVATION", "STATE", "START", "END", "FOR", "NODES", "IN THE WAY"
    return table(headings, rows) if rows else None


def _workloads(
    workloads: list[Json], now: float, options: ConsoleOptions, without: Sequence[str]
) -> RenderableType:
    if not workloads:
        return "No workloads."
    headings = (
        "WORKLOAD",
        "QUEUE",
        "USER",
        "STATE",
        "POSITION",
        "PRIORITY",
        "BOUND",
        "WAITED",
        "STARTS",
    )
    rows = []
    for each in workloads:
        since, start = _seconds(each["waiting_since"]), _seconds(each["estimated_start"])
        state = each["state"] + (" (held)" if each["hold"] else "")
        rows.append(
            (
                _name(each),
                each["queue"],
                each.get("user"),
                Text(state, _STATES.get(each["state"], "")),
                each["position"],
                each["priority"],
                f"{each['bound']}/{max(each['pods'], each['size'])}",
                since and span(now - since),
                start and (f"in {span(start - now)}" if start >= now + 1 else "soon"),
                each["reason"],
            )
        )
    if options.max_width >= _NARROW:
        return table((*headings, "REASON"), rows)
    reasons = [each for each in workloads if each["reason"]]
    notes = _listing(reasons, "WORKLOAD", REASON="reason")
    brief = table(headings, (row[:-1] for row in rows), without)
    return Group(brief, *(("", notes) if notes else ()))


def _gangs(gangs: list[Json], without: Sequence[str]) -> Table | None:
    rows = [
        (
            _name(each),
            each["size"],
            each["strategy"],
            _levels(level["entries"] for level in each["topology_strategy"]),
            _levels(level["assignments"] for level in each["topology_assignments"]),
        )
        for each in gangs
    ]
    headings = "GANG", "SIZE", "OVER NODES", "TOPOLOGY STRATEGY", "TOPOLOGY ASSIGNMENTS"
    return table(headings, rows, without) if rows else None


def _listing(entries: list[Json], title: str, **columns: str) -> Table | None:
    rows = [(_name(each), *(each[key] for key in columns.values())) for each in entries]
    return table((title, *columns), rows) if rows else None


def _more(report: Json, name: str) -> str | None:
    count = report["omitted"][name]
    return f"And {count} more. Narrow with -n or -q, or raise --limit." if count else None


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], without: Sequence[str] = ()
) -> Table:
    """Builds a table, leaving out the columns in `without` and those that are empty throughout."""
    cells = [[_cell(value) for value in row] for row in rows]
    filled = [
        index
        for index, heading in enumerate(headings)
        if heading not in without and any(row[index] for row in cells)
    ]
    built = common.table()
    for index in filled:
        # A name is folded and never cut, as it may be its end that tells it from the next.
        built.add_column(headings[index], no_wrap=headings[index] not in _LONG, overflow="fold")
    for row in cells:
        built.add_row(*(row[index] for index in filled))
    return built


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text("" if value is None else common.printable(value))


def _name(entry: Json) -> str:
    return f"{entry['namespace']}/{entry['name']}"


def _levels(levels: Iterable[Json]) -> str:
    return "; ".join(", ".join(f"{k}={v}" for k, v in level.items()) for level in levels)


def _seconds(moment: str | None) -> float | None:
    return datetime.fromisoformat(moment).timestamp() if moment else None
