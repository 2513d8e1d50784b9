"""An adapter for each kind of workload: which of its pods form a gang, and of what size."""

from collections.abc import Iterable

from profiles.config.workload_kinds import WorkloadKind
from profiles.workloads.kinds import (
    app_wrapper,
    apps,
    batch,
    dask,
    declared,
    job_set,
    kubeflow,
    leader_worker_set,
    pod_groups,
    ray,
    spark,
    volcano,
)
from profiles.workloads.kinds.adapter import Kind

ALL = (
    batch.JOB,
    job_set.JOB_SET,
    job_set.TRAIN_JOB,
    apps.STATEFUL_SET,
    apps.REPLICA_SET,
    leader_worker_set.LEADER_WORKER_SET,
    *kubeflow.JOBS,
    kubeflow.NOTEBOOK,
    ray.RAY_CLUSTER,
    ray.RAY_JOB,
    ray.RAY_SERVICE,
    spark.SPARK_APPLICATION,
    dask.CLUSTER,
    dask.JOB,
    dask.WORKER_GROUP,
    volcano.JOB,
    app_wrapper.APP_WRAPPER,
    *pod_groups.ALL,
)
_BY_NAME = {(kind.group, kind.name): kind for kind in ALL}


def of(api_version: str, name: str) -> Kind | None:
    """Returns a built-in adapter."""
    return _BY_NAME.get((api_version.partition("/")[0], name))


class Kinds:
    """The built-in adapters, and those of the kinds that one configuration declares."""

    def __init__(self, given: Iterable[WorkloadKind] = ()) -> None:
        self.declared = {(e.group, e.kind): e for e in given if not of(e.group, e.kind)}
        """By group and kind. A built-in adapter wins, as a later release may add one."""
        self._adapters = {key: declared.adapter(each) for key, each in self.declared.items()}

    def of(self, api_version: str, name: str) -> Kind | None:
        return of(api_version, name) or self._adapters.get((api_version.partition("/")[0], name))


BUILT_IN = Kinds()
