"""The meter of resource-seconds, by day, queue, user, namespace and flavor.

Pods that are alike in all of those share a stream, which is settled only when its rate changes.
What a queue uses above its nominal quota is borrowed, and all its users borrow in the same
proportion.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from extender.planner.model.actions import Metered
from profiles import resources, times
from profiles.policy import Policy, QuotaKey
from profiles.resources import QuotaResource, Requests

MAX_ROWS_A_DAY = 10_000
OTHERS = "(others)"
"""The user under whom a day's rows past the limit are added up."""

_ALIAS_OF = {counted: alias for alias, names in resources.ALIASES.items() for counted in names}


class RowKey(NamedTuple):
    """What use is added up by. The day is counted from 1970, and what is unknown is empty."""

    day: int
    queue: str
    user: str
    namespace: str
    flavor: str


Amounts: TypeAlias = dict[str, list[float]]
"""By resource: the hours in all, those borrowed, and those lost to preemption."""


class _StreamKey(NamedTuple):
    """One resource of the pods that share a row."""

    queue: str
    user: str
    namespace: str
    flavor: str
    resource: str
    quota: QuotaKey | None


Reading: TypeAlias = tuple[tuple[_StreamKey, int], ...]
"""What one pod adds to the streams, in scheduler units."""


@dataclass(slots=True)
class _Stream:
    """A rate of use, with the time and the quota's `borrowed_for` when it was last settled."""

    rate: int
    at: float
    borrowed_for: float


@dataclass(slots=True)
class _Quota:
    """The use of one quota. `borrowed_for` is the fraction borrowed, added up over the seconds."""

    used: int
    nominal: float
    at: float
    borrowed_for: float = 0

    def settle(self, now: float) -> float:
        if self.used > self.nominal:
            self.borrowed_for += (now - self.at) * (1 - self.nominal / self.used)
        self.at = now
        return self.borrowed_for


class Meter:
    """The use that is not yet in a stored page. Its time never goes back."""

    def __init__(self, policy: Policy, now: float, rows: Mapping[RowKey, Amounts]) -> None:
        self.now, self.rows, self.policy = now, dict(rows), policy
        self._rows_today = sum(key.day == times.day_of(now) for key in rows)
        self._streams: dict[_StreamKey, _Stream] = {}
        self._quotas: dict[QuotaKey, _Quota] = {}

    @property
    def is_running(self) -> bool:
        return bool(self._streams)

    def set_policy(self, policy: Policy, now: float) -> None:
        self.advance(now)
        self.policy = policy
        for key, quota in self._quotas.items():
            quota.settle(self.now)
            quota.nominal = self._nominal(key)

    def count(self, reading: Reading, sign: int, now: float) -> None:
        """Starts to count a pod, or with a sign of -1 stops."""
        self.advance(now)
        for key, amount in reading:
            if key.quota and key.quota not in self._quotas:
                self._quotas[key.quota] = _Quota(0, self._nominal(key.quota), self.now)
            stream = self._streams.setdefault(key, _Stream(0, self.now, 0))
            self._settle(key, stream)
            stream.rate += sign * amount
            if not stream.rate:
                del self._streams[key]
            if key.quota:
                self._quotas[key.quota].used += sign * amount
                if not self._quotas[key.quota].used:
                    del self._quotas[key.quota]

    def lose(self, reading: Reading, seconds: float) -> None:
        """Notes, under today, that so long a run of a pod was cut off by a preemption."""
        for key, amount in reading:
            self._amounts(key, times.day_of(self.now))[2] += _hours(key.resource, amount * seconds)

    def settle(self, now: float) -> Iterator[None]:
        """Brings `rows` up to this time. It pauses, and nothing may be counted meanwhile."""
        self.advance(now)
        for key, stream in self._streams.items():
            self._settle(key, stream)
            yield

    def advance(self, now: float) -> None:
        while (midnight := (times.day_of(self.now) + 1) * times.DAY) <= now:
            self.now = midnight
            for key, stream in self._streams.items():
                self._settle(key, stream)
            self._rows_today = 0
        self.now = max(now, self.now)

    def take_past_days(self) -> dict[RowKey, Amounts]:
        past = [key for key in self.rows if key.day < times.day_of(self.now)]
        return {key: self.rows.pop(key) for key in past}

    def _settle(self, key: _StreamKey, stream: _Stream) -> None:
        borrowed_for = self._quotas[key.quota].settle(self.now) if key.quota else 0
        if stream.rate and self.now > stream.at:
            amounts = self._amounts(key, times.day_of(stream.at))
            amounts[0] += _hours(key.resource, stream.rate * (self.now - stream.at))
            amounts[1] += _hours(key.resource, stream.rate * (borrowed_for - stream.borrowed_for))
        stream.at, stream.borrowed_for = self.now, borrowed_for

    def _amounts(self, key: _StreamKey, day: int) -> list[float]:
        row = RowKey(day, *key[:4])
        if row not in self.rows:
            self._rows_today += 1
            row = row if self._rows_today <= MAX_ROWS_A_DAY else row._replace(user=OTHERS)
        return self.rows.setdefault(row, {}).setdefault(key.resource, [0, 0, 0])

    def _nominal(self, key: QuotaKey) -> float:
        if (queue := self.policy.queues.get(key.queue)) is None:
            return 0  # A cohort's orphans.
        quota = self.policy.quotas.get(key)
        scale = resources.GPU_PARTS if key.resource in resources.ALIASES[resources.GPU] else 1
        return quota.nominal * scale if quota and queue.cohort else math.inf


def reading_of(metered: Metered) -> Reading:
    pod, keys = metered.pod, tuple(key for key, _ in metered.charges)
    return _reading(metered.queue or "", pod.user, pod.namespace, pod.shape.charged, keys)


@lru_cache(maxsize=8192)
def _reading(
    queue: str, user: str, namespace: str, requests: Requests, keys: tuple[QuotaKey, ...]
) -> Reading:
    """Meters cores, memory, accelerators and whatever a quota counts.

    A resource that no quota counts goes under the flavor of those that are.
    """
    reading = []
    for name, amount in requests:
        quota = next((k for k in keys if name in QuotaResource.named(k.resource).counts), None)
        if quota or name in ("cpu", "memory", resources.GPU) or resources.is_accelerator(name):
            flavor = (quota or keys[0]).flavor if keys else ""
            stream = _StreamKey(queue, user, namespace, flavor, _ALIAS_OF.get(name, name), quota)
            reading.append((stream, amount * QuotaResource.named(stream.resource).scale(name)))
    return tuple(reading)


def _hours(resource: str, amount: float) -> float:
    return amount / _unit(resource) / times.HOUR


@lru_cache(maxsize=256)
def _unit(resource: str) -> int:
    return QuotaResource.named(resource).unit
