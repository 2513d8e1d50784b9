"""Reads what a kubelet reports of a pod that does not start."""

from datetime import datetime

from profiles import resources
from profiles.keys import Json
from profiles.refusal import quote

_IMAGE_ERRORS = {
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
}
_CREATE_ERRORS = {"CreateContainerConfigError", "CreateContainerError", "PreCreateHookError"}
_REFUSALS = (
    *("OutOf", "UnexpectedAdmissionError", "TopologyAffinityError", "SMTAlignmentError"),
    *("NodeAffinity", "NodePorts", "SysctlForbidden", "AppArmor", "PodOSNotSupported"),
)


def start_of(pod: Json) -> tuple[bool, str | None]:
    """Returns whether a bound pod has yet to start, and the error that keeps it, if any."""
    spec, status = pod["spec"], pod.get("status") or {}
    if not spec.get("nodeName") or status.get("phase") != "Pending":
        return False, None
    inits = status.get("initContainerStatuses") or ()
    for container in (*inits, *(status.get("containerStatuses") or ())):
        waiting = (container.get("state") or {}).get("waiting") or {}
        # The image errors alternate for as long as they last, and so share one text.
        if waiting.get("reason") in _IMAGE_ERRORS:
            return True, f"its image {quote(container.get('image'), 200)} cannot be pulled"
        if waiting.get("reason") in _CREATE_ERRORS:
            return True, f"{waiting['reason']}: {quote(waiting.get('message', ''), 200)}"
    sidecars = {
        each["name"] for each in filter(resources.is_sidecar, spec.get("initContainers") or ())
    }
    is_initializing = any(
        "running" in (c.get("state") or {}) and c["name"] not in sidecars for c in inits
    )
    return not is_initializing, None


def was_refused(pod: Json) -> bool:
    """Returns whether a failed pod's kubelet rejected it on arrival."""
    reason: str = pod["status"].get("reason") or ""
    return reason.startswith(_REFUSALS)


def finished_at(raw: Json) -> float | None:
    """Returns when a finished pod's last container ended, to within half a second."""
    status = raw.get("status") or {}
    states = (each.get("state") or {} for each in status.get("containerStatuses") or ())
    moments = [(state.get("terminated") or {}).get("finishedAt") for state in states]
    changes = [each.get("lastTransitionTime") for each in status.get("conditions") or ()]
    last = max(filter(None, moments if any(moments) else changes), default=None)
    return datetime.fromisoformat(last).timestamp() + 0.5 if last else None
