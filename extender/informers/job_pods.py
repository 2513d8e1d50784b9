"""How a pin is written in a pod's required node affinity, and told from what its submitter wrote.

kube-scheduler examines only the nodes that each term names in `matchFields`. Terms are
alternatives, so the pin goes at the end of every one.
"""

from profiles import keys
from profiles.keys import Json
from profiles.workloads.submission import OwnerRef

JOB_TRACKING = "batch.kubernetes.io/job-tracking"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MARK = {"key": keys.PIN, "operator": "DoesNotExist"}
"""It holds on every node, and says that the field before it is Berth's."""


def is_job(owner: OwnerRef | None) -> bool:
    """Returns whether this is Kubernetes' own Job. Volcano, for one, has a kind of that name."""
    return owner is not None and owner.is_a_job


def is_job_pod(pod: Json) -> bool:
    return is_job(OwnerRef.of(pod.get("metadata") or {}))


def terms_of(spec: Json) -> list[Json]:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return (affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or []


def affinity(terms: list[Json], node: str) -> Json:
    """Returns the pod's own `terms` with a pin added. An empty term may not be added to."""
    field = {"key": "metadata.name", "operator": "In", "values": [node]}

    def pinned(term: Json) -> Json:
        return {
            "matchExpressions": [*term.get("matchExpressions", ()), _MARK],
            "matchFields": [*term.get("matchFields", ()), field],
        }

    return _requiring([term and pinned(term) for term in terms] or [pinned({})])


def split(pod: Json) -> tuple[str | None, Json | None]:
    """Returns the node that Berth has pinned the pod to, and its node affinity as it was before.

    With no Job to replace the pod, a pin counts as affinity like any other.
    """
    spec = pod["spec"]
    if not (terms := terms_of(spec)):
        return None, None
    marked = [term for term in terms if term]
    is_ours = all(
        term.get("matchExpressions", ())[-1:] == [_MARK] and term.get("matchFields")
        for term in marked
    )
    if not (marked and is_ours and is_job_pod(pod)):
        return None, _requiring(terms)
    own = [{key: each[:-1] for key, each in term.items() if each[:-1]} for term in terms]
    return marked[0]["matchFields"][-1]["values"][0], _requiring(own) if any(own) else None


def _requiring(terms: list[Json]) -> Json:
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
