"""What `berth usage` and `berth history` ask of the leader."""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from berth.api.asking import BadQuestion
from berth.config.versions import ConfigVersion
from extender.accounting.changes import Entry
from extender.accounting.runs import PREEMPTED, Run
from extender.accounting.usage import Amounts, RowKey
from extender.engine import Engine
from extender.kube.runtime import Pacer
from extender.writers.accounts import HISTORY_DAYS
from profiles import times
from profiles.keys import Json
from profiles.refusal import quote, suggest
from profiles.workloads.naming import Name

DIMENSIONS = ("queue", "user", "namespace", "flavor", "day", "month")
MAX_ROWS = 100_000

_ALWAYS_SHOWN = ("gpu", "cpu")
_FILTERS = ("queue", "user", "namespace")


async def usage(engine: Engine, query: Mapping[str, str]) -> Json:
    """Adds up whole days, from the one that has `since` to the one before `until`."""
    now = engine.clock()
    by = _dimensions(query.get("by", "queue"))
    first = times.day_of(moment(query, "since", "7d", now))
    end = times.day_of(moment(query, "until", "", now)) if query.get("until") else None
    if end is not None and end <= first:
        raise BadQuestion("until must be a later day than since, as use is kept by whole days")
    totals: dict[tuple[str, ...], Amounts] = {}
    problems, pacer = problems_of(engine), Pacer()
    async for key, amounts in engine.accounts.usage(first, problems):
        if first <= key.day and (end is None or key.day < end) and _is_wanted(key, query):
            row = totals.setdefault(tuple(_value(key, name) for name in by), {})
            for resource, hours in amounts.items():
                row[resource] = [
                    a + b for a, b in zip(row.get(resource, (0, 0, 0)), hours, strict=True)
                ]
        if len(totals) > MAX_ROWS:
            raise BadQuestion(f"that makes over {MAX_ROWS:,} rows. Ask for fewer days or keys.")
        await pacer.yield_loop()
    others = sorted({name for row in totals.values() for name in row} - set(_ALWAYS_SHOWN))
    rows = []
    for values in sorted(totals):
        names = {name: value or None for name, value in zip(by, values, strict=True)}
        rows.append(names | _hours(totals[values], [*_ALWAYS_SHOWN, *others]))
        await pacer.yield_loop()
    until = now if end is None else min(end * times.DAY, now)
    span = {"since": times.rfc_3339(first * times.DAY), "until": times.rfc_3339(until)}
    return span | {"by": by, "rows": rows, "warnings": problems}


async def history(
    engine: Engine, query: Mapping[str, str], versions: Sequence[ConfigVersion]
) -> Json:
    """Lists the runs that were going on at `since` or later, and the changes, the latest first."""
    name = Name.read(query["name"]) if query.get("name") else None
    since = moment(query, "since", f"{HISTORY_DAYS}d" if name else "24h", engine.clock())
    limit = query.get("limit", str(MAX_ROWS))
    if not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        raise BadQuestion(f"limit must be a whole number under a billion, not {quote(limit)}")
    problems, pacer, found, rows = problems_of(engine), Pacer(), 0, []
    latest: list[tuple[float, int, Run]] = []
    only_victims = query.get("preempted") == "true"
    async for run in engine.accounts.history(since, query.get("namespace", ""), problems):
        is_recent = run.ended is None or run.ended >= since
        is_listed = not only_victims or run.preempted_by or run.outcome == PREEMPTED
        if (
            is_recent
            and is_listed
            and _is_wanted(run, query)
            and (name is None or run.is_called(name))
        ):
            # Only the runs to be listed are kept, as the whole history takes tens of megabytes.
            found += 1
            keep = heapq.heappush if found <= int(limit) else heapq.heappushpop
            keep(latest, (_latest(run), -found, run))
        await pacer.yield_loop()
    for *_, run in sorted(latest, reverse=True):
        rows.append(run.shown())
        await pacer.yield_loop()
    changes = [
        entry
        for entry in (*engine.accounts.changes, *_changes_of_state(versions))
        if entry.at >= since and _is_about(entry, name, query)
    ]
    return {
        "runs": rows,
        "omitted": found - len(rows),
        "changes": [each.shown() for each in heapq.nlargest(int(limit), changes, lambda e: e.at)],
        "warnings": problems,
    }


def _changes_of_state(newest_first: Sequence[ConfigVersion]) -> Iterator[Entry]:
    """Yields each pause, drain and resumption of a queue, as the stored versions show them."""
    for new, old in itertools.pairwise((*newest_first, None)):
        assert new is not None
        states, before = new.queue_states, old.queue_states if old else {}
        for queue in (name for name in states if states[name] != before.get(name, "open")):
            at = times.moment(new.created_at)
            yield Entry(at, "", f"queue/{queue}", "state", states[queue], new.creator_id)


def _is_about(entry: Entry, name: Name | None, query: Mapping[str, str]) -> bool:
    """Whether a change was asked for. Its user is its author, and its queue any that it names."""
    moved_to = entry.value if entry.setting == "queue" else None
    facts = {
        "namespace": entry.namespace or query.get("namespace"),
        "queue": moved_to if entry.namespace else entry.name.partition("/")[2],
        "user": entry.author,
    }
    is_wanted = all(facts[key] == query[key] for key in _FILTERS if query.get(key))
    return is_wanted and (name is None or entry.is_called(name))


async def ended_runs(engine: Engine, namespace: str, name: Name, most: int) -> list[Json]:
    """Returns the latest runs of this name that have ended, or have lost pods to a preemption."""
    found, pacer = [], Pacer()
    async for run in engine.accounts.history(0, namespace, []):
        if run.namespace == namespace and (run.ended or run.preempted_by) and run.is_called(name):
            found.append(run)
        await pacer.yield_loop()
    return [run.shown() for run in heapq.nlargest(most, found, _latest)]


def _latest(run: Run) -> float:
    return run.ended or run.started or run.submitted


def problems_of(engine: Engine) -> list[str]:
    return [engine.accounts.problem] if engine.accounts.problem else []


def _is_wanted(row: RowKey | Run, query: Mapping[str, str]) -> bool:
    return all(getattr(row, name) == query[name] for name in _FILTERS if query.get(name))


def _dimensions(text: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, (each.strip().lower() for each in text.split(",")))))
    for name in names:
        if name not in DIMENSIONS:
            raise BadQuestion(f"use is not kept by {quote(name)}. {suggest(name, DIMENSIONS)}")
    return names


def moment(query: Mapping[str, str], key: str, default: str, now: float) -> float:
    text = (query.get(key) or default).strip()
    if (seconds := times.duration(text)) is not None:
        return max(now - seconds, 0)
    try:
        read = datetime.fromisoformat(text)
        return max(read.replace(tzinfo=read.tzinfo or UTC).timestamp(), 0)
    except ValueError:
        raise BadQuestion(
            f"{key} is {quote(text)}. Use a time ago, such as 12h or 7d, or a date, such as "
            "2027-01-31."
        ) from None


def _value(key: RowKey, name: str) -> str:
    if name in ("day", "month"):
        return str(times.rfc_3339(key.day * times.DAY))[: 10 if name == "day" else 7]
    value: str = getattr(key, name)
    return value


def _hours(amounts: Amounts, resources: list[str]) -> dict[str, float]:
    row: dict[str, float] = {}
    for name in resources:
        total, borrowed, lost = amounts.get(name, (0, 0, 0))
        parts = {
            "": total,
            "own_": max(total - borrowed, 0),
            "borrowed_": borrowed,
            "preempted_": lost,
        }
        row |= {f"{part}{name}_hours": round(hours, 8) for part, hours in parts.items()}
    return row
