"""The conversion of the resource groups of a ClusterQueue or a Cohort."""

from pydantic import TypeAdapter, ValidationError

from profiles import quantity, resources
from profiles.config.problems import Path
from profiles.config.values import Resource
from profiles.keys import Json
from profiles.kueue import api
from profiles.kueue.inventory import Inventory, Origin
from profiles.refusal import quote

_RESOURCE = TypeAdapter(Resource)


def convert(kueue: Inventory, origin: Origin, spec: api.QuotaHolder, *, shares: bool) -> list[Json]:
    """Returns the groups. `shares` says that there is a cohort above to lend to and borrow from."""
    groups = []
    for index, group in enumerate(spec.resource_groups):
        path = ("spec", "resourceGroups", index)
        covered = [name for name in group.covered_resources if _counts(kueue, origin, path, name)]
        flavors = []
        for position, flavor in enumerate(group.flavors):
            # An entry that is left out is unlimited in Berth, and nothing in Kueue.
            listed = {quota.name for quota in flavor.resources}
            quotas = [api.ResourceQuota(name=name) for name in covered if name not in listed]
            quotas[:0] = [
                quota
                for quota in flavor.resources
                if quota.name in covered or quota.name not in group.covered_resources
            ]
            if not shares and any(map(_limits, quotas)):
                message = "borrowingLimit and lendingLimit need a cohort above; left out"
                kueue.warn(origin, (*path, "flavors", position), message)
            converted = [_quota(quota, spec, shares) for quota in quotas]
            flavors.append({"name": flavor.name, "resources": converted})
        if covered:
            groups.append({"covered_resources": covered, "flavors": flavors})
    return groups


def missing_flavors(kueue: Inventory, spec: api.QuotaHolder) -> str:
    """Returns the flavors that are named and not given, quoted for a message."""
    named = (flavor.name for group in spec.resource_groups for flavor in group.flavors)
    return ", ".join(quote(name) for name in dict.fromkeys(named) if name not in kueue.flavors)


def warn_of_uncovered(kueue: Inventory) -> None:
    """Warns that Kueue blocks a request for a resource that is not covered, and Berth does not."""
    settings = kueue.settings.resources
    if settings.quota_check_strategy == "IgnoreUndeclared" or not kueue.cluster_queues:
        return
    message = (
        "Kueue admits no work that requests a resource outside its queue's coveredResources. "
        "Berth admits it, and leaves that resource unlimited."
    )
    kueue.warn(None, (), message)
    covered = {
        name: {
            each for group in found.object.spec.resource_groups for each in group.covered_resources
        }
        for name, found in kueue.cluster_queues.items()
    }
    anywhere = set().union(*covered.values()) - {"pods"}
    excluded = tuple(settings.exclude_resource_prefixes)
    for name, own in covered.items():
        if own and (open_ := sorted(r for r in anywhere - own if not r.startswith(excluded))):
            kueue.warn(
                kueue.cluster_queues[name],
                ("spec", "resourceGroups"),
                f"other queues cover {', '.join(map(quote, open_))}, which this one may now use "
                "without limit. To forbid that, cover each with nominal_quota: 0.",
            )


def number(amount: int | float | str) -> int | float | str:
    """Returns a quantity that kubectl printed as "8" as the number that a person would write."""
    return int(amount) if isinstance(amount, str) and amount.isdecimal() else amount


def _counts(kueue: Inventory, origin: Origin, group: Path, name: str) -> bool:
    path = (*group, "coveredResources")
    if name.startswith(tuple(kueue.settings.resources.exclude_resource_prefixes)):
        message = f"Kueue does not charge {quote(name)}, by excludeResourcePrefixes; left out"
        kueue.warn(origin, path, message)
        return False
    try:
        _RESOURCE.validate_python(name)
    except ValidationError:
        kueue.warn(origin, path, f"no pod can request {quote(name)}, so its quota is left out")
        return False
    if name in resources.ALIASES:
        kueue.warn(origin, path, f"in Berth, {name} means {' and '.join(resources.ALIASES[name])}")
    return True


def _limits(quota: api.ResourceQuota) -> Json:
    limits = {"borrowing_limit": quota.borrowing_limit, "lending_limit": quota.lending_limit}
    return {key: number(value) for key, value in limits.items() if value is not None}


def _quota(quota: api.ResourceQuota, spec: api.QuotaHolder, shares: bool) -> Json:
    limits = _limits(quota) if shares else {}
    # A queue cannot lend more than it has, so a higher limit is none. A cohort lends its members'.
    lending, nominal = (
        quantity.parse(str(each or 0)) for each in (quota.lending_limit, quota.nominal_quota)
    )
    if isinstance(spec, api.ClusterQueueSpec) and lending > nominal:
        limits.pop("lending_limit", None)
    return {"name": quota.name, "nominal_quota": number(quota.nominal_quota), **limits}
