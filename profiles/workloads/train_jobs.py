"""The JobSet that Kubeflow Trainer makes of a TrainJob and its runtime, as far as pods go."""

import copy
from typing import Any

from profiles.keys import Json
from profiles.workloads.kinds.adapter import count

RUNTIME = "(runtime)"
"""The key under which a checked TrainJob is given its runtime."""
CLUSTER_RUNTIME = "ClusterTrainingRuntime"
RUNTIME_KINDS = (CLUSTER_RUNTIME, "TrainingRuntime")
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"


def runtime_of(train_job: Json) -> tuple[str, str]:
    """Returns the kind and the name of a TrainJob's runtime."""
    ref = train_job["spec"]["runtimeRef"]
    return str(ref.get("kind") or CLUSTER_RUNTIME), str(ref["name"])


def job_set_of(train_job: Json) -> Json:
    spec, runtime = train_job["spec"], train_job[RUNTIME]["spec"]
    template: Json = copy.deepcopy(runtime["template"])
    for patch in spec.get("runtimePatches") or ():
        template = _merged(template, (patch.get("trainingRuntimeSpec") or {}).get("template") or {})
    trainer, policy = spec.get("trainer") or {}, runtime.get("mlPolicy") or {}
    nodes, mpi = count(trainer, "numNodes", count(policy, "numNodes", 1)), policy.get("mpi")
    launcher_is_a_node = bool(mpi and mpi.get("runLauncherAsNode"))
    for job in template["spec"]["replicatedJobs"]:
        labels = (job["template"].get("metadata") or {}).get("labels") or {}
        is_trainer, own = labels.get(_STEP) == "trainer", job["template"]["spec"]
        is_nodes = job["name"] == _NODE if mpi is not None else is_trainer
        if is_nodes:
            size = max(nodes - 1, 1) if launcher_is_a_node else nodes
            own |= {"parallelism": size, "completions": size, "completionMode": "Indexed"}
        if (is_nodes or (is_trainer and launcher_is_a_node)) and trainer.get("resourcesPerNode"):
            for container in own["template"]["spec"]["containers"]:
                if container.get("name") == _NODE:
                    container["resources"] = trainer["resourcesPerNode"]
    return template


def _merged(base: Any, patch: Any) -> Any:
    """Applies a strategic merge patch, in which the entries of a list go by their names."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    is_list = isinstance(base, list) and isinstance(patch, list)
    if is_list and all(isinstance(each, dict) and "name" in each for each in (*base, *patch)):
        by_name = [{each["name"]: each for each in entries} for entries in (base, patch)]
        return list(_merged(*by_name).values())
    return copy.deepcopy(patch)
