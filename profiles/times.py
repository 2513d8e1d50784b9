"""Durations as users write them, and the calendar in UTC. Nothing here reads a clock.

Points in time are seconds since 1970.
"""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal, TypeAlias

Period: TypeAlias = Literal["day", "week", "month"]

PERIODS: tuple[Period, ...] = ("day", "week", "month")
HOUR, DAY = 3600, 86_400

_SECONDS = {"d": DAY, "h": HOUR, "m": 60, "s": 1}
_SPAN = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([dhms])"
_LAST_MOMENT = 253_402_300_799


def duration(text: str) -> float | None:
    """Returns the seconds in a text such as `90m` or `1h30m`, or None if it is no duration."""
    if not re.fullmatch(f"(?:{_SPAN}){{1,4}}", text.strip()):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))


def moment(text: str) -> float:
    """Reads a time in RFC 3339. Raises `ValueError` for anything else, or if it has no zone."""
    try:
        read = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError("is not a time such as 2027-01-10T08:00:00Z") from None
    if read.tzinfo is None:
        raise ValueError(
            "has no time zone. End it with Z for UTC, or with an offset such as +01:00."
        )
    if not 1970 <= read.year < 9000:
        raise ValueError("is outside the years 1970 to 8999")
    return read.timestamp()


def rfc_3339(seconds: float | None) -> str | None:
    """Returns a time as Kubernetes writes it, or None for none or for one past the year 9999."""
    if seconds is None or seconds > _LAST_MOMENT:
        return None
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day_of(at: float) -> int:
    """Returns the number of the day, counted from 1970."""
    return int(at // DAY)


@lru_cache(maxsize=64)
def bounds(period: Period, day: int) -> tuple[int, int]:
    """Returns the start and the end of the period that has this day. A week starts on Monday."""
    first = datetime.fromtimestamp(day * DAY, UTC)
    if period == "month":
        first = first.replace(day=1)
        after = (first + timedelta(32)).replace(day=1)
    else:
        first -= timedelta(first.weekday() if period == "week" else 0)
        after = first + timedelta(7 if period == "week" else 1)
    return int(first.timestamp()), int(after.timestamp())
