"""Asks the API server what a user may do, and remembers the answers for a short while."""

import asyncio
import time
from typing import NamedTuple

from extender.kube.client import ApiError, Client

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_FRESH_SECONDS = 30


class Action(NamedTuple):
    """What a user may want to do, with the field names of a SubjectAccessReview."""

    verb: str
    group: str
    resource: str
    subresource: str = ""
    namespace: str = ""


class Access:
    """A cache of SubjectAccessReviews. One review serves a controller's burst of pods."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reviews: dict[object, tuple[float, asyncio.Task[bool]]] = {}
        """Oldest first."""

    async def allows(self, user: str, groups: tuple[str, ...], action: Action) -> bool:
        now, key = time.monotonic(), (user, groups, action)
        while self._reviews and self._reviews[oldest := next(iter(self._reviews))][0] < now:
            del self._reviews[oldest]
        if key not in self._reviews:
            self._reviews[key] = now + _FRESH_SECONDS, asyncio.create_task(self._review(*key))
        return await asyncio.shield(self._reviews[key][1])

    async def _review(self, user: str, groups: tuple[str, ...], action: Action) -> bool:
        spec = {"user": user, "groups": groups, "resourceAttributes": action._asdict()}
        try:
            return bool((await self._client.post(_REVIEWS, {"spec": spec}))["status"]["allowed"])
        except ApiError:
            self._reviews.pop((user, groups, action), None)
            raise
