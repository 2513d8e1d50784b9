"""Tells submitters, where `kubectl describe` shows it, why their pods wait and when they start.

A reason goes in an Event and in an annotation: the first expires, and `describe` cuts the second
short. It is written only when it changes.
"""

import asyncio
from collections import deque
from typing import NamedTuple

from extender.informers.pods import PodInformer
from extender.kube.runtime import Clock
from extender.kube.work_queue import WorkQueue
from extender.planner.model.actions import Commit, Withhold
from extender.planner.model.objects import Pod, WorkloadKey
from extender.planner.model.reasons import UNPLANNED
from extender.planner.planner import Planner
from extender.writers.events import Events, Level
from extender.writers.pod_sync import PodSync
from profiles.refusal import quote
from profiles.workloads.submission import OwnerRef

_SETTLE = 1
"""Seconds. Most pods start within this, and then nothing is written."""
_BETWEEN_WRITES = 0.01
_FREE_WRITES = 4
_LONGEST_QUIET = 600
"""Seconds. A reason that keeps changing is written ever more rarely, down to once in this."""


class _Published(NamedTuple):
    """How often a pod has been given a reason, and when last."""

    times: int = 0
    at: float = 0

    @property
    def quiet_until(self) -> float:
        extra = self.times - _FREE_WRITES
        return 0 if extra < 0 else self.at + min(2.0 ** min(extra, 20), _LONGEST_QUIET)


class ReasonPublisher:
    """Publishes reasons one pod at a time, so as never to crowd out the writes that start pods."""

    def __init__(
        self,
        planner: Planner,
        informer: PodInformer,
        pod_sync: PodSync,
        events: Events,
        clock: Clock,
    ) -> None:
        self._planner, self._informer, self._pod_sync = planner, informer, pod_sync
        self._events, self._clock = events, clock
        self._published: dict[str, _Published] = {}
        self._owners_told: deque[tuple[OwnerRef, str]] = deque(maxlen=16)
        """The latest Events on owners, as the lone pods of one Job mostly share their reason."""
        self.queue = WorkQueue(self._publish)

    def poke(self) -> None:
        for key in self._planner.take_new_reasons():
            self.queue.add_after(key, _SETTLE)

    def forget(self, uid: str) -> None:
        self._published.pop(uid, None)

    def announce(self, commit: Commit) -> None:
        pods, (flavors, domain), first = commit.pods, commit.option, commit.pods[0]
        message = (
            f"{len(pods)} {'replacement ' * commit.is_repair}pod{'s' * (len(pods) > 1)} admitted"
            + (f" to queue {quote(first.queue)}" if first.queue else "")
            + (f" on flavor {' and '.join(map(quote, sorted(flavors)))}" if flavors else "")
            + "".join(f" in {key}={value}" for key, value in domain)
        )
        self._owners_told.clear()
        reason = "Repaired" if commit.is_repair else "Admitted"
        for owner in self._owners(first) if first.gang or first.uid in self._published else ():
            self._events.about_owner(first.namespace, owner, reason, message, Level.ROUTINE)
        for pod in pods:
            self._events.about_pod(pod, reason, message, Level.ROUTINE)
            self.forget(pod.uid)

    async def _publish(self, key: WorkloadKey) -> bool:
        waiting = self._planner.waiting_pods(key)
        for index, (pod, reason) in enumerate(each for each in waiting if each[1] != UNPLANNED):
            # The writes before this one took time, in which the pod may have been admitted.
            if not isinstance(self._planner.desired(pod.uid), Withhold):
                continue
            published, now = self._published.get(pod.uid, _Published()), self._clock()
            if self._pod_sync.reason_on(pod.uid) == reason.text:
                self._pod_sync.reasons[pod.uid] = reason.text
            elif now < published.quiet_until:
                self.queue.add_after(key, published.quiet_until - now)
            else:
                self._published[pod.uid] = _Published(published.times + 1, now)
                await self._tell(pod, reason.text, with_owners=index == 0)
        return True

    async def _tell(self, pod: Pod, text: str, *, with_owners: bool) -> None:
        message = f"queue {quote(pod.queue)}: {text}" if pod.queue else text
        for owner in self._owners(pod) if with_owners else ():
            if (owner, message) not in self._owners_told:
                self._owners_told.append((owner, message))
                self._events.about_owner(pod.namespace, owner, "Waiting", message)
        self._events.about_pod(pod, "Waiting", message)
        self._pod_sync.reasons[pod.uid] = text
        self._pod_sync.sync(pod.uid)
        await self._pod_sync.queue.wait(pod.uid, 5)
        await asyncio.sleep(_BETWEEN_WRITES)

    def _owners(self, pod: Pod) -> list[OwnerRef]:
        """Returns the pod's controller, and the object that was submitted if that is another."""
        seen = self._informer.seen.get(pod.uid)
        owners = seen.submission.owners if seen else ()
        return list(dict.fromkeys(owner.ref for owner in (*owners[:1], *owners[-1:])))
