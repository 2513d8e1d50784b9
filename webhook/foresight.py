"""The admission of pods that do not exist yet, to tell an owner's user that they would be refused.

A controller's pods are refused out of its user's sight, in Events. Where the outcome depends on
something that only the real pod would show, nothing is said.
"""

import asyncio
import itertools
from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple, Protocol

from profiles import keys
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal, quote
from profiles.workloads import users
from profiles.workloads.submission import Owner, OwnerRef
from webhook import creators, foreseen_pods, foreseen_quotas, pods
from webhook.foreseen_pods import Foreseen
from webhook.review import Answer, Malformed, Request, Unavailable

BERTH, KUBERNETES = "Berth", "Kubernetes"

_PATIENCE = 2
"""Seconds. The hook must answer in time whatever becomes of this, as it also notes the user."""
_MAX_OBJECTS, _MAX_PODS = 20_000, 64
"""How many objects are looked at, and how many differing pods are tried."""
_OBJECTS_TO_A_PAUSE = 50
_UNREADABLE = (Malformed, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_ADDED_BY_CONTROLLERS = (
    *("job-name", "controller-uid", "pod-template-hash", "controller-revision-hash"),
    *("batch.kubernetes.io/", "apps.kubernetes.io/", "statefulset.kubernetes.io/"),
)
_ADDED_BY_OPERATORS = (
    *("app.kubernetes.io/", "ray.io/", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"),
    *("training.kubeflow.org/", "notebook-name", "statefulset", "spark", "dask.org/"),
    *("volcano.sh/", "workload.codeflare.dev/"),
)
"""With those above, the beginnings of the labels that pods get and their templates lack."""


class Prerequisites(Protocol):
    """The objects that an owner's pods depend on. Each method may raise `Unavailable`."""

    async def with_runtime(self, namespace: str, owner: Json) -> Json:
        """Returns a TrainJob with its runtime, if there is one. Other owners stay as they are."""

    async def priority_class(self, name: str) -> Json | None: ...

    async def resource_quotas(self, namespace: str) -> list[Json]: ...

    async def has_limit_range(self, namespace: str) -> bool: ...


class Objection(NamedTuple):
    """Who would refuse one of an owner's pods, and why."""

    by: str
    why: str
    is_to_first: bool
    """It is to the first pod. Otherwise, some pods would be accepted."""


class AsIfCreated:
    """The cluster as the webhook would see it, with a manifest's owners in it."""

    def __init__(
        self,
        policy: Policy,
        mode: Callable[[str], str | None],
        owners: tuple[Owner, ...],
        global_defaults: Container[str] = (),
    ) -> None:
        self._policy, self._mode, self._owners = policy, mode, owners
        self._global_defaults = global_defaults

    async def policy(self) -> Policy:
        return self._policy

    async def mode(self, namespace: str, *, fresh: bool) -> str | None:
        return self._mode(namespace)

    async def owners(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]:
        return self._owners

    async def controls(self, request: Request, ref: OwnerRef) -> bool:
        return False

    def is_global_default(self, priority_class: str) -> bool:
        return priority_class in self._global_defaults


async def with_warning(
    cluster: pods.Cluster, prerequisites: Prerequisites, request: Request, answer: Answer
) -> Answer:
    """Adds a warning to the answer for a new owner whose pods would be refused. It never denies."""
    # Nobody reads the warnings that a controller gets.
    is_controller = request.user.startswith(creators.CONTROLLERS_PREFIX)
    if request.operation != "CREATE" or is_controller:
        return answer
    namespace, owner = request.namespace, request.object
    try:
        policy = await cluster.policy()
        outer = await cluster.owners(namespace, OwnerRef.of(owner["metadata"]))
    except Unavailable:
        return answer
    if found := await objection_to(policy, prerequisites, namespace, owner, outer):
        which = f"{'some of ' * (not found.is_to_first)}this {owner['kind']}'s pods"
        warning = f"{found.by} would refuse {which}: {found.why}"
        return answer._replace(warnings=[*answer.warnings, warning])
    return answer


async def objection_to(
    policy: Policy,
    prerequisites: Prerequisites,
    namespace: str,
    owner: Json,
    outer: tuple[Owner, ...],
) -> Objection | None:
    """Returns why some pod of an owner in a managed namespace would be refused, if one would.

    The owner has its user noted on it already. `outer` are its own owners.
    """
    with suppress(TimeoutError, Unavailable, *_UNREADABLE):
        async with asyncio.timeout(_PATIENCE):
            made = await _pods_of(await prerequisites.with_runtime(namespace, owner), outer, policy)
            for each in made:
                user = users.of_owners(each.owners[len(each.owners) - len(outer) - 1 :]) or ""
                request = Request("foreseen", "CREATE", namespace, user, each.pod, {}, False)
                if found := await _to_routing(policy, prerequisites, request, each.owners):
                    return Objection(*found, each is made[0])
                await asyncio.sleep(0)
            quotas = await prerequisites.resource_quotas(namespace) if made else []
            for each in made if quotas else ():
                if why := await _of_quotas(quotas, prerequisites, namespace, each):
                    return Objection(KUBERNETES, why, each is made[0])
                await asyncio.sleep(0)
    return None


async def _pods_of(owner: Json, outer: tuple[Owner, ...], policy: Policy) -> list[Foreseen]:
    """Returns the pods that differ, as far as the manifest can be read."""
    made: list[Foreseen] = []
    objects = itertools.islice(foreseen_pods.of(owner, outer, policy.kinds), _MAX_OBJECTS)
    with suppress(Refusal, *_UNREADABLE):
        for number, each in enumerate(objects, 1):
            made += [each] if each else []
            if len(made) == _MAX_PODS:
                break
            if each or number % _OBJECTS_TO_A_PAUSE == 0:
                await asyncio.sleep(0)
    return made


async def _to_routing(
    policy: Policy, prerequisites: Prerequisites, request: Request, owners: tuple[Owner, ...]
) -> tuple[str, str] | None:
    """Gives the pod its priority as the API server would, and routes it. Returns who refuses."""
    spec, defaults = request.object["spec"], []
    if (name := spec.get("priorityClassName")) and name not in keys.PRIORITY_CLASSES:
        if (own := await prerequisites.priority_class(name)) is None:
            return KUBERNETES, f"there is no PriorityClass {quote(name)}"
        spec["priority"], defaults = own["value"], [name] if own.get("globalDefault") else []
    try:
        if _is_foreseeable(policy, request.object, owners):
            await pods.route(AsIfCreated(policy, lambda _: "true", owners, defaults), request)
    except Refusal as refusal:
        return BERTH, str(refusal)
    return None


async def _of_quotas(
    quotas: list[Json], prerequisites: Prerequisites, namespace: str, made: Foreseen
) -> str | None:
    if why := foreseen_quotas.exceeded(quotas, made.pod):
        return why
    # An operator or a LimitRange may fill in what the template leaves out.
    why = None if _has_operator(made.owners) else foreseen_quotas.unspecified(quotas, made.pod)
    return why if why and not await prerequisites.has_limit_range(namespace) else None


def _has_operator(owners: tuple[Owner, ...]) -> bool:
    return any("." in owner.ref.api_version for owner in owners)


def _is_foreseeable(policy: Policy, pod: Json, owners: tuple[Owner, ...]) -> bool:
    """Whether the template has all that the real pod would be routed by."""
    added = (*_ADDED_BY_CONTROLLERS, *(_ADDED_BY_OPERATORS if _has_operator(owners) else ()))
    read = {each.key for rule in policy.rules for each in rule.selector}
    read |= {rule.user_label for rule in policy.rules if rule.user_label}
    return not any(key.startswith(added) for key in read - pod["metadata"]["labels"].keys())
