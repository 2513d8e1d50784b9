"""Reads a table of text cells from a file, as a spreadsheet or Slurm's `sacct` saves it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import charset_normalizer

from berth.errors import BerthError

MAX_BYTES = 100 * 2**20

_DELIMITERS = ",;\t|"
_HEAD_LINES = 20
"""How far down the heading may be, under titles and notes."""
_RULER = re.compile(r"-+(?: +-+)+ *")
_TRES = re.compile(r"[\w/:.-]+=\S+")


class Sheet(NamedTuple):
    """A file's headings, and its other rows with their line numbers."""

    headings: list[str]
    rows: Iterator[tuple[int, list[str]]]
    delimiter: str


def read(name: str, data: bytes, count_known: Callable[[list[str]], int]) -> Sheet:
    """Reads a table. Its heading is the early row in which `count_known` finds the most names."""
    if len(data) > MAX_BYTES:
        raise BerthError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB. Give a shorter time.")
    found = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if found is None or data.startswith(b"PK\x03\x04"):
        raise BerthError(f"{name} is not a text file. Save it as CSV.")
    lines = io.StringIO(str(found), newline=None).readlines()
    head = lines[:_HEAD_LINES]
    if ruler := next((n for n, line in enumerate(head) if n and _RULER.fullmatch(line[:-1])), None):
        return _in_columns(lines, ruler)
    tries = [
        (_cells(line, delimiter), number, delimiter)
        for number, line in enumerate(head, 1)
        for delimiter in _DELIMITERS
    ]
    if not any(any(cells) for cells, _, _ in tries):
        raise BerthError(f"{name} is empty. It needs a row of headings, and a row for each job.")
    headings, number, delimiter = max(tries, key=lambda each: (count_known(each[0]), len(each[0])))
    return Sheet(headings, _rows(name, lines, number, delimiter, len(headings)), delimiter)


def _cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line[: csv.field_size_limit()]], _dialect(delimiter)), [])
    return [cell.strip() for cell in row]


def _dialect(mark: str) -> type[csv.Dialect]:
    class Dialect(csv.excel):
        """A table whose cells are separated by this mark."""

        delimiter, skipinitialspace = mark, True
        # sacct quotes nothing, so there a quotation mark in a job's name is only that.
        quoting = csv.QUOTE_NONE if mark == "|" else csv.QUOTE_MINIMAL

    return Dialect


def _rows(
    name: str, lines: list[str], after: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    reader, number = csv.reader(lines[after:], _dialect(delimiter), strict=True), after + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if delimiter == "|":
                cells = [cell[1:-1] if cell[:1] == cell[-1:] == '"' else cell for cell in cells]
            yield number, _with_tres_whole(cells) if len(cells) > width else cells
            number = after + reader.line_num + 1
    except csv.Error as error:
        raise BerthError(f"{name}, line {number}: {error}. Check its quotation marks.") from None


def _with_tres_whole(cells: list[str]) -> list[str]:
    """Joins again a list such as `cpu=8,gres/gpu=1`, which `sacct --delimiter=,` does not quote."""
    runs = itertools.groupby(cells, lambda cell: _TRES.fullmatch(cell) is not None)
    return [cell for is_tres, run in runs for cell in ([",".join(run)] if is_tres else run)]


def _in_columns(lines: list[str], ruler: int) -> Sheet:
    """Reads sacct's default output, in which a row of dashes shows the width of each column."""
    columns = [slice(*match.span()) for match in re.finditer("-+", lines[ruler])]

    def cells(line: str) -> list[str]:
        return [line[column].strip() for column in columns]

    return Sheet(cells(lines[ruler - 1]), enumerate(map(cells, lines[ruler + 1 :]), ruler + 2), " ")
