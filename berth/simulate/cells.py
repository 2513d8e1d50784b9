"""Reads the numbers, durations and times in a file of jobs.

Each function raises `ValueError` with words that can follow the cell's heading and text.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum

from dateutil import parser

from profiles import times

START = 1_704_067_200
"""Where times are seconds from a start, this is that start. It is 2024-01-01, which begins a week
and a month, so that budgets begin with the file."""

_NUMBER = re.compile(r"\+?(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+)(?:\.[0-9]+)?")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?(?:([0-9]{1,5}):)?([0-9]{1,5}):([0-5][0-9](?:[.,][0-9]+)?)")
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})([/-])([0-9]{1,2})\2[0-9]{2}")
_UNIT = re.compile(r"\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\b\s*")
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_DAYS = 36_526, 73_051
"""Spreadsheets count days from 1900. These are the years 2000 to 2099."""
_EPOCH = 10**9
_NO_TIME = "is not a time such as 2027-01-31T09:00:00Z, nor a number of seconds"


class DateOrder(StrEnum):
    """Which comes first in a date such as 01/02/2027."""

    day_first = "day-first"
    month_first = "month-first"


def number(text: str, *, decimal_comma: bool) -> float:
    """`decimal_comma` is for a file with semicolons, as spreadsheets save where 1,5 is a number."""
    plain = re.sub(r"(?<=[0-9])[\s'\u2019_](?=[0-9]{3})", "", text)
    if decimal_comma and re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", plain):
        raise ValueError("may have a decimal or a thousands mark. Format the column as General.")
    if decimal_comma and ("," in plain or plain.count(".") > 1):
        plain = plain.replace(".", "").replace(",", ".")
    elif _GROUPED.fullmatch(plain):
        plain = plain.replace(",", "")
    elif plain.count(",") == 1:
        plain = plain.replace(",", ".")
    if not _NUMBER.fullmatch(plain):
        raise ValueError("is not a number of 0 or more")
    return float(plain)


def duration(text: str, unit: float, *, decimal_comma: bool, is_slurm: bool) -> float:
    """Returns seconds. `unit` is the seconds in one, for a plain number."""
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (
            float((each or "0").replace(",", ".")) for each in clock.groups()
        )
        if not (clock[2] or (is_slurm and not clock[1])):
            raise ValueError("may be hours or minutes. Write it as H:MM:SS, or such as 90m.")
        return days * times.DAY + hours * times.HOUR + minutes * 60 + seconds
    short = _UNIT.sub(lambda word: word[1][0], text.lower()).replace(",", ".")
    if (found := times.duration(short)) is not None:
        return found
    try:
        return number(text, decimal_comma=decimal_comma) * unit
    except ValueError as error:
        if "mark" in str(error):
            raise
        raise ValueError("is not a duration such as 5400, 90m, 1:30:00 or 2-00:00:00") from None


class Moments:
    """The reader of a file's times. How to read some of them depends on all the others."""

    def __init__(self, texts: Iterable[str], order: DateOrder | None, *, decimal_comma: bool):
        self._decimal_comma, self._order = decimal_comma, order
        numbers = []
        for text in texts:
            if self._order is None and (date := _DAY_AND_MONTH.match(text)):
                day_first, month_first = int(date[1]) > 12, int(date[3]) > 12
                if day_first != month_first:
                    self._order = DateOrder.day_first if day_first else DateOrder.month_first
            elif _NUMBER.fullmatch(plain := text.replace(",", ".")):
                numbers.append(float(plain))
        first, last = _SPREADSHEET_DAYS
        self.are_days = bool(numbers) and first <= min(numbers) and max(numbers) < last
        """The plain numbers are dates that have lost their format."""

    def read(self, text: str) -> float:
        """Returns seconds since 1970. A time with no zone is taken as UTC."""
        if not re.search(r"[-/:a-zA-Z]|\..*\.", re.sub("(?<=[0-9])[eE][+]?(?=[0-9])", "", text)):
            count = number(text, decimal_comma=self._decimal_comma)
            if self.are_days:
                return round((count - _SPREADSHEET_1970) * times.DAY)
            return (
                START + count if count < _EPOCH else count / (1000 if count > 100 * _EPOCH else 1)
            )
        try:
            found = datetime.fromisoformat(text)
        except ValueError:
            found = self._parse(text)
        if not 1971 <= found.year < 3000:
            raise ValueError("is outside the years 1971 to 2999")
        return found.replace(tzinfo=found.tzinfo or UTC).timestamp()

    def _parse(self, text: str) -> datetime:
        date = _DAY_AND_MONTH.match(text)
        if date and self._order is None and int(date[1]) != int(date[3]):
            raise ValueError(
                "may have its day or its month first. Give --dates day-first or month-first."
            )
        day_first = self._order is DateOrder.day_first if date else text[:3].count(".") == 1
        try:
            # A part that the text lacks is taken from the default, and so differs between the two.
            one, other = (
                parser.parse(
                    text, default=datetime(2000 + n, n, n), dayfirst=day_first, tzinfos=_zone
                )
                for n in (1, 2)
            )
        except (ValueError, OverflowError):
            raise ValueError(_NO_TIME) from None
        if one != other:
            raise ValueError(_NO_TIME)
        if date and one.day != int(date[1 if day_first else 3]):
            raise ValueError(f"is not {self._order}, as the other dates are")
        return one


def _zone(name: str | None, offset: int | None) -> int:
    """Refuses a zone's abbreviation, which several zones may share."""
    if name and offset is None:
        raise ValueError(name)
    return offset or 0
