"""The hook that strips Berth's annotations and gate from new pods outside managed namespaces.

It runs before routing. The planner takes a pod that has them for one whose priority and queue the
webhook has checked, so a pod that does not opt in could otherwise bring them and skip the checks.
"""

from profiles import keys
from webhook.patch import Patch
from webhook.review import Answer, Malformed, Request, field

ANNOTATIONS = (
    *keys.OF_THE_PLANNER,
    keys.ASKED_PROFILE,
    keys.ASKED_PRIORITY,
    keys.INHERITS,
    keys.RECHECK,
    keys.USER,
)


async def strip(request: Request) -> Answer:
    pod = request.object
    if not all(isinstance(pod.get(key), dict) for key in ("metadata", "spec")):
        raise Malformed("a pod with metadata and spec is required")
    field(pod["metadata"], "annotations", dict, "metadata")
    gates = field(pod["spec"], "schedulingGates", list, "spec")
    patch = Patch(pod)
    for key in ANNOTATIONS:
        patch.remove("metadata", "annotations", key)
    if (ours := {"name": keys.GATE}) in gates:
        patch.set("spec", "schedulingGates", value=[gate for gate in gates if gate != ours])
    return Answer(patch.operations)
