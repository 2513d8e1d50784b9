"""The records that Berth stores in annotations. Their field names are the stored JSON keys."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

import orjson

FORMAT = 1

Domain: TypeAlias = tuple[tuple[str, str], ...]
"""Node keys with the values that a gang keeps to."""


class Admission(NamedTuple):
    """The record on an admitted pod, from which a restart rebuilds the usage of quota."""

    queue: str | None
    flavors: tuple[tuple[str, str], ...]
    """Each metered resource, with the flavor that it is charged to."""
    domain: Domain
    start: str
    """Shared by the pods that were admitted together."""
    run: str
    """The first `start` of this run of the gang. Later members inherit it."""
    at: float
    """Seconds since 1970."""
    size: int = 1
    """Of its gang, at that time."""
    limit: float | None = None
    """Seconds that it may run. Others are planned around this, so it cannot change later."""

    @property
    def flavor_names(self) -> list[str]:
        return list(dict.fromkeys(flavor for _, flavor in self.flavors))

    def encode(self) -> str:
        return _encoded(self)

    @classmethod
    def decode(cls, text: str) -> "Admission | None":
        """Returns None for anything that Berth did not write in a format that it knows."""
        try:
            raw = orjson.loads(text)
            record = cls(
                *_shared(raw["queue"], tuple(raw["flavors"].items()), tuple(raw["domain"].items())),
                raw["start"],
                raw["start"] if raw["run"] == raw["start"] else raw["run"],
                float(raw["at"]),
                int(raw.get("size", 1)),
                None if raw.get("limit") is None else float(raw["limit"]),
            )
            names = [record.start, record.run, *raw["flavors"].values(), *raw["domain"].values()]
            if record.queue is not None:
                names.append(record.queue)
            is_sound = raw["version"] == FORMAT and all(isinstance(name, str) for name in names)
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return record if is_sound else None


@lru_cache(maxsize=1024)
def _encoded(record: Admission) -> str:
    fields = record._asdict() | {"flavors": dict(record.flavors), "domain": dict(record.domain)}
    return orjson.dumps({"version": FORMAT, **fields}).decode()


@lru_cache(maxsize=4096)
def _shared(
    queue: str | None, flavors: Domain, domain: Domain
) -> tuple[str | None, Domain, Domain]:
    """Returns one copy of these values for all the records that have them, to save memory."""
    return queue, flavors, domain


class Claim(NamedTuple):
    """The record on a pending pod for which a preemption or a scale-up has begun.

    It is stored before any victim is evicted, so that a restart gives the pod the freed room.
    """

    at: float
    """Seconds since 1970."""
    gangs: tuple[str, ...] = ()
    """The runs that are being evicted whole."""
    scaling: tuple[str, ...] = ()
    """The flavors that are to grow. With none, the claim is to the room of victims."""
    selector: tuple[str, ...] = ()
    """The keys that Berth has added to the pod's node selector."""

    def encode(self) -> str:
        return orjson.dumps({"version": FORMAT, **self._asdict()}).decode()

    @classmethod
    def decode(cls, text: str) -> "Claim | None":
        try:
            raw = orjson.loads(text)
            lists = [tuple(map(str, raw[name])) for name in cls._fields[1:]]
            return cls(float(raw["at"]), *lists) if raw["version"] == FORMAT else None
        except (ValueError, KeyError, TypeError):
            return None


class Suspension(NamedTuple):
    """The record on an owner that Berth has suspended, which tells a restart to resume it."""

    cause: str
    since: float | None
    """The age at which its new pods wait. None where only a person may resume it."""
    is_over: bool = False
    """The owner has been resumed, so any later suspension is someone else's."""

    def encode(self) -> str:
        return orjson.dumps({"version": FORMAT, **self._asdict()}).decode()

    @classmethod
    @lru_cache(maxsize=256)
    def decode(cls, text: str) -> "Suspension | None":
        try:
            raw = orjson.loads(text)
            since = None if raw["since"] is None else float(raw["since"])
            record = cls(str(raw["cause"]), since, bool(raw["is_over"]))
            return record if raw["version"] == FORMAT else None
        except (ValueError, KeyError, TypeError):
            return None


class EvictionRecord(NamedTuple):
    """The record on a pod whose eviction takes several writes, which tells a restart of them."""

    cause: str
    whole: bool = False
    """Its whole gang is going, and this pod goes last."""
    untracked: bool = False
    """Its Job's finalizer was taken off, and must be put back if the pod stays."""

    def encode(self) -> str:
        return orjson.dumps({"version": FORMAT, **self._asdict()}).decode()

    @classmethod
    def decode(cls, text: str) -> "EvictionRecord | None":
        try:
            raw = orjson.loads(text)
            record = cls(str(raw["cause"]), bool(raw["whole"]), bool(raw["untracked"]))
            return record if raw["version"] == FORMAT else None
        except (ValueError, KeyError, TypeError):
            return None
