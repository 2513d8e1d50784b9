"""The stored forms of usage and history: gzipped JSON, of format 1.

A reader raises one of `UNREADABLE` for anything else.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson

from extender.accounting.changes import Entry
from extender.accounting.recorder import Checkpoint, Recorder, short_uid
from extender.accounting.runs import FIELDS, Fate, Run
from extender.accounting.usage import Amounts, RowKey
from extender.planner.model.past_use import PastRow
from extender.planner.slicing import Sliced
from profiles.keys import Json

FORMAT = 1
UNREADABLE = (ValueError, KeyError, TypeError, IndexError, OSError, EOFError, zlib.error)
_OFTEN_EQUAL = "id", "identity", "namespace", "queue", "user", "outcome", "request"


def pack(**sections: Iterable[Any]) -> Sliced[bytes]:
    """Returns a document with a list for each section. It is written and compressed row by row."""
    stream = zlib.compressobj(wbits=31)
    pieces = [stream.compress(b'{"format":%d' % FORMAT)]
    for name, rows in sections.items():
        pieces.append(stream.compress(b',"%b":[' % name.encode()))
        for index, row in enumerate(rows):
            pieces.append(stream.compress(b"," * (index > 0) + orjson.dumps(row)))
            yield
        pieces.append(stream.compress(b"]"))
    return b"".join((*pieces, stream.compress(b"}"), stream.flush()))


def unpack(data: bytes) -> Json:
    document: Json = orjson.loads(gzip.decompress(data))
    if document["format"] != FORMAT:
        raise ValueError(f"it is of format {document['format']}, from a newer Berth")
    return document


def usage_rows(rows: Mapping[RowKey, Amounts]) -> Iterator[Any]:
    for key, amounts in rows.items():
        yield *key, {name: [round(each, 9) for each in hours] for name, hours in amounts.items()}


def read_usage(document: Json) -> Iterator[tuple[RowKey, Amounts]]:
    for day, queue, user, namespace, flavor, amounts in document["usage"]:
        yield RowKey(day, queue, user, namespace, flavor), amounts


def pack_usage(rows: Mapping[RowKey, Amounts], past_use: Iterable[PastRow] = ()) -> Sliced[bytes]:
    tallies = (
        (*row[:3], {k: float(f"{v:.9g}") for k, v in row.amounts.items()}) for row in past_use
    )
    return pack(usage=usage_rows(rows), past_use=tallies)


def pack_runs(ended: Iterable[Run]) -> Sliced[bytes]:
    return pack(fields=FIELDS, ended=map(Run.encode, ended))


def pack_open_runs(recorder: Recorder, changes: Iterable[Entry] = ()) -> Sliced[bytes]:
    runs = recorder.runs
    numbers = {run: number for number, run in enumerate(runs.open)}
    pods = (
        (short_uid(uid), numbers[pod.run], pod.fate and tuple(pod.fate))
        for uid, pod in recorder.pods.items()
    )
    rows = {"ended": map(Run.encode, runs.ended), "open": map(Run.encode, runs.open)}
    return pack(fields=FIELDS, pods=pods, changes=[tuple(each) for each in changes], **rows)


def read_runs(document: Json, section: str = "ended", *, of: str = "") -> Iterator[Run]:
    """Yields the runs of one section, of one namespace or of all. Equal texts are kept once."""
    names, column = document["fields"], document["fields"].index("namespace")
    texts: dict[str, str] = {}
    for row in document[section]:
        if of in ("", row[column]):
            run = Run(**dict(zip(names, row, strict=True)))
            for name in _OFTEN_EQUAL:
                setattr(run, name, texts.setdefault(text := getattr(run, name), text))
            run.shapes = tuple(map(texts.setdefault, run.shapes, run.shapes))
            yield run


def read_checkpoint(through: float, usage: bytes, runs: bytes) -> Checkpoint:
    of_usage, of_runs = unpack(usage), unpack(runs)
    open_runs = list(read_runs(of_runs, "open"))
    return Checkpoint(
        through,
        dict(read_usage(of_usage)),
        [PastRow(*row) for row in of_usage["past_use"]],
        open_runs,
        list(read_runs(of_runs)),
        {uid: (open_runs[run], fate and Fate(*fate)) for uid, run, fate in of_runs["pods"]},
        [Entry(*row) for row in of_runs["changes"]],
    )
