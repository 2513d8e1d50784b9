"""The use that fair sharing and budgets remember, as it passes from one planner to the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from profiles.resources import Requests


class PastRow(NamedTuple):
    """One tally, in scheduler units."""

    kind: str
    """`user` for a user's mean use in a queue; `queue` or `cohort` for the mean of what it borrows;
    `day`, `week` or `month` for a queue's resource-seconds in that period."""
    name: str
    user: str
    amounts: Mapping[str, float]


class Span(NamedTuple):
    """A stretch of time in which one pod ran."""

    queue: str
    user: str
    amounts: Requests
    began: float
    ended: float


class PastUse(NamedTuple):
    """All tallies at one time, and what ran after it while no planner was counting."""

    at: float
    rows: Sequence[PastRow] = ()
    unseen: Sequence[Span] = ()
