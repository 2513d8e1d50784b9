"""Decodes the API server's JSON, however deeply it nests."""

import re

import orjson

from profiles.keys import Json

_MAX_DEPTH = 200
_NESTING = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]', re.DOTALL)


def decode(text: bytes) -> Json:
    """Decodes JSON, turning what lies too deep to mean anything into null.

    The API server stores objects that nest deeper than orjson reads, and one of those must not hide
    the rest of a list or a stream.
    """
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
