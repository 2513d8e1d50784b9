"""Naive accounting for the planner's tests. It shares no arithmetic with the planner."""

import itertools
from collections import Counter

from berth.sandbox.nodes import GPU, RACK

RESOURCES = {"cpu": ("cpu", 1000), "gpu": (GPU, 1)}
INFINITY = float("inf")


class Quotas:
    def __init__(self, config):
        self.queues = {queue["name"]: queue for queue in config.get("resource_queues", ())}
        self.flavors = {flavor["name"]: flavor for flavor in config.get("resource_flavors", ())}
        self._entries = {
            (queue["name"], flavor["name"], quota["name"]): quota
            for queue in self.queues.values()
            for group in queue["resource_groups"]
            for flavor in group["flavors"]
            for quota in flavor["resources"]
            if quota["nominal_quota"] is not None
        }

    def policy(self, queue, name):
        return (self.queues[queue].get("preemption") or {}).get(name, "never")

    def nominal(self, account):
        return self._amount(account, "nominal_quota", INFINITY if account[0] in self.queues else 0)

    def allows(self, usage, account):
        """Whether the account may be at this use, given that of the others."""
        if account not in self._entries:
            return True
        if usage[account] > self.nominal(account) + self._amount(
            account, "borrowing_limit", INFINITY
        ):
            return False
        cohort = self.queues[account[0]].get("cohort_name")
        peers = [
            other
            for other in self._entries
            if other == account
            or (
                cohort
                and other[1:] == account[1:]
                and self.queues[other[0]].get("cohort_name") == cohort
            )
        ]
        lent = {peer: self._amount(peer, "lending_limit", self.nominal(peer)) for peer in peers}
        drawn = {peer: max(0, usage[peer] - (self.nominal(peer) - lent[peer])) for peer in peers}
        return drawn[account] == 0 or sum(drawn.values()) <= sum(lent.values())

    def _amount(self, account, key, default):
        value = self._entries.get(account, {}).get(key)
        return default if value is None else value * RESOURCES[account[2]][1]


def charges(pod, record):
    requests = dict(pod.shape.requests)
    flavors = record.flavors if record else ()
    return Counter(
        {(record.queue, f, meter): requests[RESOURCES[meter][0]] for meter, f in flavors}
    )


def fits(pods, nodes, taken, usage, quotas, *, may_borrow):
    """By brute force, for identical pods on one flavor, in one rack if they ask for that."""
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
            if not all(
                quotas.allows(after, a) and (may_borrow or after[a] <= quotas.nominal(a))
                for a in accounts
            ):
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
                and all(node.labels.get(s["key"]) in s["values"] for s in selector)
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
