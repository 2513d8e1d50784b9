"""The reader of the task groups on pods written for YuniKorn."""

from functools import lru_cache

import orjson

from profiles.refusal import Refusal, quote
from profiles.workloads.kinds import spark, templates
from profiles.workloads.kinds.adapter import GangSpec, Membership, count
from profiles.workloads.submission import Submission

TASK_GROUPS = "yunikorn.apache.org/task-groups"
TASK_GROUP = "yunikorn.apache.org/task-group-name"
_APPLICATION = ("yunikorn.apache.org/app-id", "applicationId", "spark-app-selector")
_PLACEMENT = ("nodeSelector", "tolerations", "affinity")


def membership(pod: Submission) -> tuple[str, Membership]:
    """Returns the application of a pod that names a task group, and its part in that gang."""
    role = pod.annotations[TASK_GROUP]
    if (text := pod.annotation(TASK_GROUPS)) is None:
        raise Refusal(
            f"task group {quote(role)} has no size. Put the annotation {TASK_GROUPS} on every pod."
        )
    named = (pod.annotations.get(key) or pod.labels.get(key) for key in _APPLICATION)
    if (name := next(filter(None, named), None)) is None:
        raise Refusal(f"{TASK_GROUPS} needs an application. Add the label {_APPLICATION[0]}.")
    first = None
    if spark.ROLE in pod.labels:
        is_executor = pod.labels[spark.ROLE] == spark.EXECUTOR and pod.owners
        first = pod.owners[0].annotations.get(TASK_GROUP) if is_executor else role
    spec = _spec(text, first)
    if role not in {*dict(spec.roles), *(each.role for each in spec.later)}:
        raise Refusal(f"{TASK_GROUP} is {quote(role)}, which is not in {TASK_GROUPS}. Add it.")
    return name, Membership(spec, role=role)


@lru_cache(maxsize=64)
def _spec(text: str, first: str | None) -> GangSpec:
    """`first` is the task group of a driver, which creates the pods of the others once it runs."""
    roles, later = [], []
    try:
        for group in orjson.loads(text):
            name, size = str(group["name"]), count(group, "minMember", 0)
            if first in (None, name) or not size:
                roles.append((name, size))
                continue
            spec = {key: group[key] for key in _PLACEMENT if group.get(key)}
            spec["containers"] = [{"resources": {"requests": group.get("minResource") or {}}}]
            later.append(templates.later(name, size, {"spec": spec}))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refusal(
            f"{TASK_GROUPS} cannot be read. Give a JSON list, each entry with a name and a whole "
            "number as its minMember."
        ) from None
    return GangSpec(max(sum(size for _, size in roles), 1), roles=tuple(roles), later=tuple(later))
