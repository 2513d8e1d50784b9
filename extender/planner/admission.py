"""The record of an admission, as stored in a pod's `berth.dev/admission` annotation."""

from typing import NamedTuple, TypeAlias

import orjson

FORMAT = 1

Domain: TypeAlias = tuple[tuple[str, str], ...]
"""Node keys with the values that a gang keeps to."""


class Admission(NamedTuple):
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

    @property
    def flavor_names(self) -> list[str]:
        return list(dict.fromkeys(flavor for _, flavor in self.flavors))

    def encode(self) -> str:
        fields = self._asdict() | {"flavors": dict(self.flavors), "domain": dict(self.domain)}
        return orjson.dumps({"version": FORMAT, **fields}).decode()

    @classmethod
    def decode(cls, text: str) -> "Admission | None":
        """None for anything that Berth did not write in a format that it knows."""
        try:
            raw = orjson.loads(text)
            record = cls(
                raw["queue"],
                tuple(raw["flavors"].items()),
                tuple(raw["domain"].items()),
                raw["start"],
                raw["run"],
                float(raw["at"]),
            )
            names = [record.start, record.run, *raw["flavors"].values(), *raw["domain"].values()]
            if record.queue is not None:
                names.append(record.queue)
            is_sound = raw["version"] == FORMAT and all(isinstance(name, str) for name in names)
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return record if is_sound else None
