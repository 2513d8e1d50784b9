"""When a pod can do without its `managedFields`.

The API server works them out at every write of a pod, and sends them to every watcher. Once they
are cleared it keeps none until the first server-side apply, and then gives all that the pod has to
one manager. That is how things stand already if one manager wrote it all.
"""

from extender.informers.job_pods import JOB_TRACKING
from profiles import keys
from profiles.keys import Json

CLEARED: list[Json] = [{}]
"""An empty list would leave them as they are."""


def has_only_its_job(pod: Json) -> bool:
    """What a webhook has added belongs to no one, so an apply can still take it over and remove
    it. With another owner a finalizer would stay, and the pod could not be deleted."""
    metadata = pod["metadata"]
    match metadata:
        case {
            "managedFields": [{"operation": "Update", "fieldsV1": {"f:metadata": dict(written)}}],
            "finalizers": [finalizer],
            "ownerReferences": [_],
        }:
            return finalizer == JOB_TRACKING and all(
                f"f:{key}" in written.get(f"f:{kind}", ()) or key.startswith(f"{keys.GROUP}/")
                for kind in ("labels", "annotations")
                for key in metadata.get(kind, ())
            )
    return False
