"""A fit failure in today's numbers: how much is needed, and how much there is."""

from extender.planner.cache.cohort_tree import Account
from extender.planner.cache.nodes import NodeInfo
from extender.planner.fit import failures
from extender.planner.fit.failures import Failure, NoNode, NoQuota, NoRoom, Wanted
from extender.planner.fit.view import ClusterView
from extender.planner.model.records import Domain
from profiles import keys, resources
from profiles.refusal import quote


def in_numbers(failure: Failure, view: ClusterView) -> str:
    if isinstance(failure, NoQuota):
        return _of_quota(failure, view)
    if isinstance(failure, NoRoom) and len(failure.wanted) == 1:
        return _of_room(failure, view) or str(failure)
    return str(failure)


def gravity(short: list[Failure]) -> tuple[int, int]:
    """Returns a sort key for all that is short on one flavor. The nearest to fitting is first."""
    return max((failures.remoteness(f) for f in short if isinstance(f, NoNode)), default=0), len(
        short
    )


def limit_in_the_way(failure: NoQuota, view: ClusterView) -> Account | None:
    """Returns the account of the nearest queue or cohort whose borrowing limit is too low."""
    account = view.state.tree.accounts.get(failure.key)
    while account and account.parent:
        if view.used(account) + failure.need > account.ceiling:
            return account
        account = account.parent
    return None


def lent(failure: NoQuota, view: ClusterView) -> int:
    """Returns how much of the queue's own quota it cannot have, because others borrow it."""
    unused = failure.nominal - view.state.ledger.usage.get(failure.key, 0)
    return 0 if view.is_idle else int(max(unused - max(view.available_now(failure.key), 0), 0))


def best_domain(failure: NoRoom, view: ClusterView) -> tuple[Domain, list[NodeInfo], int] | None:
    """Returns the domain where the most pods fit, with its nodes and that number."""
    wanted, gang = failure.wanted[0], failure.gang
    domains = wanted.eligible.domains(gang.topology.domain_keys if gang and wanted.inside else ())
    if failure.domain and wanted.inside:
        domains = {failure.domain: domains.get(failure.domain, [])}
    fits = {
        domain: sum(view.free_on(node).capacity(wanted.shape) for node in nodes)
        for domain, nodes in domains.items()
    }
    main = main_resource(wanted)
    best = max(fits, key=lambda d: (fits[d], _free(domains[d], main, view)), default=None)
    return None if best is None else (best, domains[best], fits[best])


def _of_quota(failure: NoQuota, view: ClusterView) -> str:
    key, show = failure.key, resources.QuotaResource.named(failure.key.resource).display
    used = 0 if view.is_idle else view.state.ledger.usage.get(key, 0)
    has = "can have at most" if view.is_idle else f"uses {show(used)} and has"
    text = (
        f"needs {show(failure.need)} {key.resource} of quota; queue {quote(key.queue)}, with a "
        f"quota of {show(failure.nominal)}, {has} {show(int(max(failure.free, 0)))}"
    ) + " free" * (not view.is_idle)
    if amount := lent(failure, view):
        return f"{text}, as it has lent {show(amount)}"
    if account := limit_in_the_way(failure, view):
        whose, limit = f"{account.node.kind} {quote(account.node.name)}", int(account.ceiling)
        return f"{text}; {whose} has a borrowing_limit of {show(limit - account.quota)}"
    return text + ", borrowing included" * failure.in_cohort


def _of_room(failure: NoRoom, view: ClusterView) -> str | None:
    wanted = failure.wanted[0]
    if (best := best_domain(failure, view)) is None:
        return None
    domain, nodes, fitting = best
    if wanted.size == 1 and nodes:
        main = main_resource(wanted)
        nodes = [max(nodes, key=lambda node: _shares(wanted, [node], view)[main])]
        domain = ((keys.NODE_ID, nodes[0].name),)
    shares = _shares(wanted, nodes, view)
    scarce = min(shares, key=shares.__getitem__)
    name = scarce if shares[scarce] < 1 else main_resource(wanted)
    need, free = dict(wanted.shape.requests)[name] * wanted.size, _free(nodes, name, view)
    needs = f"needs {_amount(name, need)}" + "".join(
        " on one node" if key == keys.NODE_ID else f" in one {key}" for key, _ in domain
    )
    values = "/".join(value for _, value in domain)
    which = "its own" if failure.domain and wanted.size > 1 else "the best"
    place = (
        f"{which}, {values}, has"
        if domain
        else f"the nodes{failures.of_flavor(wanted.choice)} have"
    )
    text = f"{needs}; {place} {_number(name, free)} {'in all' if view.is_idle else 'free'}"
    if free < need:
        return text
    if fitting < wanted.size:
        return f"{text}, but in pieces that fit only {fitting} of its {wanted.size} pods"
    return f"{text}, but there is {failure}"


def _shares(wanted: Wanted, nodes: list[NodeInfo], view: ClusterView) -> dict[str, float]:
    requests = wanted.shape.requests
    return {name: _free(nodes, name, view) / (need * wanted.size) for name, need in requests}


def main_resource(wanted: Wanted) -> str:
    names = [name for name, _ in wanted.shape.requests]
    return next(filter(resources.is_accelerator, names), names[0])


def _free(nodes: list[NodeInfo], name: str, view: ClusterView) -> int:
    return sum(max(view.free_on(node).amounts.get(name, 0), 0) for node in nodes)


def _number(name: str, amount: int) -> str:
    if name == "memory":
        return f"{resources.QuotaResource.named('memory_gb').display(amount)} GiB"
    return str(resources.QuotaResource.named(name).display(amount))


def _amount(name: str, amount: int) -> str:
    if name in (*resources.ALIASES["gpu"], *resources.GPU_CLASSES):
        return f"{amount} GPU{'s' * (amount != 1)}"
    if name == "pods":
        return f"{amount} pod slot{'s' * (amount != 1)}"
    return resources.describe(((name, amount),))
