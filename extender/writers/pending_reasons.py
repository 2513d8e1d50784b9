"""The publisher of why pods wait and when they start, where `kubectl describe` shows it.

A reason goes in an Event and in an annotation: the first expires, and `describe` cuts the second
short. It is written only when it changes. Every pod gets the annotation, but a gang's Events go
only to its owners and to its first pod by name, which `kubectl get pods` lists first.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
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


class _Waiting(NamedTuple):
    """A waiting pod and its reason."""

    pod: Pod
    text: str
    is_first: bool
    """By name, it is the first of its workload's pods with this reason, and so gets the Event."""
    is_main: bool
    """The reason stands for the whole workload, so the owners get it too."""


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
        """Writes that a workload starts: on a gang's owners if it has any, or else on one pod."""
        pods, (flavors, domain) = commit.pods, commit.option
        first = min(pods, key=lambda pod: pod.name)
        message = (
            f"{len(pods)} {'replacement ' * commit.is_repair}pod{'s' * (len(pods) > 1)} admitted"
            + (f" to queue {quote(first.queue)}" if first.queue else "")
            + (f" on flavor {' and '.join(map(quote, sorted(flavors)))}" if flavors else "")
            + "".join(f" in {key}={value}" for key, value in domain)
        )
        self._owners_told.clear()
        reason = "Repaired" if commit.is_repair else "Admitted"
        owners = self._owners(first) if first.gang or first.uid in self._published else []
        for owner in owners:
            self._events.about_owner(first.namespace, owner, reason, message, Level.ROUTINE)
        if not (first.gang and owners):
            self._events.about_pod(first, reason, message, Level.ROUTINE)
        for pod in pods:
            self.forget(pod.uid)

    async def _publish(self, key: WorkloadKey) -> bool:
        for pod, text, is_first, is_main in self._to_tell(key):
            # The writes before this one took time, in which the pod may have been admitted.
            if not isinstance(self._planner.desired(pod.uid), Withhold):
                continue
            published, now = self._published.get(pod.uid, _Published()), self._clock()
            if self._pod_sync.reason_on(pod.uid) == text:
                self._pod_sync.reasons[pod.uid] = text
            elif now < published.quiet_until:
                self.queue.add_after(key, published.quiet_until - now)
            else:
                self._published[pod.uid] = _Published(published.times + 1, now)
                if is_first:
                    self._record(pod, text, with_owners=is_main)
                await self._annotate(pod, text)
        return True

    def _to_tell(self, key: WorkloadKey) -> Iterator[_Waiting]:
        by_reason: dict[str, list[Pod]] = {}
        for pod, reason in self._planner.waiting_pods(key):
            if reason != UNPLANNED:
                by_reason.setdefault(reason.text, []).append(pod)
        for rank, (text, pods) in enumerate(by_reason.items()):
            for index, pod in enumerate(sorted(pods, key=lambda pod: pod.name)):
                yield _Waiting(pod, text, is_first=index == 0, is_main=rank == 0)

    def _record(self, pod: Pod, text: str, *, with_owners: bool) -> None:
        message = f"queue {quote(pod.queue)}: {text}" if pod.queue else text
        for owner in self._owners(pod) if with_owners else ():
            if (owner, message) not in self._owners_told:
                self._owners_told.append((owner, message))
                self._events.about_owner(pod.namespace, owner, "Waiting", message)
        self._events.about_pod(pod, "Waiting", message)

    async def _annotate(self, pod: Pod, text: str) -> None:
        self._pod_sync.reasons[pod.uid] = text
        self._pod_sync.sync(pod.uid)
        await self._pod_sync.queue.wait(pod.uid, 5)
        await asyncio.sleep(_BETWEEN_WRITES)

    def _owners(self, pod: Pod) -> list[OwnerRef]:
        """Returns the pod's controller, and the object that was submitted if that is another."""
        seen = self._informer.seen.get(pod.uid)
        owners = seen.submission.owners if seen else ()
        return list(dict.fromkeys(owner.ref for owner in (*owners[:1], *owners[-1:])))
