"""Naive accounting for the planner's tests. It shares no arithmetic with the planner."""

import itertools
from collections import Counter
from datetime import datetime
from functools import cache

from berth.sandbox.nodes import GPU, RACK

RESOURCES = {"cpu": ("cpu", 1000), "gpu": (GPU, 1)}
INFINITY = float("inf")


class Quotas:
    """An account is a queue, a flavor and a resource. A cohort's has a 1-tuple in first place."""

    def __init__(self, config):
        self.queues = {queue["name"]: queue for queue in config.get("resource_queues", ())}
        self.flavors = {flavor["name"]: flavor for flavor in config.get("resource_flavors", ())}
        self.fair = config.get("fair_sharing")
        cohorts = {(cohort["name"],): cohort for cohort in config.get("cohorts", ())}
        self._nodes = self.queues | cohorts
        self.path, self.nominal, self._members = map(
            cache, (self.path, self.nominal, self._members)
        )
        self._entries = {
            (name, flavor["name"], quota["name"]): quota
            for name, node in self._nodes.items()
            for group in node.get("resource_groups", ())
            for flavor in group["flavors"]
            for quota in flavor["resources"]
            if quota["nominal_quota"] is not None
        }

    def policy(self, queue, name):
        return (self.queues[queue].get("preemption") or {}).get(name, "never")

    def path(self, name):
        node = self._nodes.get(name, {"cohort_name": "all"} if isinstance(name, str) else {})
        parent = node.get("cohort_name") or node.get("parent")
        return [name, *(self.path((parent,)) if parent else ())]

    def nominal(self, account):
        if isinstance(account[0], tuple):
            lent = (self._lent(each) for each in self._members(account))
            return self._amount(account, "nominal_quota", 0) + sum(lent)
        return self._amount(account, "nominal_quota", INFINITY if account[0] in self.queues else 0)

    def use(self, usage, account):
        if isinstance(account[0], str):
            return usage[account]
        return sum(self._drawn(usage, each) for each in self._members(account))

    def allows(self, usage, account):
        """Whether the account may be at this use, given that of the others."""
        for name in self.path(account[0]) if account in self._entries else ():
            each, is_root = (name, *account[1:]), len(self.path(name)) == 1
            limit = 0 if is_root else self._amount(each, "borrowing_limit", INFINITY)
            if self.use(usage, each) > self.nominal(each) + limit:
                return False
            if not self._drawn(usage, each):
                break
        return True

    def borrows(self, usage, name, account):
        """Whether this queue or cohort borrows the account's flavor and resource."""
        return self.use(usage, (name, *account[1:])) > self.nominal((name, *account[1:]))

    def owner(self, usage, accounts):
        """How many steps up from their queue the accounts first borrow nothing."""
        limited = [each for each in accounts if each in self._entries]
        path = self.path(limited[0][0]) if limited else [None]
        within = (not any(self.borrows(usage, name, a) for a in limited) for name in path)
        return next((steps for steps, holds in enumerate(within) if holds), len(path))

    def _members(self, account):
        names = (name for name in self._nodes if self.path(name)[1:2] == [account[0]])
        members = ((name, *account[1:]) for name in names)
        found = [each for each in members if isinstance(each[0], tuple) or each in self._entries]
        return [*found, (f"(orphans of {account[0][0]})", *account[1:])]

    def _lent(self, account):
        return min(self.nominal(account), self._amount(account, "lending_limit", INFINITY))

    def _drawn(self, usage, account):
        return max(0, self.use(usage, account) - (self.nominal(account) - self._lent(account)))

    def _amount(self, account, key, default):
        value = self._entries.get(account, {}).get(key)
        return default if value is None else value * RESOURCES[account[2]][1]


class Calendar:
    """The configuration's reservations, as `build.reservation` writes them.

    `chosen` gives the nodes of those that ask for a number of them, which `check_choice` judges.
    """

    def __init__(self, config, nodes, chosen):
        self._given, self._nodes, self._chosen = config.get("reservations", ()), nodes, chosen
        self._flavors = {each["name"]: each for each in config.get("resource_flavors", ())}

    def closed(self, queue, now, seconds=-INFINITY):
        """The nodes that work of this length may not start on, or by default be on."""
        found = set()
        for each in self._given:
            lead, start, end = self._times(each)
            is_late = now >= start or (now >= lead and now + seconds > start)
            if is_late and now < end and queue not in each.get("queues", ()):
                found |= self._nodes_of(each)
        return found

    def check_choice(self, now):
        live = [each for each in self._given if now < self._times(each)[2]]
        for each in (each for each in live if "nodes" in each):
            _, start, end = self._times(each)
            rivals = [
                other
                for other in live
                if other is not each and ("nodes" in other or other.get("queues"))
                if self._times(other)[1] < end and start < self._times(other)[2]
            ]
            free = self._selected(each).difference(*map(self._nodes_of, rivals))
            own = self._nodes_of(each)
            assert own <= free and len(own) <= each["nodes"], f"{each['name']} may not have {own}"
            free = {name for name in free if not (each.get("queues") and self._nodes[name].taints)}
            assert len(own) == each["nodes"] or free <= own, f"{each['name']} has {own} of {free}"

    def _nodes_of(self, given):
        return set(self._chosen[given["name"]]) if "nodes" in given else self._selected(given)

    def _selected(self, given):
        selector = given["selector"] + self._flavors.get(given.get("flavor"), {}).get(
            "selector", []
        )
        return {name for name, node in self._nodes.items() if _selects(selector, node)}

    def _times(self, given):
        start = datetime.fromisoformat(given["start"]).timestamp()
        lead, duration = int(given.get("lead", "86400s")[:-1]), int(given["duration"][:-1])
        return start - lead, start, start + duration


def _selects(selector, node):
    return all(node.labels.get(each["key"]) in each["values"] for each in selector)


def tolerates(pod, flavor):
    """By key alone, and only for a flavor that adds no toleration of its own."""
    own = {each.key for each in pod.shape.needs.tolerations}
    taints = (t for t in flavor.get("node_taints", ()) if t["effect"] == "NoSchedule")
    return "advanced_instance_config" in flavor or all(each["key"] in own for each in taints)


def charges(pod, record):
    requests = dict(pod.shape.requests)
    flavors = record.flavors if record else ()
    return Counter(
        {(record.queue, f, meter): requests[RESOURCES[meter][0]] for meter, f in flavors}
    )


def fits(pods, nodes, taken, usage, quotas, *, reach=INFINITY):
    """By brute force, for identical pods on one flavor, in one rack if they ask for that.

    `reach` is how many steps up the tree they may borrow from.
    """
    first = pods[0]
    requests, in_one_rack = dict(first.shape.requests), first.gang and first.gang.topology.labels
    for group in quotas.queues[first.queue]["resource_groups"]:
        for flavor in group["flavors"]:
            after = usage.copy()
            accounts = [
                (first.queue, flavor["name"], meter) for meter in group["covered_resources"]
            ]
            accounts = [account for account in accounts if RESOURCES[account[2]][0] in requests]
            for account in accounts:
                after[account] += requests[RESOURCES[account[2]][0]] * len(pods)
            is_allowed = all(quotas.allows(after, account) for account in accounts)
            if not is_allowed or quotas.owner(after, accounts) > reach:
                continue
            if not tolerates(first, quotas.flavors[flavor["name"]]):
                continue
            selector = quotas.flavors[flavor["name"]]["selector"]
            usable = [
                node
                for node in nodes.values()
                if not node.taints
                and all(
                    taken[node.name][r] + n <= node.allocatable.get(r, 0)
                    for r, n in requests.items()
                )
                and _selects(selector, node)
            ]
            for chosen in itertools.combinations_with_replacement(usable, len(pods)):
                counts = Counter(node.name for node in chosen)
                racks = {node.labels.get(RACK) for node in chosen}
                if (not in_one_rack or (len(racks) == 1 and None not in racks)) and all(
                    taken[name][resource] + count * amount
                    <= nodes[name].allocatable.get(resource, 0)
                    for name, count in counts.items()
                    for resource, amount in requests.items()
                ):
                    return True
    return False
