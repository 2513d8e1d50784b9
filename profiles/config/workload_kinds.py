"""The models of `workload_kinds`, which declares kinds of workload that Berth has no code for."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from profiles.config import fields
from profiles.config.fields import Integer, Model, Text, requiring
from profiles.refusal import quote

EACH = "*"
"""The step of a path that stands for each entry of a list or a map."""
BUILT_IN = {
    "batch.volcano.sh": ("Job",),
    "jobset.x-k8s.io": ("JobSet",),
    "kubeflow.org": (
        "JAXJob",
        "MPIJob",
        "Notebook",
        "PaddleJob",
        "PyTorchJob",
        "TFJob",
        "XGBoostJob",
    ),
    "kubernetes.dask.org": ("DaskCluster", "DaskJob", "DaskWorkerGroup"),
    "leaderworkerset.x-k8s.io": ("LeaderWorkerSet",),
    "ray.io": ("RayCluster", "RayJob", "RayService"),
    "scheduling.run.ai": ("PodGroup",),
    "scheduling.volcano.sh": ("PodGroup",),
    "scheduling.x-k8s.io": ("PodGroup",),
    "sparkoperator.k8s.io": ("SparkApplication",),
    "trainer.kubeflow.org": ("TrainJob",),
    "workload.codeflare.dev": ("AppWrapper",),
}
"""By group, the custom resources that have an adapter. A test keeps it equal to the adapters."""
_MAX_KINDS = 100
_GROUP = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,62}")
_PATH = re.compile(r"\.?(spec|status)(\.[-\w]+|\.\*|\[\*\]){1,16}")


def steps(path: str) -> tuple[str, ...]:
    return tuple(path.replace("[*]", ".*").lstrip(".").split("."))


_Path = Annotated[
    Text, requiring(_PATH.fullmatch, "a path, such as spec.workers or spec.roles.*.replicas")
]


class PodSet(Model):
    """Pods that an owner makes from one template: where their number and the template are."""

    count_path: _Path | None = None
    count: Annotated[Integer, Field(ge=0, lt=2**31)] = 1
    """Their number where there is no path, or its last field is left out."""
    template_path: _Path | None = None

    @field_validator("template_path")
    @classmethod
    def _pairs_with_the_count(cls, path: str, info: ValidationInfo) -> str:
        counted = info.data.get("count_path")
        if counted and path.count(EACH) not in (0, counted.count(EACH)):
            raise ValueError(f"needs as many * as {counted} has, or none")
        return path


class WorkloadKind(Model):
    """A custom resource that owns pods, with the paths of its sizes and of its suspend field."""

    group: Annotated[
        Text,
        requiring(
            _GROUP.fullmatch, "a custom resource's API group with no version, such as example.com"
        ),
    ]
    kind: Annotated[Text, requiring(_KIND.fullmatch, "a kind as in a manifest, such as Training")]
    pod_sets: list[PodSet] = Field([], max_length=32)
    suspend_path: _Path | None = None
    workload_type: Literal["job", "service", "workspace"] = "job"

    @field_validator("suspend_path")
    @classmethod
    def _is_one_field(cls, path: str) -> str:
        if EACH in path or steps(path)[0] != "spec":
            raise ValueError(f"{quote(path)} is not one field under spec, such as spec.suspend")
        return path


def _once_each(given: list[WorkloadKind]) -> list[WorkloadKind]:
    names = (((index, "kind"), f"{each.kind}.{each.group}") for index, each in enumerate(given))
    fields.fail_on(fields.repeats(names, "kind"))
    return given


WorkloadKinds = Annotated[
    list[WorkloadKind], Field(max_length=_MAX_KINDS), AfterValidator(_once_each)
]
