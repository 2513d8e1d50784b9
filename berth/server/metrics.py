"""A replica's counters and histograms. They outlast each leader, so counters never go back.

A label's values are fixed here, or are names from the configuration. None comes from a pod.
"""

import time
from collections.abc import Iterable

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from extender import verbs
from extender.engine import Engine
from extender.planner.model.actions import Action, Admitted, Cause, Commit, Evict, Withdrawn
from extender.planner.model.objects import Pod
from extender.planner.planner import Planner
from extender.planner.slicing import Sliced, at_once
from profiles.policy import Policy

_FORWARDED = "Berth-Forwarded"
_QUICK = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_HELD = (*_QUICK, 30, 60, 120)
"""The buckets for verbs, since a bind call stays open until the whole gang has nodes."""
_WAITS = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 8 * 3600, 24 * 3600, 72 * 3600)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    """A replica's Prometheus registry, with its counters and histograms."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace="berth", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"berth_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: Iterable[float], *labels: str) -> Histogram:
            name = f"berth_{name}_seconds"
            return Histogram(name, meaning, labels, registry=registry, buckets=tuple(buckets))

        self.admissions = counter("admissions", "Workloads, or later members, admitted.", "queue")
        self.withdrawals = counter("withdrawals", "Admissions taken back before binding.", "queue")
        self.evictions = counter("evictions", "Pods chosen to leave their nodes.", "queue", "cause")
        self.waits = histogram("wait", "From creation until binding begins.", _WAITS, "queue")
        self.steps = histogram("planning_step", "Unbroken pieces of planning.", _QUICK)
        self._verbs = histogram("verb_duration", "kube-scheduler's calls.", _HELD, "verb")
        self._hooks = histogram("webhook_duration", "The API server's calls.", _QUICK, "hook")
        self._queues: set[str] = set()
        for verb in verbs.NAMES:
            self._verbs.labels(verb)

    def listen_to(self, engine: Engine) -> None:
        engine.listeners.append(_Listener(self, engine.planner))

    def keep_to(self, queues: Iterable[str]) -> Sliced[None]:
        """Starts each queue's series at zero, without which `increase` misses the first event,
        and ends those of queues that have gone."""
        wanted = {*queues, ""}
        for queue in sorted(wanted ^ self._queues):
            for metric in (self.admissions, self.withdrawals, self.waits, self.evictions):
                for rest in [(cause,) for cause in Cause] if metric is self.evictions else [()]:
                    metric.labels(queue, *rest)
                    if queue not in wanted:
                        metric.remove(queue, *rest)
            (self._queues.add if queue in wanted else self._queues.discard)(queue)
            yield

    def label(self, policy: Policy, queue: str | None) -> str:
        """Returns a queue's label, or empty if it is gone, as a pod's record may still name it."""
        name = queue if queue and queue in policy.queues else ""
        if name not in self._queues:
            at_once(self.keep_to([*self._queues, name]))
        return name

    @web.middleware
    async def time_verb(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # The replica that passed the call on times it, as kube-scheduler waits for both.
        if _FORWARDED in request.headers:
            return await handler(request)
        return await _timed(self._verbs, request, handler)

    @web.middleware
    async def time_webhook(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        return await _timed(self._hooks, request, handler)


async def _timed(times: Histogram, request: web.Request, handler: Handler) -> web.StreamResponse:
    # Only a path that has a route is timed, as a caller may ask for any.
    if request.match_info.http_exception:
        return await handler(request)
    # Until the body is in, the time is the caller's.
    await request.read()
    began = time.perf_counter()
    try:
        return await handler(request)
    finally:
        times.labels(request.path.removeprefix("/")).observe(time.perf_counter() - began)


class _Listener:
    """A listener that turns the engine's steps and actions into metrics."""

    def __init__(self, metrics: Metrics, planner: Planner) -> None:
        self._metrics, self._planner = metrics, planner

    def stepped(self, seconds: float) -> None:
        self._metrics.steps.observe(seconds)

    def decided(self, action: Action, now: float) -> None:
        metrics = self._metrics
        match action:
            case Admitted(_, pods):
                metrics.admissions.labels(self._queue(pods[0])).inc()
            case Withdrawn(_, pods):
                metrics.withdrawals.labels(self._queue(pods[0])).inc()
            case Commit(_, pods):
                waited = now - min(pod.created for pod in pods)
                # The API server's clock, which dates the pod, may be ahead of this one.
                metrics.waits.labels(self._queue(pods[0])).observe(max(waited, 0))
            case Evict(_, pods, cause):
                for pod in pods:
                    metrics.evictions.labels(self._queue(pod), cause).inc()

    def _queue(self, pod: Pod) -> str:
        return self._metrics.label(self._planner.policy, pod.charged_queue)
