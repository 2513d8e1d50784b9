"""The runtimes of checked TrainJobs, which hold their pod templates."""

from urllib.parse import quote as in_url

from berth.api.asking import BadQuestion
from extender.kube.client import Client
from profiles.keys import Json
from profiles.refusal import quote
from profiles.workloads import kinds, train_jobs
from profiles.workloads.kinds import job_set


async def attach(client: Client, namespace: str, manifest: Json, given: list[Json]) -> Json:
    """Returns a TrainJob with its runtime, from the manifests or the cluster. Others stay."""
    api_version = str(manifest.get("apiVersion"))
    if kinds.of(api_version, str(manifest.get("kind"))) is not job_set.TRAIN_JOB:
        return manifest
    try:
        kind, name = train_jobs.runtime_of(manifest)
        own = (m for m in given if m.get("kind") == kind and m["metadata"].get("name") == name)
        runtime = next(own, None)
    except (KeyError, TypeError, AttributeError):
        raise BadQuestion("a TrainJob needs spec.runtimeRef.name, and its runtime a name") from None
    version = api_version.partition("/")[2]
    if (
        runtime is None
        and kind in train_jobs.RUNTIME_KINDS
        and name.strip(".")
        and version.isalnum()
    ):
        is_shared = kind == train_jobs.CLUSTER_RUNTIME
        scope = "" if is_shared else f"/namespaces/{in_url(namespace, safe='')}"
        path = f"/apis/{api_version}{scope}/{kind.lower()}s/{in_url(name, safe='')}"
        runtime = await client.find(path)
    if runtime is None:
        raise BadQuestion(
            f"there is no {quote(kind)} {quote(name)}. Create it, or give it with -f."
        )
    return manifest | {train_jobs.RUNTIME: runtime}
