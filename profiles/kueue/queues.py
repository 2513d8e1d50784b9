"""The conversion of ClusterQueues and Cohorts."""

from pydantic.alias_generators import to_snake

from profiles.keys import Json
from profiles.kueue import api, quotas
from profiles.kueue.inventory import Found, Inventory

_STATES = {"Hold": "paused", "HoldAndDrain": "draining"}
_NO_CHECKS = (
    "Berth has no admission checks, so work starts without them. In place of a "
    "ProvisioningRequest, give the flavor autoscaling."
)


def queues(kueue: Inventory) -> list[Json]:
    return [_queue(kueue, found) for found in kueue.cluster_queues.values()]


def cohorts(kueue: Inventory) -> list[Json]:
    """Returns the Cohorts. If there is any, those that are only named are listed too."""
    listed = [_cohort(kueue, found) for found in kueue.cohorts.values()]
    named = [found.object.spec.parent_name for found in kueue.cohorts.values()]
    named += [found.object.spec.cohort_name for found in kueue.cluster_queues.values() if listed]
    return listed + [{"name": n} for n in dict.fromkeys(named) if n and n not in kueue.cohorts]


def _cohort(kueue: Inventory, found: Found[api.Cohort]) -> Json:
    spec = found.object.spec
    if missing := quotas.missing_flavors(kueue, spec):
        message = f"no ResourceFlavor {missing} was given. Give it too, or write its selector."
        kueue.warn(found, ("spec", "resourceGroups"), message)
    cohort = {
        "name": found.object.metadata.name,
        "parent": spec.parent_name or None,
        "weight": _weight(spec),
        "resource_groups": quotas.convert(kueue, found, spec, shares=bool(spec.parent_name))
        or None,
    }
    return _given(cohort)


def _queue(kueue: Inventory, found: Found[api.ClusterQueue]) -> Json:
    spec = found.object.spec
    _warn_of_the_rest(kueue, found)
    groups = quotas.convert(kueue, found, spec, shares=bool(spec.cohort_name))
    tries_next = spec.flavor_fungibility.when_can_borrow == "TryNextFlavor"
    is_inactive = _is_inactive(kueue, found, groups)
    queue = {
        "name": found.object.metadata.name,
        "cohort_name": spec.cohort_name if groups and spec.cohort_name else None,
        "weight": _weight(spec),
        "state": _STATES.get(spec.stop_policy, "paused" if is_inactive else None),
        "queueing_strategy": "strict_fifo" if spec.queueing_strategy == "StrictFIFO" else None,
        "flavor_fungibility": {"when_can_borrow": "try_next_flavor"} if tries_next else None,
        "preemption": _preemption(kueue, found) or None,
        "resource_groups": groups or None,
    }
    return _given(queue)


def _is_inactive(kueue: Inventory, found: Found[api.ClusterQueue], groups: list[Json]) -> bool:
    """Whether the queue must be paused, as it would otherwise admit what Kueue does not."""
    spec = found.object.spec
    ignores_undeclared = kueue.settings.resources.quota_check_strategy == "IgnoreUndeclared"
    if missing := quotas.missing_flavors(kueue, spec):
        message = (
            f"no ResourceFlavor {missing} was given. Kueue admits nothing then, so the queue is "
            "paused. Give the flavor too."
        )
    elif not groups and (spec.resource_groups or not ignores_undeclared):
        message = "no quota is carried over, which in Berth is no limit, so the queue is paused"
    else:
        return False
    kueue.warn(found, ("spec", "resourceGroups"), message)
    return True


def _preemption(kueue: Inventory, found: Found[api.ClusterQueue]) -> Json:
    spec = found.object.spec
    within, reclaim = spec.preemption.within_cluster_queue, spec.preemption.reclaim_within_cohort
    borrow = spec.preemption.borrow_within_cohort.policy
    if within == "LowerOrNewerEqualPriority":
        message = f"{within} becomes lower_priority: work of equal priority is not preempted"
        kueue.warn(found, ("spec", "preemption", "withinClusterQueue"), message)
        within = "LowerPriority"
    if (
        borrow != "Never"
        and spec.preemption.borrow_within_cohort.max_priority_threshold is not None
    ):
        kueue.warn(
            found,
            ("spec", "preemption", "borrowWithinCohort", "maxPriorityThreshold"),
            "Berth has no such threshold, so the queue does not preempt in order to borrow. "
            "borrow_within_cohort: lower_priority would let it, whatever the victims' priority.",
        )
        borrow = "Never"
    policies = {
        "within_resource_queue": within,
        "reclaim_within_cohort": reclaim,
        "borrow_within_cohort": borrow,
    }
    return {key: to_snake(policy) for key, policy in policies.items() if policy != "Never"}


def _warn_of_the_rest(kueue: Inventory, found: Found[api.ClusterQueue]) -> None:
    spec = found.object.spec
    if spec.flavor_fungibility.when_can_preempt != "TryNextFlavor":
        message = "not carried over: Berth tries every flavor before it preempts"
        kueue.warn(found, ("spec", "flavorFungibility", "whenCanPreempt"), message)
    if spec.flavor_fungibility.preference == "PreemptionOverBorrowing":
        message = "not carried over: Berth borrows before it preempts"
        kueue.warn(found, ("spec", "flavorFungibility", "preference"), message)
    if spec.admission_checks:
        kueue.warn(found, ("spec", "admissionChecks"), _NO_CHECKS)
    if any(spec.admission_checks_strategy.values()):
        kueue.warn(found, ("spec", "admissionChecksStrategy"), _NO_CHECKS)
    if spec.concurrent_admission_policy is not None:
        message = "not carried over: work stays on the flavor that it starts on"
        kueue.warn(found, ("spec", "concurrentAdmissionPolicy"), message)
    if spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing":
        message = (
            "Berth orders a queue's users by their use, not its LocalQueues, given fair_sharing"
        )
        kueue.warn(found, ("spec", "admissionScope"), message)


def _weight(spec: api.QuotaHolder) -> int | float | str | None:
    weight = quotas.number(spec.fair_sharing.weight)
    return None if weight == 1 else weight


def _given(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if value is not None}
