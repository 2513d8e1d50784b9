"""Whatever users put in an object, it and its neighbours are read as they were written."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.kube.decoding import decode

HEAD = b'{"kind":"PodList","metadata":{},"items":['


@settings(max_examples=50)
@given(st.text(alphabet='[]{}"\\a\n'))
def test_what_nests_too_deep_is_cut_off_and_its_neighbours_are_kept(text):
    deep = "[" * 3000 + json.dumps(text) + "]" * 3000
    body = f'{{"before": {json.dumps(text)}, "deep": [{deep}, {deep}], "after": {{"a": [1]}}}}'

    read = decode(body.encode())

    assert (read["before"], len(read["deep"]), read["after"]) == (text, 2, {"a": [1]})


@pytest.mark.parametrize("deep", range(3))
def test_an_item_that_nests_too_deep_hides_no_other_in_its_page(deep):
    specs = [b"[" * 3000 + b"]" * 3000 if n == deep else b"1" for n in range(3)]
    items = [b'{"metadata":{"uid":%d},"spec":%b}' % each for each in enumerate(specs)]

    page = decode(HEAD + b",".join(items) + b"]}")

    assert [item["metadata"]["uid"] for item in page["items"]] == [0, 1, 2]


def test_a_page_that_is_cut_short_never_passes_for_a_shorter_list():
    text = HEAD + b'{"metadata":{"uid":0}},{"metadata":{"uid":1}}]}'

    for length in range(len(text)):
        with pytest.raises(orjson.JSONDecodeError):
            decode(text[:length])
