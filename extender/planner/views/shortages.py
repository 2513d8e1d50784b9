"""An obstacle in today's numbers: how much is needed, and how much there is."""

from extender.planner.cache.nodes import Room
from extender.planner.fit import failures
from extender.planner.fit.failures import NoQuota, NoRoom, Obstacle, Wanted
from extender.planner.fit.view import Outlook
from extender.planner.model.records import Domain
from profiles import keys, resources
from profiles.refusal import quote


def in_numbers(obstacle: Obstacle, outlook: Outlook) -> str:
    if isinstance(obstacle, NoQuota):
        return _of_quota(obstacle, outlook)
    if isinstance(obstacle, NoRoom) and len(obstacle.wanted) == 1:
        return _of_room(obstacle, outlook) or str(obstacle)
    return str(obstacle)


def best_domain(obstacle: NoRoom, outlook: Outlook) -> tuple[Domain, list[Room], int] | None:
    """The one where the most of its pods fit, with its nodes and that number."""
    wanted, gang = obstacle.wanted[0], obstacle.gang
    domains = wanted.pool.domains(gang.topology.domain_keys if gang and wanted.inside else ())
    if obstacle.domain and wanted.inside:
        domains = {obstacle.domain: domains.get(obstacle.domain, [])}
    fits = {
        domain: sum(outlook.space(room).capacity(wanted.shape) for room in rooms)
        for domain, rooms in domains.items()
    }
    main = _main_resource(wanted)
    best = max(fits, key=lambda d: (fits[d], _free(domains[d], main, outlook)), default=None)
    return None if best is None else (best, domains[best], fits[best])


def _of_quota(obstacle: NoQuota, outlook: Outlook) -> str:
    policy, account, need, free = obstacle
    meter, nominal = resources.Meter.named(account.resource), policy.quotas[account].nominal
    used = 0 if outlook.is_idle else outlook.books.ledger.usage.get(account, 0)
    has = "can have at most" if outlook.is_idle else f"uses {meter.display(used)} and has"
    return (
        f"needs {meter.display(need)} {meter.name} of quota; queue {quote(account.queue)}, with a "
        f"quota of {meter.display(nominal)}, {has} {meter.display(int(max(free, 0)))}"
        + ("" if outlook.is_idle else " free")
        + (", borrowing included" if policy.queues[account.queue].cohort else "")
    )


def _of_room(obstacle: NoRoom, outlook: Outlook) -> str | None:
    wanted = obstacle.wanted[0]
    if (best := best_domain(obstacle, outlook)) is None:
        return None
    domain, rooms, fitting = best
    if wanted.size == 1 and rooms:
        main = _main_resource(wanted)
        rooms = [max(rooms, key=lambda room: _shares(wanted, [room], outlook)[main])]
        domain = ((keys.NODE_ID, rooms[0].name),)
    shares = _shares(wanted, rooms, outlook)
    scarce = min(shares, key=shares.__getitem__)
    name = scarce if shares[scarce] < 1 else _main_resource(wanted)
    need, free = dict(wanted.shape.requests)[name] * wanted.size, _free(rooms, name, outlook)
    needs = f"needs {_amount(name, need)}" + "".join(
        " on one node" if key == keys.NODE_ID else f" in one {key}" for key, _ in domain
    )
    values = "/".join(value for _, value in domain)
    which = "its own" if obstacle.domain and wanted.size > 1 else "the best"
    place = (
        f"{which}, {values}, has"
        if domain
        else f"the nodes{failures.of_flavor(wanted.choice)} have"
    )
    text = f"{needs}; {place} {_number(name, free)} {'in all' if outlook.is_idle else 'free'}"
    if free < need:
        return text
    if fitting < wanted.size:
        return f"{text}, but in pieces that fit only {fitting} of its {wanted.size} pods"
    return f"{text}, but there is {obstacle}"


def _shares(wanted: Wanted, rooms: list[Room], outlook: Outlook) -> dict[str, float]:
    requests = wanted.shape.requests
    return {name: _free(rooms, name, outlook) / (need * wanted.size) for name, need in requests}


def _main_resource(wanted: Wanted) -> str:
    names = [name for name, _ in wanted.shape.requests]
    return next(filter(resources.is_accelerator, names), names[0])


def _free(rooms: list[Room], name: str, outlook: Outlook) -> int:
    return sum(max(outlook.space(room).free.get(name, 0), 0) for room in rooms)


def _number(name: str, amount: int) -> str:
    if name == "memory":
        return f"{resources.Meter.named('memory_gb').display(amount)} GiB"
    return str(resources.Meter.named(name).display(amount))


def _amount(name: str, amount: int) -> str:
    if name in resources.ALIASES["gpu"]:
        return f"{amount} GPU{'s' * (amount != 1)}"
    if name == "pods":
        return f"{amount} pod slot{'s' * (amount != 1)}"
    return resources.describe(((name, amount),))
