"""Warnings about what is valid in a configuration, and probably not what its author meant."""

from collections import Counter
from collections.abc import Iterator

from profiles import keys
from profiles.config import instance_config, kube_profile, plugin_args, workload_kinds
from profiles.config.problems import Problem
from profiles.config.scheduler_config import SchedulerConfig
from profiles.refusal import quote


def warnings_for(config: SchedulerConfig, *, single_scheduler: bool = False) -> list[str]:
    return [
        *_about_rules(config),
        *_about_flavors(config),
        *_about_queues(config),
        *_about_cohorts(config),
        *_about_profiles(config, single_scheduler),
        *_about_kinds(config),
    ]


def lost_sections(before: SchedulerConfig, after: SchedulerConfig) -> list[str]:
    kept = after.to_dict()
    return [
        f"{section} is in the active configuration and not in this one, so it will be gone. "
        "Applying replaces everything; give several -f to combine files."
        for section, value in before.to_dict().items()
        if value and not kept.get(section)
    ]


def _about_rules(config: SchedulerConfig) -> Iterator[str]:
    rules = config.scheduling_rules
    catch_all = next((number for number, rule in enumerate(rules, 1) if not rule.selector), None)
    if rules and catch_all is None:
        yield (
            "no rule is a catch-all, so a pod that matches none is refused. "
            "To take such pods, end with a rule that has no selector."
        )
    if catch_all and catch_all < len(rules):
        yield f"rule {catch_all} matches every pod, so the rules after it are never reached"
    if config.resource_queues and not rules:
        yield "there are queues but no scheduling_rules, so no pod is held to any quota"


def _about_flavors(config: SchedulerConfig) -> Iterator[str]:
    for flavor in config.resource_flavors:
        for path in instance_config.read(flavor.advanced_instance_config).unused:
            where = Problem(("advanced_instance_config", *path), "")
            yield f"flavor {quote(flavor.name)}: {where} has no effect on Kubernetes"
        if flavor.autoscaling and not flavor.autoscaling.node_selector:
            yield (
                f"flavor {quote(flavor.name)}: autoscaling has no node_selector, so an autoscaler "
                "may grow any pool for its pods"
            )


def _about_queues(config: SchedulerConfig) -> Iterator[str]:
    handing_off = {
        flavor.name
        for flavor in config.resource_flavors
        if instance_config.read(flavor.advanced_instance_config).hands_off
    }
    sizes = Counter(queue.cohort_name for queue in config.resource_queues)
    sizes.update(cohort.parent for cohort in config.cohorts)
    sizes.update(each.name for each in config.cohorts if each.parent or each.resource_groups)
    preempts_fairly = config.fair_sharing is not None and config.fair_sharing.preemption
    for queue in config.resource_queues:
        name = f"queue {quote(queue.name)}"
        for group in queue.resource_groups:
            for flavor in group.flavors:
                limited = {q.name for q in flavor.resources if q.nominal_quota is not None}
                unlimited = [each for each in group.covered_resources if each not in limited]
                if unlimited and flavor.name not in handing_off:
                    yield (
                        f"{name}: {', '.join(unlimited)} on flavor {quote(flavor.name)} is "
                        "unlimited, as it has no nominal_quota"
                    )
        if queue.cohort_name and sizes[queue.cohort_name] == 1:
            yield f"{name} is alone in cohort {quote(queue.cohort_name)}, so it cannot borrow"
        if queue.preemption.reclaim_within_cohort != "never" and not queue.cohort_name:
            yield f"{name}: reclaim_within_cohort has no effect without a cohort_name"
        if queue.preemption.borrow_within_cohort != "never" and preempts_fairly:
            yield f"{name}: borrow_within_cohort has no effect, as fair sharing preempts instead"


def _hands_to_kai(config: SchedulerConfig) -> bool:
    extras = (instance_config.read(f.advanced_instance_config) for f in config.resource_flavors)
    return any(keys.KAI_QUEUE in each.labels for each in extras)


def _about_cohorts(config: SchedulerConfig) -> Iterator[str]:
    queues, listed = config.resource_queues, {cohort.name for cohort in config.cohorts}
    named = {*(queue.cohort_name for queue in queues), *(c.parent for c in config.cohorts)}
    for name in sorted(listed - named):
        yield f"cohort {quote(name)} has no members, so nothing is under its budget or limits"
    for name in sorted(filter(None, named - listed)) if listed else ():
        yield f"cohort {quote(name)} is not under cohorts, so it is a root with no quota of its own"
    reclaims = any(queue.preemption.reclaim_within_cohort != "never" for queue in queues)
    if config.fair_sharing and config.fair_sharing.preemption and not reclaims:
        yield "fair_sharing.preemption has no effect, as no queue sets reclaim_within_cohort"


def _about_kinds(config: SchedulerConfig) -> Iterator[str]:
    for each in config.workload_kinds:
        name = f"workload_kinds: {each.kind} of {each.group}"
        if each.kind in workload_kinds.BUILT_IN.get(each.group, ()):
            yield f"{name} is built in, so its entry has no effect"
        elif not (each.pod_sets or each.suspend_path):
            yield f"{name} has neither pod_sets nor a suspend_path, so Berth reads only its labels"


def _about_profiles(config: SchedulerConfig, single_scheduler: bool) -> Iterator[str]:
    for profile in config.profiles:
        name = f"profile {quote(profile.scheduler_name)}"
        if profile.scheduler_name == keys.DEFAULT_SCHEDULER and not single_scheduler:
            yield (
                f"{name} becomes {quote(keys.DEFAULT_PROFILE)}: as a second scheduler, Berth "
                "leaves that name to the cluster's own"
            )
        if profile.scheduler_name == keys.KAI_SCHEDULER and _hands_to_kai(config):
            yield f"{name} takes the pods that a flavor hands to KAI, past all quotas. Rename it."
        for what in profile.passed_through():
            yield (
                f"{name}: Berth does not know {what}, and passes it on unchecked. If "
                "kube-scheduler rejects it, `berth status` says so."
            )
        known = {"*", plugin_args.GANG_TOPOLOGY, *kube_profile.PLUGINS}
        disabled = {plugin.name for _, point in profile.plugins for plugin in point.disabled}
        for plugin in sorted(disabled - known):
            yield f"{name} disables {quote(plugin)}, which is not a plugin"
        for entry in profile.plugin_config:
            if entry.args and entry.name in known - plugin_args.BY_PLUGIN.keys():
                yield f"{name}: {entry.name} takes no arguments, so these have no effect"
