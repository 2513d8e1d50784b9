"""Follows DeviceClasses, ResourceSlices, claims and their templates, in a cluster that has them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from extender.informers.devices.inventory import Inventory
from extender.informers.devices.objects import (
    Claim,
    ClaimRef,
    DeviceClass,
    Filter,
    Slice,
    TemplateRef,
)
from extender.kube.client import Client
from extender.kube.retry import retry
from extender.kube.runtime import Notifier, Pacer, Tasks
from extender.kube.watch import Watch
from extender.planner.model.objects import Node
from profiles.keys import Json

GROUP = "/apis/resource.k8s.io"
_VERSIONS = ("v1", "v1beta2", "v1beta1")
MAX_FILTERS, _MAX_OF_A_NAMESPACE = 64, 8
"""Each is counted on every node. A claim with a further one is planned by its classes alone."""
_ASK_AGAIN = 10
"""Seconds between two looks for the API, while some pod has a claim and the cluster has no DRA."""


async def served_at(client: Client) -> str | None:
    """Returns the path of the API's newest version, or None if the cluster has no DRA."""
    served = {each["version"] for each in (await client.find(GROUP) or {}).get("versions", ())}
    return next((f"{GROUP}/{version}" for version in _VERSIONS if version in served), None)


async def read_once(client: Client) -> Inventory:
    """Returns the cluster's devices, counted by class, for a caller with no watch."""
    inventory = Inventory()
    if root := await served_at(client):
        for raw in await client.items(f"{root}/deviceclasses"):
            inventory.set_class(raw["metadata"]["name"], DeviceClass.read(raw))
        for raw in await client.items(f"{root}/resourceslices"):
            inventory.set_slice(raw["metadata"]["uid"], Slice.read(raw))
    list(inventory.recount(()))
    return inventory


class Devices:
    """The cluster's devices and claims, and the nodes as they are without their devices."""

    def __init__(
        self,
        client: Client,
        tasks: Tasks,
        on_node: Callable[[Node], None],
        on_claims: Callable[[Iterable[ClaimRef | TemplateRef]], None],
        on_classes: Callable[[], None],
    ) -> None:
        """`on_node` gets a node with its devices. The others say which pods must be read again."""
        self._client, self._tasks = client, tasks
        self._on_node, self._on_claims, self._on_classes = on_node, on_claims, on_classes
        self.on_write: Callable[[ClaimRef], None] = lambda _: None
        """It is called after any change to a claim."""
        self.root: str | None = None
        self.inventory = Inventory()
        self.nodes: dict[str, Node] = {}
        self.claims: dict[ClaimRef, Claim] = {}
        self.leaving: set[ClaimRef] = set()
        """The claims whose devices Berth is giving back. Their pods must not start meanwhile."""
        self._refs: dict[str, ClaimRef] = {}
        self.templates: dict[TemplateRef, Claim] = {}
        self._template_refs: dict[str, TemplateRef] = {}
        self._in_use: set[TemplateRef] = set()
        """The templates of pods that are yet to be created. Only their filters are counted."""
        self._using: dict[Filter, dict[ClaimRef | TemplateRef, None]] = {}
        self._holding: dict[tuple[str, str], set[ClaimRef]] = {}
        """By driver and pool, the claims that have its devices."""
        self._passed_over: set[Filter] = set()
        self._has_news, self._is_needed = asyncio.Event(), asyncio.Event()
        self._counted = Notifier()
        self.revision = 0
        """It grows whenever a node or its devices change."""

    async def start(self) -> None:
        """Returns once all is listed and counted, or it is known that there is no DRA."""
        if not await self._try_to_start():
            self._tasks.start(self._start_later())

    def need(self) -> None:
        self._is_needed.set()

    def put_node(self, node: Node) -> None:
        self.revision += self.nodes.get(node.name) != node
        self.nodes[node.name] = node
        self._on_node(self.inventory.equip(node))

    def drop_node(self, name: str) -> None:
        self.nodes.pop(name, None)

    def set_leaving(self, ref: ClaimRef, *, is_leaving: bool) -> None:
        if is_leaving != (ref in self.leaving):
            self.leaving ^= {ref}
            self._on_claims([ref])

    def set_in_use(self, ref: TemplateRef, *, is_in_use: bool) -> None:
        if is_in_use != (ref in self._in_use):
            self._in_use ^= {ref}
            template = self.templates.get(ref)
            self._use_filters(ref, *((None, template) if is_in_use else (template, None)))

    def is_counting(self, claim: Claim) -> bool:
        """Whether one of the claim's filters is about to be counted."""
        counted = self.inventory.summaries
        return not all(each in counted or each in self._passed_over for each in _filters(claim))

    @asynccontextmanager
    async def as_if(self, claims: Mapping[ClaimRef, Claim]) -> AsyncIterator[None]:
        """Has claims that do not exist counted for a while. No real claim may have their names."""
        try:
            for ref, claim in claims.items():
                self._set_claim(ref, claim)
            await self._counted.until(
                lambda: not (self.root and any(map(self.is_counting, claims.values())))
            )
            yield
        finally:
            for ref in claims:
                self._set_claim(ref, None)

    async def _start_later(self) -> None:
        await self._is_needed.wait()
        while not await self._try_to_start():  # noqa: ASYNC110
            await asyncio.sleep(_ASK_AGAIN)

    async def _try_to_start(self) -> bool:
        root = self.root = await retry(partial(served_at, self._client), "look for DRA")
        if root is None:
            return False
        watch = partial(Watch, self._client)
        watches = [
            watch(f"{root}/deviceclasses", self._put_class, self._set_class, key="name"),
            watch(f"{root}/resourceslices", self._put_slice, self._set_slice),
            watch(f"{root}/resourceclaims", self._put_claim, self._drop_claim),
            watch(f"{root}/resourceclaimtemplates", self._put_template, self._drop_template),
        ]
        for each in watches:
            self._tasks.start(each.run())
        for each in watches:
            await each.listed.wait()
        await self._recount()
        self._tasks.start(self._keep_counting())
        return True

    async def _keep_counting(self) -> None:
        while True:
            await self._has_news.wait()
            await self._recount()

    async def _recount(self) -> None:
        self._has_news.clear()
        inventory, pacer = self.inventory, Pacer()
        before, was_passed_over = dict(inventory.summaries), self._passed_over
        wanted = self._wanted()
        self._passed_over = (
            self._using.keys() - wanted - set(map(Filter.of_class, inventory.classes))
        )
        for name, affects_pods in inventory.recount(wanted):
            self.revision += 1
            # Pods first, so that no node seems to have more free than it has.
            for pool in inventory.pools_on(name) if affects_pods else ():
                self._on_claims(list(self._holding.get(pool, ())))
            if node := self.nodes.get(name):
                self._on_node(inventory.equip(node))
            await pacer.yield_loop()
        changed = {each for each, now in inventory.summaries.items() if before.get(each) != now}
        for each in changed | (self._passed_over ^ was_passed_over):
            for ref in list(self._using.get(each, ())):
                self._on_claims([ref])
                await pacer.yield_loop()
        self._counted.tell()

    def _wanted(self) -> set[Filter]:
        """Returns the filters to count besides the classes: the oldest, within the limits."""
        wanted: set[Filter] = set()
        counts: Counter[str] = Counter()
        for each, refs in self._using.items():
            namespace = next(iter(refs)).namespace
            has_room = counts[namespace] < _MAX_OF_A_NAMESPACE and len(wanted) < MAX_FILTERS
            if has_room and not each.is_a_class:
                counts[namespace] += 1
                wanted.add(each)
        return wanted

    def _put_class(self, raw: Json) -> None:
        self._set_class(raw["metadata"]["name"], DeviceClass.read(raw))

    def _set_class(self, name: str, device_class: DeviceClass | None = None) -> None:
        if self.inventory.classes.get(name) != device_class:
            self.inventory.set_class(name, device_class)
            self._has_news.set()
            self._on_classes()

    def _put_slice(self, raw: Json) -> None:
        self._set_slice(raw["metadata"]["uid"], Slice.read(raw))

    def _set_slice(self, uid: str, new: Slice | None = None) -> None:
        self.inventory.set_slice(uid, new)
        self._has_news.set()

    def _put_claim(self, raw: Json) -> None:
        metadata = raw["metadata"]
        ref = self._refs[metadata["uid"]] = ClaimRef(metadata["namespace"], metadata["name"])
        self._set_claim(ref, Claim.read(raw))

    def _drop_claim(self, uid: str) -> None:
        ref = self._refs.pop(uid, None)
        # A list that follows a gap brings a successor of the same name before this news.
        if ref and (claim := self.claims.get(ref)) and claim.uid == uid:
            self._set_claim(ref, None)

    def _set_claim(self, ref: ClaimRef, claim: Claim | None) -> None:
        old = self.claims.pop(ref, None)
        self.claims |= {ref: claim} if claim else {}
        self._use_filters(ref, old, claim)
        for pool in _pools(old):
            self._holding[pool].remove(ref)
            if not self._holding[pool]:
                del self._holding[pool]
        for pool in _pools(claim):
            self._holding.setdefault(pool, set()).add(ref)
        # A shared claim changes with each pod that joins it, and that is no news to the others.
        if not (old and claim and _without_users(old) == _without_users(claim)):
            self._on_claims([ref])
        self.on_write(ref)

    def _put_template(self, raw: Json) -> None:
        metadata = raw["metadata"]
        ref = TemplateRef(metadata["namespace"], metadata["name"])
        self._template_refs[metadata["uid"]] = ref
        self._set_template(ref, Claim.read({"metadata": metadata, "spec": raw["spec"].get("spec")}))

    def _drop_template(self, uid: str) -> None:
        ref = self._template_refs.pop(uid, None)
        if ref and (template := self.templates.get(ref)) and template.uid == uid:
            self._set_template(ref, None)

    def _set_template(self, ref: TemplateRef, template: Claim | None) -> None:
        old = self.templates.pop(ref, None)
        self.templates |= {ref: template} if template else {}
        if ref in self._in_use:
            self._use_filters(ref, old, template)
            self._on_claims([ref])

    def _use_filters(
        self, ref: ClaimRef | TemplateRef, old: Claim | None, new: Claim | None
    ) -> None:
        had, has = _filters(old), _filters(new)
        for each in had - has:
            del self._using[each][ref]
            if not self._using[each]:
                del self._using[each]
        for each in has - had:
            if each not in self._using:
                self._has_news.set()
            self._using.setdefault(each, {})[ref] = None


def _without_users(claim: Claim) -> Claim:
    return claim._replace(version="", reserved_for=())


def _filters(claim: Claim | None) -> set[Filter]:
    """Returns every filter that the claim's demand may be read from."""
    requests = claim.requests if claim else ()
    own = {request.filter for request in requests}
    own |= {option.filter for request in requests for option in request.options.values()}
    return own | {each.widened for each in own}


def _pools(claim: Claim | None) -> set[tuple[str, str]]:
    return {device[:2] for _, device in (claim and claim.allocated) or ()}
