"""Tells submitters, where `kubectl describe` shows it, why their pods wait and when they start.

A reason goes in an Event and in an annotation: the first expires, and `describe` cuts the second
short. It is written only when it changes.
"""

import asyncio

from extender.informers.pods import PodInformer
from extender.kube.runtime import Clock, Pacer
from extender.planner.cache.queue import UNPLANNED
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import Attempt, PodInfo, Workload
from extender.planner.extension import filter
from extender.writers.events import Events, Level
from extender.writers.pod_sync import PodSync
from profiles.refusal import quote
from profiles.workloads.submission import OwnerRef

_SETTLE = 1
"""Seconds. Most pods start within this, and then nothing is written."""
_BETWEEN_WRITES = 0.01
_FREE_TELLINGS = 4
_LONGEST_QUIET = 600
"""Seconds. A reason that keeps changing is written ever more rarely, down to once in this."""


class ReasonPublisher:
    def __init__(
        self,
        state: ClusterState,
        informer: PodInformer,
        pod_sync: PodSync,
        events: Events,
        clock: Clock,
    ) -> None:
        self._state, self._informer, self._pod_sync = state, informer, pod_sync
        self._events, self._clock = events, clock
        self._has_news = asyncio.Event()
        self._owners_told: dict[OwnerRef, str] = {}
        """During one pass, as the lone pods of one Job mostly share their reason."""

    def poke(self) -> None:
        if self._state.retold or self._state.queue.has_new_reasons:
            self._has_news.set()

    def of_start(self, attempt: Attempt) -> None:
        slots = list(attempt.assumed.values())
        flavors, domain = attempt.option
        queue = slots[0].admission.queue
        message = (
            f"{len(slots)} {'replacement ' * attempt.is_repair}pod{'s' * (len(slots) > 1)} admitted"
            + (f" to queue {quote(queue)}" if queue else "")
            + (f" on flavor {' and '.join(map(quote, sorted(flavors)))}" if flavors else "")
            + "".join(f" in {key}={value}" for key, value in domain)
        )
        reason, member = "Repaired" if attempt.is_repair else "Admitted", slots[0].member
        for assumed in slots:
            self._events.about_pod(assumed.member.pod, reason, message, Level.ROUTINE)
        was_waited_for = member.pod.gang or attempt.workload.tellings[0]
        for owner in self._owners(member) if was_waited_for else ():
            self._events.about_owner(member.pod.namespace, owner, reason, message, Level.ROUTINE)

    async def run(self) -> None:
        state, pacer = self._state, Pacer()
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            state.retold |= {request.workload: None for request in state.queue.take_retold()}
            settling = list(state.retold)
            await asyncio.sleep(_SETTLE)
            for workload in settling:
                count, at = workload.tellings
                quiet = min(2 ** (count - _FREE_TELLINGS), _LONGEST_QUIET)
                if workload in state.retold and (
                    count < _FREE_TELLINGS or self._clock() > at + quiet
                ):
                    del state.retold[workload]
                    await self._tell(workload)
                await pacer.yield_loop()
            self._owners_told.clear()
            self.poke()

    async def _tell(self, workload: Workload) -> None:
        count, is_first = workload.tellings[0], True
        for member in sorted(workload.members.values(), key=lambda m: (m.entry is None, m.age)):
            reason, pod = filter.reason_of(self._state, member), member.pod
            if not member.waits or reason is UNPLANNED:
                continue
            member.told = reason.text
            if self._pod_sync.reason_on(pod.uid) != reason.text:
                workload.tellings = min(count + 1, 20), self._clock()
                message = f"queue {quote(pod.queue)}: {reason.text}" if pod.queue else reason.text
                for owner in self._owners(member) if is_first else ():
                    if self._owners_told.get(owner) != message:
                        self._owners_told[owner] = message
                        self._events.about_owner(pod.namespace, owner, "Waiting", message)
                self._events.about_pod(pod, "Waiting", message)
                self._pod_sync.sync(pod.uid)
                await self._pod_sync.wait(pod.uid, 5)
                await asyncio.sleep(_BETWEEN_WRITES)
            is_first = False

    def _owners(self, member: PodInfo) -> list[OwnerRef]:
        """Its controller, and what was submitted if that is something else."""
        seen = self._informer.seen.get(member.pod.uid)
        owners = seen.submission.owners if seen else ()
        return list(dict.fromkeys(owner.ref for owner in (*owners[:1], *owners[-1:])))
