"""The conversion of the `Configuration` of Kueue's controller."""

from collections.abc import Iterator

from profiles import times
from profiles.config.problems import Path
from profiles.keys import MANAGED, Json
from profiles.kueue import api
from profiles.kueue.inventory import Inventory
from profiles.refusal import quote

_USUAL_STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


def fair_sharing(kueue: Inventory) -> Json | None:
    """Returns Berth's `fair_sharing`, or None if Kueue has neither of its two kinds on."""
    settings = kueue.settings
    preempts, by_past_use = _shares_fairly(settings), settings.admission_fair_sharing
    if not preempts and by_past_use is None:
        return None
    half_life = by_past_use.usage_half_life_time if by_past_use else "0"
    if half_life != "0" and times.duration(half_life) is None:
        kueue.warn(
            kueue.configuration,
            ("admissionFairSharing", "usageHalfLifeTime"),
            f"{quote(half_life)} is not in hours, minutes or seconds, so only present use counts",
        )
        half_life = "0"
    return {"half_life": "0s" if half_life == "0" else half_life, "preemption": preempts}


def warn_of_the_rest(kueue: Inventory) -> None:
    if kueue.configuration:
        for path, message in _not_carried_over(kueue.settings):
            kueue.warn(kueue.configuration, path, message)
    elif kueue.cluster_queues:
        kueue.warn(
            None,
            (),
            "the Configuration of Kueue's controller was not found, so fair sharing is off and "
            "fairSharing weights have no effect. Give it, or its ConfigMap, with the other files.",
        )


def _shares_fairly(settings: api.Configuration) -> bool:
    if settings.fair_sharing is None:
        return False
    if settings.fair_sharing.enable is None:
        return not settings.api_version.endswith("/v1beta1")
    return settings.fair_sharing.enable


def _not_carried_over(settings: api.Configuration) -> Iterator[tuple[Path, str]]:
    strategies = settings.fair_sharing.preemption_strategies if settings.fair_sharing else []
    if _shares_fairly(settings) and strategies not in ([], _USUAL_STRATEGIES):
        yield ("fairSharing", "preemptionStrategies"), "not carried over: Berth has no such choice"
    if settings.admission_fair_sharing:
        yield (
            ("admissionFairSharing",),
            "becomes fair_sharing.half_life. In Berth, past use orders the users of every queue, "
            "and also counts when queues borrow.",
        )
        if settings.admission_fair_sharing.resource_weights:
            yield ("admissionFairSharing", "resourceWeights"), "not carried over"
    if settings.wait_for_pods_ready and settings.wait_for_pods_ready.get("enable") is not False:
        yield (
            ("waitForPodsReady",),
            "not carried over. The nearest is a profile's GangTopology.readyTimeoutSeconds.",
        )
    if settings.managed_jobs_namespace_selector:
        yield ("managedJobsNamespaceSelector",), f"not carried over. Label those with {MANAGED}."
    if settings.integrations:
        yield ("integrations",), "not carried over: Berth queues the pods of every kind of owner"
    if settings.multi_kueue:
        yield ("multiKueue",), "not carried over: Berth runs work in its own cluster only"
    if settings.feature_gates:
        yield (
            ("featureGates",),
            f"not carried over: {', '.join(map(quote, settings.feature_gates))}",
        )
    if settings.resources.transformations:
        yield (
            ("resources", "transformations"),
            "not carried over, so a quota on one of their outputs limits nothing",
        )
    if settings.resources.device_class_mappings:
        yield (
            ("resources", "deviceClassMappings"),
            "not carried over, so device claims are not charged to the resources that they name",
        )
