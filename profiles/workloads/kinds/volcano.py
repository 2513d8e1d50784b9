"""The adapter for Volcano's Job, which is a gang whether or not it has Berth's annotations."""

from profiles import limits
from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import GangSpec, Kind, Marked, Membership, OwnerSpec, count

TASK = "volcano.sh/task-spec"
PARTITION = "volcano.sh/partition-id"


def task_of(pod: Marked) -> str:
    return pod.labels.get(TASK) or pod.annotations.get(TASK, "")


def tasks_of(spec: Json) -> dict[str, Json]:
    """Returns the tasks by name, with the names that Volcano gives to those that have none."""
    return {task.get("name") or f"default{i}": task for i, task in enumerate(spec["tasks"])}


def awaited(task: Json) -> list[str]:
    """Returns the tasks that must be ready before this one's pods are created."""
    return list((task.get("dependsOn") or {}).get("name") or ())


def hard_topology(*holders: Json) -> str | None:
    """Returns the field's name if any of these requires a tier of Volcano's HyperNodes."""
    given = (holder.get("networkTopology") for holder in holders)
    is_hard = any(each and (each.get("mode") or "hard") == "hard" for each in given)
    return "Volcano's networkTopology" if is_hard else None


def _read(raw: Json) -> OwnerSpec:
    spec = raw["spec"]
    tasks = tasks_of(spec)
    pods = {name: task.get("template") or {} for name, task in tasks.items()}
    most = {name: count(task, "replicas", 0) for name, task in tasks.items()}
    least = {name: min(count(tasks[name], "minAvailable", n), n) for name, n in most.items()}
    first = [name for name, task in tasks.items() if not awaited(task)]
    total = sum(most[name] for name in first)
    wanted = count(spec, "minAvailable", 0) or sum(least.values())
    later = tuple(
        templates.later(name, size, pods[name])
        for name, size in least.items()
        if size and name not in first
    )
    size = min(wanted, total)
    # As in Volcano, the tasks' own minimums count only if the Job's covers them all.
    roles = {name: least[name] for name in first} if wanted >= sum(least.values()) else {}
    spare = wanted - sum(least.values())
    for name in roles:
        roles[name] += (more := min(spare, most[name] - roles[name]))
        spare -= more
    if roles:
        size = sum(roles.values())
    has_roles = bool(roles) and (size < total or bool(later))
    partitions = (task.get("partitionPolicy") or {} for task in tasks.values())
    gang = GangSpec(
        size,
        most=total,
        roles=tuple(roles.items()) if has_roles else (("", size),) * bool(later),
        accelerated=any(templates.uses_accelerators(pods[each.role]) for each in later),
        later=later,
        shapes=limits.shapes_of([pods[name] for name in first if least[name]]),
        unreadable_topology=hard_topology(spec, *partitions),
    )
    placed = templates.with_topology({name: (pods[name], size) for name, size in most.items()})
    return OwnerSpec({"": gang}, is_gang=True, with_topology=placed)


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership:
    gang, task = owner_spec.gangs[""], task_of(pod)
    is_pooled = "" in dict(gang.roles) and all(each.role != task for each in gang.later)
    group = f"{task}-{pod.labels[PARTITION]}" if PARTITION in pod.labels else ""
    return Membership(gang, role="" if is_pooled else task, group=group, pod_set=task)


JOB = Kind("batch.volcano.sh", "Job", "jobs", _read, _place, is_whole=True)
