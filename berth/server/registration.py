"""The webhook's registration: what it says now, and keeping Berth's part of it in force."""

import asyncio
import base64
import hashlib
import secrets
import time
from collections.abc import Callable

import orjson

from berth import bypass, paths
from berth.manifests import webhooks
from berth.server.mirror import Mirror
from berth.tls import certificates
from extender.kube.client import ApiError, Client
from extender.kube.retry import retry
from extender.kube.runtime import Notifier
from profiles.keys import Json
from profiles.policy import Policy
from webhook.patch import Patch
from webhook.review import Answer, Malformed, Request

OVERLAP = 600
"""Seconds for which the API server still trusts an authority that another replica may be using."""


class Registration(Mirror):
    """A watched copy of Berth's MutatingWebhookConfiguration."""

    def __init__(self, client: Client, news: Notifier) -> None:
        super().__init__(client, paths.WEBHOOKS, paths.SERVER, news)
        self.extra = Mirror(client, paths.WEBHOOKS, paths.EXTRA_HOOKS, news)

    @property
    def hooks(self) -> list[Json]:
        return self.value.get("webhooks", []) if self.value else []

    @property
    def is_bypassed(self) -> bool:
        return bypass.is_on(self.value)

    @property
    def authorities(self) -> list[bytes]:
        bundle = next((hook["clientConfig"].get("caBundle", "") for hook in self.hooks), "")
        return certificates.split(base64.b64decode(bundle))

    def trusts(self, bundle: bytes) -> bool:
        return set(certificates.split(bundle)) <= set(self.authorities)


class Registrar:
    """The leader's writer of the registration: all of it given a URL, else what the chart omits."""

    def __init__(
        self,
        client: Client,
        news: Notifier,
        registration: Registration,
        authorities: Callable[[], tuple[bytes, ...]],
        url: str | None,
    ) -> None:
        self._client, self._news, self._registration = client, news, registration
        self._authorities, self._url = authorities, url
        self._policy: Policy | None = None
        self._digest = ""
        self._new_path = f"/questions/{secrets.token_hex(16)}"
        self._outgoing: dict[bytes, float] = {}
        self._turn = asyncio.Lock()

    async def put_in_force(self, policy: Policy, timeout: float = 10) -> None:
        """Writes the registration, and waits until the API server calls Berth under it.

        That is a moment after it is stored. A dry run that only this registration selects tells
        when, and shows that the API server can reach Berth.
        """
        self._policy = policy
        await retry(self._write, "register the webhook", if_refused=False)
        why = "the API server does not call Berth's webhook"
        try:
            async with asyncio.timeout(timeout):
                while not self._registration.is_bypassed:
                    try:
                        if await webhooks.is_answered(self._client, self._digest):
                            return
                        await asyncio.sleep(0.02)
                    except ApiError as error:
                        why = str(error)
                        await asyncio.sleep(0.2)
        except TimeoutError:
            raise ApiError(0, why) from None

    async def keep_up(self) -> None:
        """Rewrites the registration after a new authority, or when Berth's part is wiped."""

        def sources() -> object:
            return self._registration.value, self._registration.extra.value, self._authorities()

        while True:
            seen = sources()
            await retry(self._write, "register the webhook")
            # The pause keeps Berth from spinning against a writer that insists on other values.
            await asyncio.sleep(0.5)
            await self._news.until(lambda: sources() != seen, OVERLAP / 4)  # noqa: B023

    async def _write(self) -> None:
        async with self._turn:
            if self._policy is None:
                return
            bundle = base64.b64encode(b"".join(self._trusted())).decode()
            await self._registration.extra.watch.listed.wait()
            path = webhooks.secret_path(self._registration.extra.value) or self._new_path
            unmarked = webhooks.written_by_berth(self._policy, bundle, "", "")
            digest = hashlib.sha256(orjson.dumps([unmarked, self._url])).hexdigest()[:32]
            written = webhooks.written_by_berth(self._policy, bundle, digest, path)
            if self._url:
                for each in webhooks.at_url(self._url, written):
                    await self._client.apply(paths.WEBHOOKS, each)
            elif self._registration.hooks:
                # In the middle of an upgrade, the chart may be of another version.
                for each in filter(
                    None, (self._registration.extra.value, self._registration.value)
                ):
                    present = {
                        hook["name"]
                        for hook in each.get("webhooks", ())
                        # A path can be added only to a hook that names a Service.
                        if hook["name"] != webhooks.QUESTIONS or "service" in hook["clientConfig"]
                    }
                    ours = [hook for hook in written if hook["name"] in present]
                    name = each["metadata"]["name"]
                    await self._client.apply(paths.WEBHOOKS, webhooks.configuration(ours, name))
            else:
                what = f"MutatingWebhookConfiguration {paths.SERVER}"
                raise ApiError(404, f"there is no {what}. Install the chart again.")
            self._digest = digest

    def _trusted(self) -> list[bytes]:
        wanted, now = self._authorities(), time.monotonic()
        if self._url:
            return list(wanted)
        others = (each for each in self._registration.authorities if each not in wanted)
        self._outgoing = {each: self._outgoing.get(each, now + OVERLAP) for each in others}
        return [*wanted, *(each for each, until in self._outgoing.items() if now < until)]


async def answer_probe(request: Request) -> Answer:
    if not request.object:
        raise Malformed("request.object is required")
    patch = Patch(request.object)
    patch.set("data", value={"answered": "true"})
    return Answer(patch.operations)
