"""Whatever users put in an object, it and its neighbours are read as they were written."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.kube.decoding import decode, decode_page

TEXTS = st.sampled_from(["metadata", "items", ',{"metadata":{', ',"items":[', ",{", "]}", "\\"])
VALUES = st.recursive(
    TEXTS | st.just({"metadata": {}}),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)
ITEMS = st.builds(lambda spec: {"metadata": {"name": "a"}, "spec": spec}, VALUES) | st.just({})
HEAD = b'{"kind":"PodList","metadata":{},"items":['


@settings(max_examples=50)
@given(st.text(alphabet='[]{}"\\a\n'))
def test_what_nests_too_deep_is_cut_off_and_its_neighbours_are_kept(text):
    deep = "[" * 3000 + json.dumps(text) + "]" * 3000
    body = f'{{"before": {json.dumps(text)}, "deep": [{deep}, {deep}], "after": {{"a": [1]}}}}'

    read = decode(body.encode())

    assert (read["before"], len(read["deep"]), read["after"]) == (text, 2, {"a": [1]})


@settings(max_examples=300)
@given(st.lists(ITEMS, max_size=5), TEXTS, st.permutations(["kind", "metadata", "items"]))
def test_a_page_gives_its_items_whatever_they_hold_and_wherever_they_stand(items, token, order):
    whole = {"kind": "List", "metadata": {"continue": token}, "items": items}

    page = decode_page(orjson.dumps({key: whole[key] for key in order}) + b"\n")

    assert (page.metadata, list(page.items)) == ({"continue": token}, items)


@pytest.mark.parametrize("deep", range(3))
def test_an_item_that_nests_too_deep_hides_no_other_in_its_page(deep):
    specs = [b"[" * 3000 + b"]" * 3000 if n == deep else b"1" for n in range(3)]
    items = [b'{"metadata":{"uid":%d},"spec":%b}' % each for each in enumerate(specs)]

    page = decode_page(HEAD + b",".join(items) + b"]}")

    assert [item["metadata"]["uid"] for item in page.items] == [0, 1, 2]


def test_an_item_is_decoded_without_those_after_it():
    page = decode_page(HEAD + b'{"metadata":{"uid":0}},{"metadata":{ broken')

    assert next(page.items) == {"metadata": {"uid": 0}}


def test_a_page_that_is_cut_short_never_passes_for_a_shorter_list():
    text = HEAD + b'{"metadata":{"uid":0}},{"metadata":{"uid":1}}]}'

    for length in range(len(text)):
        with pytest.raises(orjson.JSONDecodeError):
            list(decode_page(text[:length]).items)
