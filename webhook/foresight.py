"""The routing of pods that do not exist yet, to tell an owner's user that they would be refused.

A controller's pods are refused out of its user's sight, in Events. Where the outcome depends on
something that only the real pod would show, nothing is said.
"""

from collections.abc import Callable, Iterator

from profiles import keys
from profiles.keys import Json
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads import users
from profiles.workloads.expand import descend
from profiles.workloads.submission import Owner, OwnerRef
from webhook import pods
from webhook.review import Answer, Malformed, Request, Unavailable

_MAX_OBJECTS = 64
"""How many are expanded in search of a first pod. A JobSet may have any number of empty Jobs."""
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


class AsIfCreated:
    """The cluster as the webhook would see it, with a manifest's owners in it."""

    def __init__(
        self, policy: Policy, mode: Callable[[str], str | None], owners: tuple[Owner, ...]
    ) -> None:
        self._policy, self._mode, self._owners = policy, mode, owners

    async def policy(self) -> Policy:
        return self._policy

    async def mode(self, namespace: str, *, fresh: bool) -> str | None:
        return self._mode(namespace)

    async def owners(self, namespace: str, ref: OwnerRef | None) -> tuple[Owner, ...]:
        return self._owners

    async def controls(self, request: Request, ref: OwnerRef) -> bool:
        return False

    def is_global_default(self, priority_class: str) -> bool:
        return False


async def with_warning(cluster: pods.Cluster, request: Request, answer: Answer) -> Answer:
    """Adds a warning to the answer for a new owner whose pods would be refused. It never denies."""
    if request.operation != "CREATE":
        return answer
    try:
        policy = await cluster.policy()
        outer = await cluster.owners(request.namespace, OwnerRef.of(request.object["metadata"]))
    except Unavailable:
        return answer
    if refusal := await refusal_of(policy, request.namespace, request.object, outer):
        warning = f"Berth would refuse this {request.object['kind']}'s pods: {refusal}"
        return answer._replace(warnings=[*answer.warnings, warning])
    return answer


async def refusal_of(
    policy: Policy, namespace: str, owner: Json, outer: tuple[Owner, ...]
) -> str | None:
    """Returns why the first pod of an owner in a managed namespace would be refused, if it would.

    The owner has its user noted on it already. `outer` are its own owners.
    """
    try:
        made = next(descend(owner, outer, _uids(owner), policy.kinds), None)
    except (Refusal, *_UNREADABLE):
        return None
    if made is None:
        return None
    pod, owners = made
    user = users.of_owners(owners[len(owners) - len(outer) - 1 :]) or ""
    try:
        if _is_foreseeable(policy, pod, owners):
            cluster = AsIfCreated(policy, lambda _: "true", owners)
            await pods.route(cluster, Request("first", "CREATE", namespace, user, pod, {}, False))
    except Refusal as refusal:
        return str(refusal)
    except _UNREADABLE:
        return None
    return None


def _uids(owner: Json) -> Iterator[str]:
    yield owner["metadata"].get("uid") or "foreseen"
    yield from (f"foreseen-{number}" for number in range(_MAX_OBJECTS))
    raise ValueError("no pod is among its first objects")


def _is_foreseeable(policy: Policy, pod: Json, owners: tuple[Owner, ...]) -> bool:
    """Whether the template has all that the real pod would be routed by."""
    named = pod["spec"].get("priorityClassName")
    if named and named not in keys.PRIORITY_CLASSES:
        return False
    is_custom = any("." in owner.ref.api_version for owner in owners)
    added = (*_ADDED_BY_CONTROLLERS, *(_ADDED_BY_OPERATORS if is_custom else ()))
    read = {each.key for rule in policy.rules for each in rule.selector}
    read |= {rule.user_label for rule in policy.rules if rule.user_label}
    return not any(key.startswith(added) for key in read - pod["metadata"]["labels"].keys())
