"""The configuration and the pods that the benchmarks use."""

import json

from berth.sandbox import kubelet
from berth.sandbox.nodes import GPU, RACK
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.keys import Json

RACK_SIZE = 20
ONE_RACK = json.dumps({RACK: "STRICT_PACK"})
PREEMPTS = {"within_resource_queue": "lower_priority"}


def one_queue(gpus: int, **queue: object) -> SchedulerConfig:
    quota = {"name": "gpus", "resources": [{"name": "gpu", "nominal_quota": gpus}]}
    groups = [{"covered_resources": ["gpu"], "flavors": [quota]}]
    return SchedulerConfig.from_dict(
        {
            "resource_flavors": [{"name": "gpus"}],
            "resource_queues": [{"name": "main", "resource_groups": groups, **queue}],
            "scheduling_rules": [{"resource_queue": "main"}],
        }
    )


def running_for(seconds: float, name: str, amounts: Json) -> Json:
    """Returns a pod with these requests, which the sandbox's kubelet ends after so long."""
    made = pod(name)
    made["metadata"]["annotations"][kubelet.RUN_SECONDS] = str(seconds)
    made["spec"]["containers"][0]["resources"] = {"requests": amounts, "limits": amounts}
    return made


def pod(name: str, gpus: int = 1, gang: str = "", size: int = 8, topology: str = ONE_RACK) -> Json:
    amounts = {"cpu": "1", GPU: str(gpus)}
    main = {
        "name": "main",
        "image": "example",
        "resources": {"requests": amounts, "limits": amounts},
    }
    notes = {keys.GANG_SIZE: str(size), keys.TOPOLOGY_STRATEGY: topology} if gang else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {keys.GANG: gang} if gang else {},
            "annotations": notes,
        },
        "spec": {"containers": [main], "restartPolicy": "Never"},
    }


def job(name: str, size: int = 8) -> Json:
    notes = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: ONE_RACK}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "annotations": notes},
        "spec": {"parallelism": size, "completions": size, "template": {"spec": pod("")["spec"]}},
    }


def realistic(bare: Json) -> Json:
    """Returns the pod with what a training pod usually has. Stored, it comes to about 6 kB."""
    metadata, [main] = bare["metadata"], bare["spec"]["containers"]
    labels = {f"example.com/label-{n}": f"value-{n}" for n in range(7)} | {"pod": metadata["name"]}
    notes = {f"example.com/note-{n}": "x" * 100 for n in range(4)}
    volumes = [{"name": f"volume-{n}", "emptyDir": {}} for n in range(4)]
    main = main | {
        "command": ["python", "train.py", *(f"--option-{n}=value" for n in range(12))],
        "env": [{"name": f"SETTING_{n}", "value": f"{metadata['name']}-{n}"} for n in range(20)],
        "volumeMounts": [{"name": v["name"], "mountPath": f"/mnt/{v['name']}"} for v in volumes],
    }
    metadata = metadata | {
        "labels": metadata["labels"] | labels,
        "annotations": metadata["annotations"] | notes,
    }
    return bare | {
        "metadata": metadata,
        "spec": bare["spec"] | {"containers": [main], "volumes": volumes},
    }
