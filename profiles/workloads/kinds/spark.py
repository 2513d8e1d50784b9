"""The adapter for SparkApplication. Its gang is the driver, with room for the first executors."""

import re
from typing import Any

from profiles.keys import Json
from profiles.workloads.kinds import templates
from profiles.workloads.kinds.adapter import GangSpec, Kind, Marked, Membership, OwnerSpec, count

ROLE = "spark-role"
DRIVER, EXECUTOR = "driver", "executor"
_DEFAULT_EXECUTORS = 2
_LEAST_OVERHEAD = "384m"
_MEMORY = re.compile(r"([0-9]{1,18})(?:(b)|([kmgtp])b?)?")
_SELECTOR = "spark.kubernetes.{}node.selector."


def pod_template(spec: Json, role: str) -> Json:
    """Returns the driver's or an executor's pod, as spark-submit and the operator will make it."""
    own, conf = spec.get(role) or {}, spec.get("sparkConf") or {}
    template = own.get("template") or {}
    pod, metadata = dict(template.get("spec") or {}), template.get("metadata") or {}
    containers = list(pod.get("containers") or [{}])
    names = [each.get("name") for each in containers]
    named = f"spark-kubernetes-{role}"
    main = containers.pop(names.index(named) if named in names else 0)
    given = main.get("resources") or {}
    requests = (given.get("requests") or {}) | _requests(spec, role)
    main = main | {"name": named, "resources": given | {"requests": requests}}
    pod["containers"] = [main, *containers, *(own.get("sidecars") or ())]
    for key in ("initContainers", "tolerations"):
        pod[key] = [*(pod.get(key) or ()), *(own.get(key) or ())]
    pod["nodeSelector"] = {
        **(pod.get("nodeSelector") or {}),
        **_under(conf, _SELECTOR.format("")),
        **(spec.get("nodeSelector") or {}),
        **_under(conf, _SELECTOR.format(f"{role}.")),
        **(own.get("nodeSelector") or {}),
    }
    pod |= {
        key: own[key] for key in ("affinity", "schedulerName", "priorityClassName") if key in own
    }
    pod |= {"serviceAccountName": own["serviceAccount"]} if own.get("serviceAccount") else {}
    marks = {
        key: (metadata.get(key) or {})
        | _under(conf, f"spark.kubernetes.{role}.{key[:-1]}.")
        | (own.get(key) or {})
        for key in ("labels", "annotations")
    }
    return {"metadata": marks, "spec": pod}


def _requests(spec: Json, role: str) -> dict[str, str]:
    own, conf = spec.get(role) or {}, spec.get("sparkConf") or {}
    cores = own.get("coreRequest") or conf.get(f"spark.kubernetes.{role}.request.cores")
    cores = cores or own.get("cores") or conf.get(f"spark.{role}.cores") or 1
    requests = {"cpu": str(cores), "memory": f"{_memory(spec, role)}Mi"}
    for key, amount in _under(conf, f"spark.{role}.resource.").items():
        name, _, setting = key.rpartition(".")
        if setting == "amount" and (vendor := conf.get(f"spark.{role}.resource.{name}.vendor")):
            requests[f"{vendor}/{name}"] = amount
    if (gpu := own.get("gpu")) and gpu.get("name"):
        requests[gpu["name"]] = str(count(gpu, "quantity", 0))
    return requests


def _memory(spec: Json, role: str) -> int:
    """Returns a pod's memory in MiB: its heap, its overhead, and what Python and Spark add."""
    own, conf = spec.get(role) or {}, spec.get("sparkConf") or {}
    heap = _mebibytes(own.get("memory") or conf.get(f"spark.{role}.memory") or "1g")
    if given := own.get("memoryOverhead") or conf.get(f"spark.{role}.memoryOverhead"):
        overhead = _mebibytes(given)
    else:
        factor = float(
            conf.get(f"spark.{role}.memoryOverheadFactor")
            or spec.get("memoryOverheadFactor")
            or conf.get("spark.kubernetes.memoryOverheadFactor")
            or (0.4 if spec.get("type") in ("Python", "R") else 0.1)
        )
        if not 0 <= factor < 1000:
            raise ValueError("memoryOverheadFactor must be a fraction, such as 0.1")
        least = _mebibytes(conf.get(f"spark.{role}.minMemoryOverhead") or _LEAST_OVERHEAD)
        overhead = max(int(heap * factor), least)
    if role == EXECUTOR and spec.get("type") == "Python":
        overhead += _mebibytes(conf.get("spark.executor.pyspark.memory") or 0)
    if role == EXECUTOR and _is_true(conf.get("spark.memory.offHeap.enabled")):
        overhead += _mebibytes(conf.get("spark.memory.offHeap.size") or 0, unit="b")
    return heap + overhead


def _mebibytes(given: Any, unit: str = "m") -> int:
    """Reads an amount as the JVM writes it. `unit` is that of a bare number."""
    if (match := _MEMORY.fullmatch(str(given).strip().lower())) is None:
        raise ValueError(f"{str(given)[:40]!r} is not an amount of memory, such as 512m or 2g")
    return int(match[1]) << 10 * "bkmgtp".index(match[2] or match[3] or unit) >> 20


def _executors(spec: Json) -> int:
    """Returns how many executors the driver asks for when it starts."""
    conf, dynamic = spec.get("sparkConf") or {}, spec.get("dynamicAllocation") or {}

    def setting(holder: Json, key: str, prefix: str, default: int) -> int:
        return count(holder, key, max(int(conf.get(f"{prefix}.{key}", default)), 0))

    executor = spec.get("executor") or {}
    if not (dynamic.get("enabled") or _is_true(conf.get("spark.dynamicAllocation.enabled"))):
        return setting(executor, "instances", "spark.executor", _DEFAULT_EXECUTORS)
    names = ("initialExecutors", "minExecutors")
    first = (setting(dynamic, key, "spark.dynamicAllocation", 0) for key in names)
    # With room for none, drivers alone could still fill a quota.
    return max(*first, setting(executor, "instances", "spark.executor", 0), 1)


def _under(conf: Json, prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): str(v) for key, v in conf.items() if key.startswith(prefix)}


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"


def _read(raw: Json) -> OwnerSpec:
    spec = raw["spec"]
    executor, size = pod_template(spec, EXECUTOR), _executors(spec)
    gang = GangSpec(
        1,
        most=1,
        roles=(("", 1),),
        accelerated=templates.uses_accelerators(executor),
        later=(templates.later(EXECUTOR, size, executor),) if size else (),
    )
    sets = {DRIVER: (pod_template(spec, DRIVER), 1), EXECUTOR: (executor, size)}
    placed = templates.with_topology(sets)
    return OwnerSpec({"": gang}, can_suspend=True, is_gang=True, with_topology=placed)


def _place(owner_spec: OwnerSpec, pod: Marked) -> Membership:
    if pod.labels.get(ROLE) == EXECUTOR:
        return Membership(owner_spec.gangs[""], role=EXECUTOR, pod_set=EXECUTOR)
    return Membership(owner_spec.gangs[""], pod_set=DRIVER)


SPARK_APPLICATION = Kind(
    "sparkoperator.k8s.io",
    "SparkApplication",
    "sparkapplications",
    _read,
    _place,
    ("spec", "suspend"),
    is_whole=True,
)
