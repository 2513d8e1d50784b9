"""What an operator would have to raise for a waiting entry, by the planner's search alone.

These are first guesses. They leave out the other work that waits, which a trial takes in.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

from extender.planner.cache.nodes import FreeResources
from extender.planner.cache.precedence import closed_to, respected_by
from extender.planner.cache.state import ClusterState
from extender.planner.cache.workload import QueueEntry
from extender.planner.fit import limits
from extender.planner.fit.assigner import Assigner, bookings_in_the_way
from extender.planner.fit.failures import Failure, NoNode, NoQuota, NoRoom, Wanted, of_flavor
from extender.planner.fit.view import ClusterView
from extender.planner.model.assignment import Choice, flavors_of
from extender.planner.model.objects import Node, Shape
from extender.planner.model.reasons import Code
from extender.planner.slicing import Effort, Sliced
from extender.planner.views import settings, shortages
from extender.planner.views.settings import Setting
from profiles import keys, node_keys, resources, times
from profiles.policy import QuotaKey
from profiles.resources import QuotaResource
from profiles.topology import Strategy


def view_of(state: ClusterState, entry: QueueEntry, now: float) -> ClusterView:
    """Returns the cluster as the entry sees it when it may borrow from anywhere."""
    respects = respected_by(entry, state, height=state.tree.node(entry.queue).root.height)
    return ClusterView(state, respects, closed=closed_to(state, entry, now))


def of(
    state: ClusterState, entry: QueueEntry, now: float, *, by_borrowing: bool
) -> Sliced[Counter[Setting]]:
    """Returns the steps to raise each setting by. With `by_borrowing`, limits go before quotas."""
    found: Counter[Setting] = Counter(dict(_of_limits(state, entry, now)))
    view = view_of(state, entry, now)
    yield from Assigner(entry, view).prepare(Effort())
    if bookings := bookings_in_the_way(state, entry, now):
        return found + Counter(settings.NoReservation(each.spec.name) for each in bookings)
    whole = Assigner(entry, view)
    if whole.run():
        return found
    lacks: Counter[Setting] = Counter()
    for pod_set in whole.pod_sets:
        alone = Assigner(dataclasses.replace(entry, members=pod_set.members), view)
        ways = []
        for choice, short in alone.shortages():
            fixes = [_fix(each, entry, choice, pod_set.shape, view, by_borrowing) for each in short]
            if all(fixes):
                ways.append((shortages.gravity(short), Counter(dict(filter(None, fixes)))))
            yield
        lacks |= min(ways, key=lambda way: way[0], default=(None, Counter[Setting]()))[1]
    # Each shape may fit by itself, and not beside the others.
    for failure in () if lacks else whole.failures:
        wanted = failure.wanted[-1] if isinstance(failure, NoRoom) else None
        choice, shape = (wanted.choice, wanted.shape) if wanted else ((), Shape(()))
        if not isinstance(failure, NoNode) and (
            fix := _fix(failure, entry, choice, shape, view, by_borrowing)
        ):
            return found + Counter(dict([fix]))
    return found + lacks


def with_those_ahead(
    state: ClusterState, entry: QueueEntry, lacks: Counter[Setting]
) -> Sliced[Counter[Setting]]:
    """Returns the quota and the nodes that it lacks, with what the work ahead in its queue asks."""
    shapes: Counter[Shape] = Counter()
    for each in state.queue.startable():
        if (
            each.queue == entry.queue
            and each.order < entry.order
            and not state.queue.is_parked(each)
        ):
            shapes.update(member.pod.shape for member in each.members)
        yield
    found = lacks.copy()
    for setting in lacks:
        if isinstance(setting, settings.NominalQuota | settings.BorrowingLimit):
            resource = QuotaResource.named(setting.key.resource)
            asked = sum(resource.read(shape.charged) * n for shape, n in shapes.items())
            found[setting] += math.ceil(asked / resource.unit)
        elif isinstance(setting, settings.MoreNodes):
            room = FreeResources(dict(setting.like.allocatable))
            fitting = ((n, room.capacity(shape)) for shape, n in shapes.items())
            found[setting] += math.floor(sum(n / each for n, each in fitting if each))
    return found


def _of_limits(state: ClusterState, entry: QueueEntry, now: float) -> Iterator[tuple[Setting, int]]:
    over = limits.exceeded(state, entry, now)
    if over and over.reason.code is Code.QUEUE_PAUSED:
        yield settings.OpenQueue(entry.queue), 1
    elif over and over.excess:
        node, resource, amount, user = over.excess
        if user is None:
            hours = max(math.ceil(amount / resource.unit / times.HOUR), 1)
            yield settings.BudgetHours(node.kind, node.name, resource), hours
        else:
            yield settings.UserLimit(node.name, resource), math.ceil(amount / resource.unit)


def _fix(
    failure: Failure,
    entry: QueueEntry,
    choice: Choice,
    shape: Shape,
    view: ClusterView,
    by_borrowing: bool,
) -> tuple[Setting, int] | None:
    if isinstance(failure, NoQuota):
        unit = QuotaResource.named(failure.key.resource).unit
        if by_borrowing and (account := shortages.limit_in_the_way(failure, view)):
            key = QuotaKey(account.node.name, account.flavor, account.resource)
            over = view.used(account) + failure.need - account.ceiling
            return settings.BorrowingLimit(account.node.kind, key), math.ceil(over / unit)
        return settings.NominalQuota(failure.key), math.ceil((failure.need - failure.free) / unit)
    if isinstance(failure, NoRoom):
        return _more_nodes(failure, view)
    if isinstance(failure, NoNode) and not failure.eligible.excluded:
        return _first_nodes(entry, choice, shape)
    return None


def _more_nodes(failure: NoRoom, view: ClusterView) -> tuple[Setting, int] | None:
    """Returns nodes like the largest that the pods can use, where most of the pods fit."""
    wanted = max(failure.wanted, key=lambda each: (each.shape.accelerators, each.size))
    gang, which = failure.gang if wanted.inside else None, of_flavor(wanted.choice)
    best = shortages.best_domain(failure._replace(wanted=[wanted]), view)
    domain, nodes, fitting = best or ((), [], 0)
    real = [n for n in (*nodes, *wanted.eligible.nodes) if not n.name.startswith(settings.NEW_NODE)]
    model = max(real or nodes, key=lambda node: node.idle.capacity(wanted.shape), default=None)
    if model is None or model.spec is None:
        return None
    strict = gang.topology.keys_with(Strategy.STRICT_SPREAD) if gang else ()
    apart = tuple(key for key in strict if key != keys.NODE_ID)
    is_on_one = keys.NODE_ID in dict(domain)
    place = {key: value for key, value in domain if key != keys.NODE_ID}
    where = "".join(f" in {key}={value}" for key, value in place.items())
    together = gang.group_size if gang and gang.within_groups else 1
    share = f"{together} to each" if together > 1 else "each in a"
    where += "".join(f", {share} new {key}" for key in apart)
    like = model.spec._replace(
        labels={**model.spec.labels, **place}, keys={**model.spec.keys, **place}
    )
    each, size = model.idle.capacity(wanted.shape), wanted.size if is_on_one else 1
    if each >= size:
        count = 1 if is_on_one else max(math.ceil((wanted.size - fitting) / each), 1)
        return settings.MoreNodes(which, f" like {model.name}{where}", like, apart, together), count
    if not all(model.spec.allocatable.get(name) for name, _ in wanted.shape.requests):
        return None
    return _sized_for(wanted, like, size, where, apart)


def _first_nodes(entry: QueueEntry, choice: Choice, shape: Shape) -> tuple[Setting, int] | None:
    """Returns nodes for one flavor that has none. They have the labels that it asks for."""
    if len(flavors := set(flavors_of(choice))) > 1:
        return None
    gang = entry.workload.gang
    labels = dict.fromkeys((key for key, _ in gang.topology.over_labels) if gang else (), "(new)")
    asked = (*shape.needs.selector, *(each for flavor in flavors for each in flavor.on_nodes))
    labels |= {each.key: each.values[0] for each in asked if each.operator == "In"}
    labels |= {key: value for flavor in flavors for key, value in flavor.node_selector.items()}
    like = Node("", labels, node_keys.of_node("", labels), (), dict(shape.requests))
    size = sum(member.pod.shape == shape for member in entry.members)
    room = resources.describe(shape.requests)
    return settings.MoreNodes(of_flavor(choice), f" with room for {room}", like), size


def _sized_for(
    wanted: Wanted, like: Node, pods: int, where: str, apart: tuple[str, ...]
) -> tuple[Setting, int]:
    """Returns nodes that are larger than any of today's, with room for this many pods each."""
    requests = tuple((name, amount * pods) for name, amount in wanted.shape.requests)
    larger = like._replace(allocatable=dict(requests))
    described = f"{where} with room for {resources.describe(requests)}"
    return settings.MoreNodes(
        of_flavor(wanted.choice), described, larger, apart
    ), wanted.size // pods
