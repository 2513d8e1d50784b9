"""The ConfigMaps that hold usage and history: one head, and pages that never change.

A page counts only once the head lists it, and the head is replaced in one write. So a leader that
is killed at any point leaves either the old accounts or the new.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import orjson

from extender.accounting.formats import FORMAT
from extender.kube.client import ApiError, Client
from profiles import keys
from profiles.keys import Json

HEAD = "berth-accounts"
_CONFIG_MAPS = f"/api/v1/namespaces/{keys.OWN_NAMESPACE}/configmaps"
_LABEL = "berth.dev/accounts"
_INLINE_BYTES, PAGE_BYTES = 350_000, 900_000
"""A ConfigMap holds 1 MiB, and the head has two sections."""

Kind: TypeAlias = Literal["usage", "history", "overflow"]


@dataclass(slots=True, eq=False)
class Page:
    """Rows that are final, or a piece of a section that is too large for the head."""

    number: int
    kind: Kind
    last: float
    """The time of its latest row."""
    rows: int
    data: bytes | None = None
    """It is kept until it is written. History stays in memory, for `berth explain`."""
    is_written: bool = True

    @property
    def name(self) -> str:
        return f"{HEAD}-{self.number}"

    def summary(self) -> list[object]:
        return [self.number, self.kind, self.last, self.rows]


class AccountStore:
    """One leader's view of the stored accounts. After `load`, its memory is what counts."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.pages: list[Page] = []
        self._overflow: dict[str, tuple[bytes, list[Page]]] = {}
        self._retired: list[int] = []
        """The pages to delete once a head is stored that does not list them."""
        self._next, self._version = 1, ""

    async def load(self) -> tuple[float, dict[str, bytes]] | None:
        """Returns the time of the checkpoint and its sections, or None if there is no head."""
        if (raw := await self._client.find(f"{_CONFIG_MAPS}/{HEAD}")) is None:
            await self._adopt_pages()
            return None
        head = orjson.loads(raw["data"]["head.json"])
        if head["format"] != FORMAT:
            raise ValueError(f"it is of format {head['format']}, from a newer Berth")
        sections = {
            name: base64.b64decode(text) for name, text in raw.get("binaryData", {}).items()
        }
        for name, numbers in head["overflow"].items():
            pieces = [await self.read(Page(number, "overflow", 0, 0)) for number in numbers]
            sections[name] = b"".join(pieces)
        self.pages = [Page(*each) for each in head["pages"]]
        self._retired = [*head["retired"], *(n for each in head["overflow"].values() for n in each)]
        self._next, self._version = head["next"], raw["metadata"]["resourceVersion"]
        return float(head["through"]), sections

    async def read(self, page: Page) -> bytes:
        if (data := page.data) is None:
            if (raw := await self._client.find(f"{_CONFIG_MAPS}/{page.name}")) is None:
                raise ValueError(f"ConfigMap {page.name} is gone")
            data = base64.b64decode(raw["binaryData"]["page"])
            page.data = data if page.kind == "history" else None
        return data

    def add(self, kind: Kind, last: float, rows: int, data: bytes) -> Page:
        page = Page(self._next, kind, last, rows, data, is_written=False)
        self._next += 1
        self.pages += [] if kind == "overflow" else [page]
        return page

    def retire(self, page: Page) -> None:
        self.pages.remove(page)
        self._retired.append(page.number)

    async def commit(self, through: float, sections: Mapping[str, bytes]) -> None:
        """Stores new pages and then the head. After an error it is safe to call again."""
        for name, data in sections.items():
            self._spill(name, data)
        overflow = {name: pages for name, (_, pages) in self._overflow.items()}
        for page in (*self.pages, *(page for pages in overflow.values() for page in pages)):
            if not page.is_written:
                await self._write_page(page)
        head = {
            "format": FORMAT,
            "through": through,
            "next": self._next,
            "pages": [page.summary() for page in self.pages],
            "overflow": {name: [page.number for page in pages] for name, pages in overflow.items()},
            "retired": self._retired,
        }
        inline = {name: data for name, data in sections.items() if name not in overflow}
        await self._write_head(_config_map(HEAD, "head", head, inline))
        while self._retired:
            await self._client.delete(f"{_CONFIG_MAPS}/{HEAD}-{self._retired[-1]}")
            self._retired.pop()

    def _spill(self, name: str, data: bytes) -> None:
        before, pages = self._overflow.get(name, (None, []))
        if data != before:
            self._overflow.pop(name, None)
            self._retired += (page.number for page in pages)
            if len(data) > _INLINE_BYTES:
                pieces = (data[at : at + PAGE_BYTES] for at in range(0, len(data), PAGE_BYTES))
                self._overflow[name] = data, [self.add("overflow", 0, 0, each) for each in pieces]

    async def _write_page(self, page: Page) -> None:
        about = {"format": FORMAT, "page": page.summary()}
        body = _config_map(page.name, page.kind, about, {"page": page.data or b""})
        try:
            await self._client.post(_CONFIG_MAPS, body)
        except ApiError as error:
            if error.status != 409:
                raise
            # No head lists it: it is from a try that was cut short.
            await self._client.request("PUT", f"{_CONFIG_MAPS}/{page.name}", body)
        page.is_written, page.data = True, page.data if page.kind == "history" else None

    async def _write_head(self, body: Json) -> None:
        """Writes on the version last seen, so that a deposed leader's late write cannot land."""
        body["metadata"]["resourceVersion"] = self._version
        method, path = (
            ("PUT", f"{_CONFIG_MAPS}/{HEAD}") if self._version else ("POST", _CONFIG_MAPS)
        )
        try:
            self._version = (await self._client.request(method, path, body))["metadata"][
                "resourceVersion"
            ]
        except ApiError as error:
            if error.status in (404, 409):
                now = await self._client.find(f"{_CONFIG_MAPS}/{HEAD}")
                self._version = now["metadata"]["resourceVersion"] if now else ""
            raise

    async def _adopt_pages(self) -> None:
        """Takes up the pages that outlived a deleted head, as each says what it is."""
        self.pages, self._retired = [], []
        async for listed in self._client.pages(
            _CONFIG_MAPS, {"labelSelector": _LABEL, "limit": 20}
        ):
            for raw in (each for each in listed["items"] if each["metadata"]["name"] != HEAD):
                page = Page(*orjson.loads(raw["data"]["head.json"])["page"])
                self._next = max(self._next, page.number + 1)
                self.pages.append(page)
        self.pages.sort(key=lambda page: page.number)
        for page in [each for each in self.pages if each.kind == "overflow"]:
            self.retire(page)


def _config_map(name: str, kind: str, about: Json, sections: Mapping[str, bytes]) -> Json:
    return {
        "metadata": {"name": name, "labels": {_LABEL: kind}},
        "data": {"head.json": orjson.dumps(about).decode()},
        "binaryData": {key: base64.b64encode(data).decode() for key, data in sections.items()},
    }
