"""Keeps the accounts of usage and history, and stores them in batches.

Reports are only queued as they come. One task counts them and writes checkpoints, with pauses, so
neither is in the way of a pod's start.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from extender.accounting import formats, recorder, runs, spans
from extender.accounting.changes import Changes, Entry
from extender.accounting.recorder import Checkpoint, Found, Recorder
from extender.accounting.requests import Origin
from extender.accounting.runs import Run
from extender.accounting.usage import Amounts, RowKey
from extender.informers import pod_status
from extender.informers.classifier import ObservedPod
from extender.informers.pods import PodInformer
from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from extender.kube.runtime import Clock, paced
from extender.planner.model.actions import Cancelled, Metered
from extender.planner.model.objects import Scope
from extender.planner.model.past_use import PastUse
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced
from extender.writers.account_store import HEAD, PAGE_BYTES, AccountStore, Page
from profiles import keys, times
from profiles.keys import Json
from profiles.policy import Policy, QuotaKey
from profiles.workloads.controls import Change, Control
from profiles.workloads.submission import OwnerRef

log = logging.getLogger(__name__)

T = TypeVar("T")

USAGE_DAYS = 397
"""Thirteen months at their longest."""
HISTORY_DAYS, MAX_RUNS = 31, 20_000

_ROWS_TO_A_PAGE, _RUNS_TO_A_PAGE = 1000, 500
_LEAST_REST, _LONGEST_REST = 2, 60
_BYTES_A_SECOND = 20_000
"""A checkpoint is followed by a rest that keeps the writes to this rate, within those seconds."""
_CLOCKS_DIFFER = 600
"""Seconds by which the replica that recorded a change may be ahead of this one."""
_GATHER = 0.2
"""Seconds to wait after a report for those that come with it, such as the rest of a gang."""


class Accounts:
    """The leader's record of use."""

    def __init__(
        self, client: Client, planner: Planner, informer: PodInformer, clock: Clock
    ) -> None:
        self._planner, self._informer, self._clock = planner, informer, clock
        self._store, self._checkpoint = AccountStore(client), Checkpoint(clock())
        self._recorder = Recorder(planner.policy, self._checkpoint)
        self._finished: dict[str, Json] = {}
        self._found: list[Found] = []
        self._began = math.inf
        self._reports: deque[Callable[[], None]] = deque()
        self._has_news, self._turn = asyncio.Event(), asyncio.Lock()
        self._packed_runs, self._logged, self._is_unsaved = (-1, b""), 0, False
        self.changes = Changes()
        self.stored_at = clock()
        """When the stored accounts were last up to date."""
        self.problem: str | None = None
        """Why the stored accounts cannot be used. They are then left as they are."""

    async def load(self) -> None:
        try:
            if stored := await retry(self._store.load, "read the accounts", if_refused=False):
                through, sections = stored
                self._checkpoint = formats.read_checkpoint(
                    through, sections["usage"], sections["runs"]
                )
        except (ApiError, *formats.UNREADABLE) as error:
            self.problem = (
                f"ConfigMap {keys.OWN_NAMESPACE}/{HEAD} cannot be read ({error}), so use is "
                "counted from this leader's start and not stored. Restore or delete it, and "
                "restart Berth."
            )
            log.error("accounts not read", extra={"error": self.problem})

    async def take_over(self) -> None:
        """Gives the planner the use so far. Call it once the pods are listed, before `run`."""
        found = []
        while self._finished:
            if each := await self._read_finished(self._finished.popitem()[1]):
                found.append(each)
        now = self._began = self._clock()
        found += (
            Found(each, self._owners(each.pod.uid), None, self._origin(each.pod.uid))
            for each in self._planner.running(now)
        )
        checkpoint, self._found = self._checkpoint, found
        self._recorder = Recorder(self._planner.policy, checkpoint)
        self._logged = len(checkpoint.ended_runs)
        for entry in checkpoint.changes:
            self.changes.add(entry)
        past = PastUse(checkpoint.through, checkpoint.past_use, recorder.unseen(checkpoint, found))
        self._checkpoint = Checkpoint(now)
        await paced(self._planner.restore_use(past, now))

    def observe(self, raw: Json) -> None:
        """Notes a pod's exit. Call it before the planner is told, which forgets a failed pod."""
        if (outcome := _exit_of(raw)) is None:
            return
        uid = raw["metadata"]["uid"]
        if self._began < math.inf:
            if (pod := self._planner.pod(uid)) and pod.scope is Scope.MANAGED and not pod.succeeded:
                self._report(partial(self._recorder.note_exit, uid, outcome))
        elif keys.ADMISSION in (raw["metadata"].get("annotations") or ()):
            is_known = recorder.short_uid(uid) in self._checkpoint.pods
            if is_known or (pod_status.finished_at(raw) or 0) > self._checkpoint.through:
                self._finished[uid] = raw

    def note(self, action: Metered | Cancelled) -> None:
        if action.at < self._began:
            return
        owners = self._owners(action.pod.uid)
        if isinstance(action, Metered):
            self._report(partial(self._recorder.note, action, owners, self._origin(action.pod.uid)))
        else:
            self._report(partial(self._recorder.runs.cancel, action.pod, owners, action.at))

    def note_changes(self, namespace: str, name: str, changes: Mapping[Control, Change]) -> None:
        """Notes the records on an object, whose name is given as `Kind/name`."""
        for control, (value, author, at) in changes.items():
            entry = Entry(at, namespace, name, control.word, value, author)
            self._report(partial(self._add_change, entry))

    def note_pod_changes(self, uid: str) -> None:
        """Notes the records on a pod, as its gang's if it has one."""
        if (seen := self._informer.seen.get(uid)) and seen.submission.changes:
            pod = self._planner.pod(uid) or seen.pod
            name = f"gang/{pod.gang.name}" if pod.gang else f"Pod/{pod.name}"
            self.note_changes(pod.namespace, name, seen.submission.changes)

    def _add_change(self, entry: Entry) -> None:
        is_recent = -_CLOCKS_DIFFER < self._clock() - entry.at < HISTORY_DAYS * times.DAY
        if is_recent and self.changes.add(entry):
            log.info("work changed", extra={"change": entry.shown()})

    def forget(self, uid: str) -> None:
        """Stops counting a pod that has gone, should an error have made the planner omit it."""
        if uid in self._recorder.pods:
            self._report(partial(self._recorder.stop, uid, self._clock()))

    def set_policy(self, policy: Policy) -> None:
        if self._began < math.inf:
            self._report(partial(self._recorder.meter.set_policy, policy, self._clock()))

    async def run(self) -> None:
        while True:
            self._has_news.clear()
            try:
                size = await self.save()
            # A fault in the accounts must not stop the scheduling.
            except Exception:
                log.exception("accounting failed")
                size = 0
            await asyncio.sleep(min(max(size / _BYTES_A_SECOND, _LEAST_REST), _LONGEST_REST))
            if not self._recorder.runs.has_idle:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_REST):
                        await self._has_news.wait()
            await asyncio.sleep(_GATHER)

    async def usage(self, since: int, problems: list[str]) -> AsyncIterator[tuple[RowKey, Amounts]]:
        """Yields the rows from a day on, and some earlier ones. One key may come several times."""
        async with self._turn:
            await paced(self._count())
            rows = await paced(formats.pack_usage(self._recorder.meter.rows))
            pages = self._pages("usage", since * times.DAY)
        for page in (*pages, Page(0, "usage", 0, 0, rows)):
            for row in await self._open(page, formats.read_usage, problems):
                yield row

    async def history(
        self, since: float, namespace: str, problems: list[str]
    ) -> AsyncIterator[Run]:
        """Yields the runs that are open or ended from a time on, and some earlier ones.

        With a namespace, it yields only that one's.
        """
        async with self._turn:
            await paced(self._count(settles=False))
            every = (*self._recorder.runs.open, *self._recorder.runs.ended)
            latest = [run for run in every if namespace in ("", run.namespace)]
            pages = self._pages("history", since)
        for run in latest:
            yield run
        for page in reversed(pages):
            for run in await self._open(page, partial(formats.read_runs, of=namespace), problems):
                yield run
            await asyncio.sleep(0)

    async def spans(
        self, since: float, problems: list[str]
    ) -> AsyncIterator[tuple[Run, list[spans.Row]]]:
        """Yields what `history` does, each run with its spans. Those of running pods end now."""
        running: dict[Run, list[spans.Row]] = {}

        def read_running() -> Sliced[None]:
            for pod in self._recorder.pods.values():
                if pod.run not in running:
                    running[pod.run] = list(pod.run.spans or ())
                spans.add(running[pod.run], pod.span(now), is_gang=pod.run.start is not None)
                yield

        async with self._turn:
            await paced(self._count(settles=False))
            now = self._clock()
            await paced(read_running())
        async for run in self.history(since, "", problems):
            yield run, running.get(run) or run.spans or []

    def _pages(self, kind: str, since: float) -> list[Page]:
        return [page for page in self._store.pages if page.kind == kind and page.last >= since]

    async def _open(
        self, page: Page, read: Callable[[Json], Iterator[T]], problems: list[str]
    ) -> list[T]:
        try:
            return list(read(formats.unpack(await self._store.read(page))))
        except formats.UNREADABLE as error:
            problems.append(f"ConfigMap {page.name} cannot be read, and is left out: {error}")
            return []

    def _report(self, report: Callable[[], None]) -> None:
        self._reports.append(report)
        self._has_news.set()

    def _count(self, *, settles: bool = True) -> Sliced[float]:
        """Counts all that has been reported. Returns the time up to which that is."""
        books = self._recorder
        if books.is_behind:
            found, self._found = self._found, []
            yield from books.catch_up(found)
        while self._reports:
            self._reports.popleft()()
            yield
        now = self._clock()
        yield from books.meter.settle(now) if settles else ()
        yield from books.runs.close_idle(now, self._has_waiting_pods)
        while self._logged < len(books.runs.ended):
            log.info("run ended", extra={"run": books.runs.ended[self._logged].shown()})
            self._logged += 1
            yield
        return books.meter.now

    async def save(self) -> int:
        """Stores a checkpoint, if there is anything new to store. Returns its size."""
        async with self._turn:
            through = await paced(self._count())
            books, pages = self._recorder, list(self._store.pages)
            await paced(self._seal(through))
            self.changes.prune(through - HISTORY_DAYS * times.DAY)
            revision = books.runs.changes + self.changes.revision
            is_new = revision != self._packed_runs[0]
            if not (
                is_new or books.meter.is_running or pages != self._store.pages or self._is_unsaved
            ):
                self.stored_at = through
                return 0
            usage = await paced(
                formats.pack_usage(books.meter.rows, self._planner.past_use(through))
            )
            if is_new:
                self._packed_runs = (
                    revision,
                    await paced(formats.pack_open_runs(books, self.changes)),
                )
        self._is_unsaved = self.problem is None
        try:
            if self._is_unsaved:
                await self._store.commit(through, {"usage": usage, "runs": self._packed_runs[1]})
                self.stored_at, self._is_unsaved = through, False
        except ApiError as error:
            log.warning("accounts not stored", extra={"error": str(error)})
            self._has_news.set()
        return len(usage) + len(self._packed_runs[1])

    def _seal(self, now: float) -> Sliced[None]:
        """Moves what is final into pages, and retires the pages that are past their time."""
        store, ended = self._store, self._recorder.runs.ended
        rows = iter(sorted(self._recorder.meter.take_past_days().items()))
        while some := dict(islice(rows, _ROWS_TO_A_PAGE)):
            data = yield from formats.pack_usage(some)
            store.add("usage", max(some).day * times.DAY, len(some), data)
        while ended and (len(ended) >= _RUNS_TO_A_PAGE or (ended[0].ended or 0) < now - times.DAY):
            first = ended[:_RUNS_TO_A_PAGE]
            while len(data := (yield from formats.pack_runs(first))) > PAGE_BYTES and first[1:]:
                first = first[: len(first) // 2]
            del ended[: len(first)]
            self._logged, self._recorder.runs.changes = len(ended), self._recorder.runs.changes + 1
            store.add("history", max(run.ended or 0 for run in first), len(first), data)
        newer = len(ended)
        for page in store.pages[::-1]:
            days = HISTORY_DAYS if page.kind == "history" else USAGE_DAYS + 1
            if page.last < now - days * times.DAY or (page.kind == "history" and newer >= MAX_RUNS):
                store.retire(page)
            newer += page.rows if page.kind == "history" else 0

    async def _read_finished(self, raw: Json) -> Found | None:
        pod, seen = await self._informer.read_finished(raw)
        if pod.record is None or pod.node_name is None:
            return None
        queue = pod.record.queue
        charges = tuple(
            (QuotaKey(queue or "", flavor, name), 0) for name, flavor in pod.record.flavors
        )
        at = min(pod_status.finished_at(raw) or 0, self._clock())
        metered = Metered(pod, queue, charges, False, None, at)
        owners = [owner.ref for owner in seen.submission.owners]
        return Found(metered, owners, _exit_of(raw), self._origin_of(seen))

    def _origin(self, uid: str) -> Origin | None:
        return self._origin_of(seen) if (seen := self._informer.seen.get(uid)) else None

    def _origin_of(self, seen: ObservedPod) -> Origin:
        return Origin(self._informer.classifier.submission(seen), seen.asked_class)

    def _owners(self, uid: str) -> list[OwnerRef]:
        seen = self._informer.seen.get(uid)
        return [owner.ref for owner in seen.submission.owners] if seen else []

    def _has_waiting_pods(self, owner: str) -> bool:
        pods = map(self._planner.pod, self._informer.dependents.get(owner, ()))
        return any(pod and not pod.node_name for pod in pods)


def _exit_of(raw: Json) -> str | None:
    """Returns the outcome of a pod whose containers have ended, or None."""
    outcome = {"Succeeded": runs.SUCCEEDED, "Failed": runs.FAILED}.get(
        raw.get("status", {}).get("phase")
    )
    return runs.DELETED if outcome and "deletionTimestamp" in raw["metadata"] else outcome
