"""The comparison on which the tests of released output rest."""

import pytest

from tests.support.released import lost

RELEASED = {"rows": [{"name": "a", "state": "waiting", "pods": 1}, {"name": "b", "pods": 2}]}


def changed(**first):
    return {"rows": [{"name": "a", **first}, {"name": "b", "state": "waiting", "pods": 2}]}


def test_additions_and_other_amounts_are_allowed():
    assert lost(RELEASED, changed(state="waiting", pods=7, more=True)) == []


@pytest.mark.parametrize(
    ("today", "missing"),
    [
        (changed(state="waiting", size=1), ".rows[a].pods: number"),
        (changed(state="waiting", pods="1"), ".rows[a].pods: number"),
        (changed(state="pending", pods=1), '.rows[a].state = "waiting"'),
    ],
)
def test_a_renamed_key_another_type_and_a_renamed_value_are_found(today, missing):
    assert lost(RELEASED, today) == [missing]


def test_any_other_value_is_found_on_request():
    assert lost(RELEASED, changed(state="waiting", pods=7), values=True) == [".rows[a].pods = 1"]
