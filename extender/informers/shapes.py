"""Completes a pod's shape with its devices, and with what its queue counts them as."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from extender.informers import convert
from extender.informers.devices import demand
from extender.informers.devices.demand import Demand
from extender.informers.devices.informer import Devices
from extender.informers.devices.objects import (
    Claim,
    ClaimRef,
    Filter,
    PodClaim,
    TemplateRef,
    templates_of,
)
from extender.planner.model.objects import Later, NodeNeeds, Pod, Shape
from extender.planner.model.reasons import Code, Reason
from profiles import resources
from profiles.counting import Counted, Counting
from profiles.policy import Policy, Queue
from profiles.refusal import quote
from profiles.resources import DEVICE_CLASS, Requests

_IMPLICIT = "deviceclass.resource.kubernetes.io/"
"""The prefix under which any DeviceClass can be asked for as an extended resource."""


class Shaper(NamedTuple):
    """All that a pod's shape depends on besides the pod."""

    devices: Devices
    claims: Mapping[ClaimRef, Claim]
    holder: Callable[[ClaimRef], Pod | None]
    """Returns the one pod that is charged for a claim, of those that share it."""
    template: Callable[[TemplateRef], Claim | None]

    def complete(self, policy: Policy, pod: Pod, claims: tuple[PodClaim, ...]) -> Pod:
        """Returns the pod with its whole shape, or with the reason why that is not known yet."""
        queue = next((q for q in (pod.charged_queue, pod.queue) if q in policy.queues), "")
        terms = _Terms(
            policy.counting,
            policy.own_names.get(queue, frozenset()),
            policy.ignored.get(pod.profile, frozenset()),
            tuple(self.devices.inventory.extended.items()),
        )
        shape, is_unforeseeable = _without_claims(pod.shape, terms)
        if shape is not pod.shape:
            is_unforeseeable = not pod.node_name and (is_unforeseeable or pod.unforeseeable)
            pod = pod._replace(shape=shape, unforeseeable=is_unforeseeable)
        if pod.later:
            pod = self._with_later(pod, terms, policy.queues.get(queue))
        if not pod.node_name:
            # kube-scheduler makes such a claim for each try at binding, and deletes it if that
            # fails. The pod's status goes on naming it.
            claims = tuple(each for each in claims if not each.is_extended)
        return self._with_claims(pod, claims, terms, policy.queues.get(queue)) if claims else pod

    def _with_later(self, pod: Pod, terms: "_Terms", queue: Queue | None) -> Pod:
        """Completes the shapes of the pods that its gang makes later, from their templates."""
        specs = {each.role: each.spec for each in pod.gang.spec.later} if pod.gang else {}
        is_first = not pod.node_name and pod.gang is not None and pod.gang.role not in specs
        later, obstacle = [], pod.obstacle
        for role, size, plain in pod.later:
            shape = _without_claims(plain, terms)[0]
            for ref in templates_of(pod.namespace, specs.get(role, b"{}")):
                template = self.template(ref)
                if is_first and not obstacle and (problem := self._template_problem(template)):
                    name = f"from template {quote(ref.name)}, for the {role} pods,"
                    obstacle = Code.DEVICE_CLAIM.reason(claim=name, problem=problem)
                if template:
                    found = self._unallocated(template, shape.needs, queue)
                    room = Counter(dict(shape.requests)) + found.room
                    charged = Counter(dict(shape.charged)) + _most_of(found.choices, terms)
                    shape = Shape(_sorted(room), shape.ports, shape.needs, _sorted(charged))
            later.append(Later(role, size, convert.shared(shape)))
        return pod._replace(later=tuple(later), obstacle=obstacle)

    def _template_problem(self, template: Claim | None) -> str:
        if template is None:
            self.devices.need()
            return "cannot be made, as there is no such template. Create it."
        return self._problem(template)

    def _with_claims(
        self, pod: Pod, claims: tuple[PodClaim, ...], terms: "_Terms", queue: Queue | None
    ) -> Pod:
        room, charged = Counter(dict(pod.shape.requests)), Counter(dict(pod.shape.charged))
        needs, obstacle = pod.shape.needs, None
        for ref, template, is_extended in claims:
            claim = self.claims.get(ref) if ref else None
            if not pod.node_name:
                obstacle = obstacle or self._obstacle(pod, ref, template, claim)
            if ref is None or claim is None:
                continue
            # Every user of a shared claim must be where its devices are.
            is_settled = claim.allocated is not None and (pod.node_name or self._is_in_use(ref))
            if is_settled and claim.node_selector and not pod.node_name:
                reach = convert.node_terms(claim.node_selector)
                needs = needs._replace(devices=(*needs.devices, reach))
            if (holder := self.holder(ref)) and holder.uid != pod.uid:
                continue
            found = self._demand(pod, claim, queue)
            if is_extended:
                # The pod's own requests are charged, and only its devices are news.
                room |= found.room
                continue
            room += found.room
            charged += _most_of(found.choices, terms)
        shape = Shape(_sorted(room), pod.shape.ports, needs, _sorted(charged))
        return pod._replace(shape=convert.shared(shape), obstacle=pod.obstacle or obstacle)

    def _demand(self, pod: Pod, claim: Claim, queue: Queue | None) -> Demand:
        # kube-scheduler allocates before it calls bind, and a shape must last through an attempt.
        if pod.node_name and claim.allocated is not None:
            return demand.of_allocated(self.devices.inventory, claim, pod.node_name)
        return self._unallocated(claim, pod.shape.needs, queue)

    def _unallocated(self, claim: Claim, needs: NodeNeeds, queue: Queue | None) -> Demand:
        def largest(wanted: Filter) -> int:
            return _largest(self.devices, self.devices.revision, wanted, needs, queue)

        return demand.of_unallocated(self.devices.inventory, claim, largest)

    def _is_in_use(self, ref: ClaimRef) -> bool:
        holder = self.holder(ref)
        return holder is not None and holder.node_name is not None

    def _obstacle(
        self, pod: Pod, ref: ClaimRef | None, template: str, claim: Claim | None
    ) -> Reason | None:
        if claim is None or ref is None:
            self.devices.need()
            problem = "does not exist. Create it."
            problem = (
                "has not been made yet. Check that the template exists." if template else problem
            )
        elif claim.is_deleted:
            problem = "is being deleted"
        elif ref in self.devices.leaving:
            problem = "is giving back the devices of a start that failed"
        elif problem := self._problem(claim):
            pass
        elif (holder := self.holder(ref)) and _starts_apart(pod, holder):
            problem = f"is shared with pod {holder.name}, which is charged for it and starts first"
        else:
            return None
        # A claim made from a template has another name for each pod.
        name = f"from template {quote(template)}" if template else quote(ref and ref.name)
        return Code.DEVICE_CLAIM.reason(claim=name, problem=problem)

    def _problem(self, claim: Claim) -> str:
        """Returns why what a claim asks for cannot be planned yet, or nothing."""
        if claim.objection:
            return claim.objection
        if missing := _missing_classes(claim, self.devices.inventory.classes):
            return f"names DeviceClass {quote(missing[0])}, which does not exist"
        return "has selectors that are being evaluated" if self.devices.is_counting(claim) else ""


class _Terms(NamedTuple):
    """How one queue and one profile read a pod's requests."""

    counting: Counting
    own_names: frozenset[str]
    ignored: frozenset[str]
    extended: tuple[tuple[str, str], ...]
    """Each extended resource that DRA serves, with its DeviceClass."""


@lru_cache(maxsize=4096)
def _without_claims(shape: Shape, terms: _Terms) -> tuple[Shape, bool]:
    """Returns the shape, and whether the planner cannot foresee all that it needs."""
    room: Counter[str] = Counter()
    asked, counting, served = [], terms.counting, dict(terms.extended)
    also: Counter[str] = Counter()
    for name, amount in shape.requests:
        name = name.replace(_IMPLICIT, DEVICE_CLASS, 1)
        if terms.ignored.isdisjoint((name, name.partition("/")[0])) or "/" not in name:
            room[name] += amount
        if name not in served:
            asked.append(Counted(name, amount))
            continue
        # It is known under two names, and counts as a GPU under one at most.
        device_class = DEVICE_CLASS + served[name]
        speaks = name in terms.own_names or counting.of(name) or name in resources.ALIASES["gpu"]
        first, second = (name, device_class) if speaks else (device_class, name)
        asked.append(Counted(first, amount))
        also[second] += amount if second == name or second in terms.own_names else 0
    charged = _sorted(Counter(dict(counting.charged(asked, terms.own_names))) + also)
    requests = _sorted(room)
    if requests == charged == shape.requests:
        return shape, False
    completed = shape._replace(requests=requests, charged_as=charged)
    return convert.shared(completed), requests != shape.requests


@lru_cache(maxsize=256)
def _largest(
    devices: Devices, _: int, wanted: Filter, needs: NodeNeeds, queue: Queue | None
) -> int:
    """Returns the most devices on one of the nodes that a pod accepts, in its queue's flavors."""
    groups = queue.groups if queue else ()
    suitable = (
        node
        for node in devices.nodes.values()
        if needs.selects(node) and all(any(node.is_in(f) for f in g.flavors) for g in groups)
    )
    return max((devices.inventory.count_on(node.name, wanted) for node in suitable), default=0)


def _most_of(choices: list[list[list[Counted]]], terms: _Terms) -> Counter[str]:
    """Adds up, for each request, the most of each resource that any of its options is charged."""
    total: Counter[str] = Counter()
    for options in choices:
        most: Counter[str] = Counter()
        for option in options:
            most |= Counter(dict(terms.counting.charged(option, terms.own_names)))
        total += most
    return total


def _missing_classes(claim: Claim, classes: Iterable[str]) -> list[str]:
    named = {each.device_class for request in claim.requests for each in request.options.values()}
    return sorted(named.difference(classes))


def _starts_apart(pod: Pod, holder: Pod) -> bool:
    """Whether the pod could start, and get the devices, while the pod that pays for them waits."""
    if holder.uid == pod.uid or holder.node_name:
        return False
    return not (pod.gang and holder.gang and pod.gang[:1] == holder.gang[:1])


def _sorted(amounts: Counter[str]) -> Requests:
    return tuple(sorted((+amounts).items()))
