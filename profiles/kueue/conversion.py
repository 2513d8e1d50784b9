"""The whole conversion: from Kueue's objects to a valid configuration and its warnings."""

from collections.abc import Mapping

from profiles.config.problems import ConfigError, Problem
from profiles.config.scheduler_config import Loaded, SchedulerConfig
from profiles.keys import Json
from profiles.kueue import controller, flavors, priorities, queues, quotas, rules
from profiles.kueue.inventory import PLURALS, Inventory, Origin
from profiles.refusal import quote

_NEEDS_NODES = (
    "Berth admits work only when nodes have room for it. If an autoscaler adds a flavor's nodes, "
    "give that flavor autoscaling."
)


def convert(kueue: Inventory) -> Loaded:
    """Raises `ConfigError` for objects that are malformed, or if there are none."""
    if kueue.problems:
        raise ConfigError(kueue.problems)
    if kueue.is_empty:
        message = f"found none of Kueue's objects. Berth imports these: {', '.join(PLURALS)}."
        raise ConfigError([Problem((), message)])
    ranks = priorities.convert(kueue)
    data: Json = {
        "resource_flavors": flavors.convert(kueue),
        "cohorts": queues.cohorts(kueue),
        "resource_queues": queues.queues(kueue),
        "priority_classes": ranks.classes,
        "fair_sharing": controller.fair_sharing(kueue),
        "scheduling_rules": rules.convert(kueue),
    }
    controller.warn_of_the_rest(kueue)
    quotas.warn_of_uncovered(kueue)
    if kueue.cluster_queues:
        kueue.warnings.append(Problem((), _NEEDS_NODES))
        if last := rules.for_unlabelled(kueue):
            data["resource_queues"].append({"name": last["resource_queue"]})
            data["scheduling_rules"].append(last)
        elif not data["scheduling_rules"]:
            message = "no LocalQueue admits work, and with no rules Berth would admit everything."
            raise ConfigError([*kueue.warnings, Problem((), f"{message} Give a LocalQueue too.")])
    for rule in data["scheduling_rules"] if ranks.default else ():
        # With a policy, a pod's own PriorityClass above 1000 would otherwise be refused.
        rule["priority_policy"] = {"default": ranks.default, "on_violation": "force_update"}
    if kueue.other_kinds:
        kueue.warn(None, (), f"passed over: {', '.join(map(quote, sorted(kueue.other_kinds)))}")
    try:
        config = SchedulerConfig.from_dict({key: value for key, value in data.items() if value})
    except ConfigError as error:
        raise ConfigError(_traced(kueue, data, problem) for problem in error.problems) from None
    warnings = sorted(kueue.warnings, key=lambda p: (not p.source, p.source, p.line or 0))
    return Loaded(config, list(map(str, warnings)))


def _traced(kueue: Inventory, data: Json, problem: Problem) -> Problem:
    """Returns a problem of the new configuration as one of the object that it was made from."""
    origins: dict[str, Mapping[str, Origin]] = {
        "resource_flavors": kueue.flavors,
        "cohorts": kueue.cohorts,
        "resource_queues": kueue.cluster_queues,
    }
    match problem.path:
        case (str(section), int(index), *rest) if section in origins:
            if origin := origins[section].get(data[section][index]["name"]):
                return origin.problem(
                    (), f"once converted, {Problem(tuple(rest), problem.message)}"
                )
    return problem
