"""Leader election among the replicas, through a Lease.

No two clocks are compared. The leader counts from before it sent its last renewal, and stops after
three quarters of the Lease. The others count from after they heard of it, and wait for all of it.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from berth import lease, paths
from berth.lease import Holder
from extender.kube.client import ApiError, Client
from extender.kube.retry import backoff
from extender.kube.runtime import Notifier
from extender.kube.watch import Watch
from profiles.keys import Json

log = logging.getLogger(__name__)

_ACTS_FOR = 3 / 4
"""The share of the Lease in which to act. The rest covers writes under way and clock drift."""
_RENEWS_AFTER = 1 / 6
_SETTLING = 1
"""Seconds that a leader who steps down waits for the answers to its last writes."""


def _now() -> float:
    """Returns Linux's boot time, which unlike the monotonic clock runs on during a suspend."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    """One replica's part in the election: it wins, renews and gives up the Lease."""

    def __init__(self, client: Client, us: Holder, seconds: int, news: Notifier) -> None:
        self._client, self._seconds, self._news = client, seconds, news
        self.us = us
        self.holder: Holder | None = None
        self._lease: Json | None = None
        self._free_at = self._ours_until = 0.0
        self._writes = 0
        self._dead: set[str] = set()
        only = {"fieldSelector": f"metadata.name={paths.SERVER}"}
        self.watch = Watch(client, paths.LEASES, self._hear, lambda _: self._see(None), params=only)

    @property
    def is_ours(self) -> bool:
        return _now() < self._ours_until

    @contextmanager
    def fence(self) -> Iterator[None]:
        """Guards a write. It reads the clock, as a frozen process acts before its timers fire."""
        if not self.is_ours:
            raise ApiError(503, "this replica no longer holds the Lease")
        self._writes += 1
        try:
            yield
        finally:
            self._writes -= 1
            if not (self._writes or self.is_ours):
                self._news.tell()

    def presume_dead(self, holder: Holder) -> None:
        self._dead.add(holder.identity)

    async def win(self) -> None:
        await self.watch.listed.wait()
        delays = backoff(longest=1)
        while True:
            if (left := self._free_at - _now()) > 0 and not self._is_abandoned():
                await self._news.until(self._is_abandoned, left)
            elif await self._claim():
                log.info("leading", extra={"identity": self.us.identity})
                return
            else:
                await asyncio.sleep(next(delays))

    async def keep(self) -> None:
        """Renews the Lease, and returns once this replica may no longer act on it."""
        pause = self._seconds * _RENEWS_AFTER
        while self.is_ours:
            await self._news.until(lambda: not self.is_ours, min(pause, self._ours_until - _now()))
            is_renewed = self.is_ours and await self._claim()
            pause = self._seconds * _RENEWS_AFTER if is_renewed else 0.2
        log.warning("no longer leading", extra={"identity": self.us.identity})
        await self.stop_writing()

    async def stop_writing(self) -> None:
        """Ends all writing, so that no write lands after a successor has read the cluster."""
        self._ours_until = 0
        self._news.tell()
        await self._news.until(lambda: not self._writes, _SETTLING)

    async def give_up(self) -> None:
        """Vacates the Lease to spare the successor the wait. Call once the leader's work stops."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                while (now := await self._client.find(lease.PATH)) and Holder.of(now) == self.us:
                    version = {"resourceVersion": now["metadata"]["resourceVersion"]}
                    vacant = {"metadata": version, "spec": {"holderIdentity": None}}
                    try:
                        self._see(await self._client.patch(lease.PATH, vacant))
                    except ApiError:
                        await asyncio.sleep(0.05)  # The last renewal may have landed in between.

    def _is_abandoned(self) -> bool:
        holder, us = self.holder, self.us
        # A holder that listened where this process does now can only be its dead predecessor.
        is_self = holder is not None and (holder.pod, holder.address) == (us.pod, us.address)
        return holder is None or is_self or holder.identity in self._dead

    async def _claim(self) -> bool:
        began, was_ours = _now(), self.is_ours
        limit = self._ours_until - began if was_ours else self._seconds * _ACTS_FOR
        try:
            # One call gets only part of the time left, so that a hang does not cost the Lease.
            async with asyncio.timeout(min(limit, self._seconds / 3)):
                try:
                    method, path = ("PUT", lease.PATH) if self._lease else ("POST", paths.LEASES)
                    self._see(await self._client.request(method, path, self._claimed()))
                except ApiError as error:
                    if error.status not in (404, 409):
                        raise
                    self._see(await self._client.find(lease.PATH))
                    return False
        except (ApiError, TimeoutError) as error:
            log.warning("lease not written", extra={"error": str(error) or "no answer in time"})
            return False
        # A late answer does not bring back leadership that has ended.
        if self.is_ours or not was_ours:
            self._ours_until = began + self._seconds * _ACTS_FOR
        return self.is_ours

    def _claimed(self) -> Json:
        """Returns the Lease to write, at the version last seen, so that only one contender wins."""
        before = self._lease or {}
        metadata = before.get("metadata") or {"name": paths.SERVER}
        now, spec = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"), before.get("spec") or {}
        if spec.get("holderIdentity") != self.us.identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        ours = {"holderIdentity": self.us.identity, "leaseDurationSeconds": self._seconds}
        return {
            "metadata": metadata
            | {"annotations": (metadata.get("annotations") or {}) | self.us.annotations()},
            "spec": spec | ours | {"renewTime": now},
        }

    def _hear(self, raw: Json) -> None:
        # The watch may be behind the answer to a write.
        if self._lease is None or _version(raw) > _version(self._lease):
            self._see(raw)

    def _see(self, raw: Json | None) -> None:
        is_news = raw is not None and (not self._lease or _version(raw) != _version(self._lease))
        self._lease = raw
        # The holder of a Lease that was deleted leads on, and creates it again.
        if raw and is_news:
            self.holder = Holder.of(raw)
            seconds = raw.get("spec", {}).get("leaseDurationSeconds") or self._seconds
            self._free_at = _now() + seconds
            if self.holder is None or self.holder.identity != self.us.identity:
                self._ours_until = 0
            self._news.tell()


def _version(raw: Json) -> int:
    return int(raw["metadata"]["resourceVersion"])
