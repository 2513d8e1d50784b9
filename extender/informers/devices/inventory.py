"""Which devices each node has, counted for every DeviceClass and for the filters that are in use.

Each count becomes a resource of the node. So the planner fits, packs and preempts for devices as it
does for any other resource.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from extender.informers.devices.objects import Device, DeviceClass, DeviceId, Filter, Slice
from extender.informers.devices.selectors import selector
from extender.planner.model.objects import Node
from profiles import resources
from profiles.counting import MIG_SLICES


class Summary(NamedTuple):
    """What holds for a filter's devices on one node, or on all."""

    is_certain: bool = True
    """Every selector could be evaluated."""
    is_countable: bool = True
    """Each device is on one node, and serves one claim at a time."""
    most: int = 0
    """The most devices on any one node."""
    slices: int = MIG_SLICES
    """The compute slices of its largest device."""
    within: frozenset[str] = frozenset()
    """The DeviceClasses that have all of its devices."""


class _Match(NamedTuple):
    """A filter's devices on one node. Tainted ones are left out."""

    ids: frozenset[DeviceId]
    summary: Summary


class Inventory:
    """The cluster's devices. After any change, `recount` brings the counts up to date."""

    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.extended: dict[str, str] = {}
        """By an extended resource's name, the DeviceClass that serves it."""
        self.summaries: dict[Filter, Summary] = {}
        """The filters that have been counted on every node."""
        self._pools: dict[tuple[str, str], dict[str, Slice]] = {}
        self._pool_of: dict[str, tuple[str, str]] = {}
        """Both by a slice's UID."""
        self.devices: dict[DeviceId, Device] = {}
        self._on_node: dict[str, dict[DeviceId, Device]] = {}
        self._matches: dict[str, dict[Filter, _Match]] = {}
        self._tallies: dict[Filter, Counter[Summary]] = {}
        self._stale: set[str] = set()
        """The nodes that must be counted afresh."""

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        if self.classes.get(name) == device_class:
            return
        self.classes.pop(name, None)
        self.classes |= {name: device_class} if device_class else {}
        # Of two with one extended resource the newer wins, and then the first by name.
        by_name = sorted(self.classes.values(), key=lambda each: each.name, reverse=True)
        serving = sorted((c for c in by_name if c.extended_resource), key=lambda c: c.created)
        self.extended = {each.extended_resource: each.name for each in serving}
        self._stale.update(self._on_node)

    def set_slice(self, uid: str, new: Slice | None) -> None:
        if (key := new.pool if new else self._pool_of.get(uid)) is None:
            return
        pool = self._pools.setdefault(key, {})
        before = _current(pool.values())
        if new:
            pool[uid], self._pool_of[uid] = new, key
        else:
            del pool[uid], self._pool_of[uid]
        after = _current(pool.values())
        if not pool:
            del self._pools[key]
        if before == after:
            return
        for device in before.values():
            del self.devices[device.id], self._on_node[device.node][device.id]
        for device in after.values():
            self.devices[device.id] = device
            self._on_node.setdefault(device.node, {})[device.id] = device
        self._stale.update(device.node for device in (*before.values(), *after.values()))

    def recount(self, wanted: Collection[Filter]) -> Iterator[tuple[str, bool]]:
        """Counts the classes and these filters.

        Yields each node's name once it is up to date, and whether `taken_by` may differ there.
        """
        filters = dict.fromkeys((*map(Filter.of_class, self.classes), *wanted))
        is_new_set = filters.keys() != self._tallies.keys()
        stale, self._stale = self._stale, set()
        self._tallies = {each: self._tallies.get(each, Counter()) for each in filters}
        self.summaries = {k: v for k, v in self.summaries.items() if k in filters}
        for name in sorted(stale.union(self._matches) if is_new_set else stale):
            before = self._distinct(name).keys()
            self._recount_node(name, filters, afresh=name in stale)
            yield name, name in stale or before != self._distinct(name).keys()
        self.summaries = {each: _combined(+tally) for each, tally in self._tallies.items()}

    def equip(self, node: Node) -> Node:
        """Returns the node with its devices among its resources."""
        matches = self._matches.get(node.name, {})
        counts = {each.resource: len(match.ids) for each, match in matches.items() if match.ids}
        for name, device_class in self.extended.items() if counts else ():
            # A device plugin's count comes first, as it does for kube-scheduler.
            count = counts.get(resources.DEVICE_CLASS + device_class)
            counts |= {name: count} if count and not node.allocatable.get(name) else {}
        return node._replace(allocatable={**node.allocatable, **counts}) if counts else node

    def pools_on(self, node: str) -> set[tuple[str, str]]:
        return {device[:2] for device in self._on_node.get(node, ())}

    def drivers(self, wanted: Filter) -> set[str]:
        found = (matches[wanted] for matches in self._matches.values() if wanted in matches)
        return {driver for match in found for driver, _, _ in match.ids}

    def count_on(self, node: str, wanted: Filter) -> int:
        match = self._matches.get(node, {}).get(wanted)
        return len(match.ids) if match else 0

    def taken_by(self, node: str, ids: Collection[DeviceId]) -> dict[Filter, int]:
        """Returns how many of each filter's devices on a node are among these."""
        counts = ((each, len(own.intersection(ids))) for each, own in self._distinct(node).items())
        return {each: count for each, count in counts if count}

    def _distinct(self, node: str) -> dict[Filter, frozenset[DeviceId]]:
        """Returns each filter's devices on a node, unless its own class has just the same."""
        matches = self._matches.get(node, {})

        def is_implied(each: Filter, match: _Match) -> bool:
            whole = matches.get(each.widened)
            return each.widened.is_a_class and whole is not None and whole.ids == match.ids

        return {
            each: match.ids
            for each, match in matches.items()
            if match.ids and (each.is_a_class or not is_implied(each, match))
        }

    def summary(self, wanted: Filter) -> Summary:
        return self.summaries.get(wanted, _UNKNOWN)

    def _recount_node(self, name: str, filters: Iterable[Filter], *, afresh: bool) -> None:
        old, devices = self._matches.pop(name, {}), list(self._on_node.get(name, {}).values())
        new: dict[Filter, _Match] = {}
        for each in filters if devices else ():
            new[each] = old[each] if each in old and not afresh else self._match(each, devices)
        for matches, step in ((old, -1), (new, 1)):
            for each in matches.keys() & self._tallies.keys():
                self._tallies[each][matches[each].summary] += step
        if new:
            self._matches[name] = new
        elif not devices:
            self._on_node.pop(name, None)

    def _match(self, wanted: Filter, devices: list[Device]) -> _Match:
        verdicts = [self._selects(wanted, device) for device in devices]
        found = [device for device, verdict in zip(devices, verdicts, strict=True) if verdict]
        ids = frozenset(device.id for device in found if not device.is_tainted)
        within = (
            name
            for name in (self.classes if found else ())
            if all(self._selects(Filter.of_class(name), device) for device in found)
        )
        summary = Summary(
            None not in verdicts,
            all(device.node and not device.is_shareable for device in found),
            len(found),
            max((device.slices for device in found), default=0),
            frozenset(within),
        )
        return _Match(ids or _NO_IDS, summary)

    def _selects(self, wanted: Filter, device: Device) -> bool | None:
        for name, own in wanted.options:
            if (device_class := self.classes.get(name)) is None:
                continue
            verdicts = (selector(text).selects(device) for text in (*device_class.selectors, *own))
            if (verdict := next((each for each in verdicts if not each), True)) is not False:
                return verdict
        return False


_UNKNOWN = Summary(is_certain=False)
_NO_IDS = frozenset[DeviceId]()


def _current(slices: Collection[Slice]) -> dict[DeviceId, Device]:
    """Returns a pool's devices, which are those of its highest generation."""
    newest = max((each.generation for each in slices), default=0)
    return {d.id: d for each in slices if each.generation == newest for d in each.devices}


def _combined(of_nodes: Collection[Summary]) -> Summary:
    some = [each for each in of_nodes if each.most]
    return Summary(
        all(each.is_certain for each in of_nodes),
        all(each.is_countable for each in some),
        max((each.most for each in some), default=0),
        max((each.slices for each in some), default=MIG_SLICES),
        frozenset.intersection(*(each.within for each in some)) if some else frozenset(),
    )
