"""The API server's JSON, however large or deep."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import orjson

from profiles.keys import Json

_MAX_DEPTH = 200
_NESTING = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]', re.DOTALL)
_ITEMS = b',"items":['
_NEXT_ITEM = b',{"metadata":{'


class Page(NamedTuple):
    metadata: Json
    items: Iterator[Json]


def decode(text: bytes) -> Json:
    """The API server stores objects that nest deeper than orjson reads. One of those must not hide
    the rest of a list or a stream, so what lies far too deep to mean anything becomes null."""
    try:
        answer: Json = orjson.loads(text)
    except orjson.JSONDecodeError:
        kept, depth, start = [], 0, 0
        for token in _NESTING.finditer(text):
            if token[0] in b"[{" and (depth := depth + 1) == _MAX_DEPTH:
                kept += [text[start : token.start()], b"null"]
            elif token[0] in b"]}" and (depth := depth - 1) == _MAX_DEPTH - 1:
                start = token.end()
        answer = orjson.loads(b"".join([*kept, text[start:]]))
    return answer


def decode_page(text: bytes) -> Page:
    """Decodes each item of a list only when it is asked for, if the metadata comes ahead of them,
    as in lists of built-in kinds. One that is done with then leaves its memory to the next, which
    takes less than half the time of decoding them all at once."""
    if (end := text.find(_ITEMS)) > 0:
        with suppress(orjson.JSONDecodeError, KeyError):
            return Page(orjson.loads(text[:end] + b"}")["metadata"], _items(text, end))
    whole = decode(text)
    return Page(whole["metadata"], iter(whole["items"]))


def _items(text: bytes, head: int) -> Iterator[Json]:
    """What looks like the start of the next item may lie inside this one. The text up to there is
    then not valid JSON, so a wrong guess costs only time."""
    start = head + len(_ITEMS)
    while (end := text.find(_NEXT_ITEM, start)) > 0:
        try:
            item = orjson.loads(text[start:end])
        except orjson.JSONDecodeError:
            break
        yield item
        start = end + 1
    yield from decode(text[: head + len(_ITEMS)] + text[start:])["items"]
