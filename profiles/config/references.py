"""Checks of one part of a configuration against another.

They read the raw data and pass over whatever is malformed, so that a dangling reference is
reported together with the models' own errors and not one run later.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from profiles import keys
from profiles.config import builtin
from profiles.config.fields import repeats
from profiles.config.instance_config import HAND_OFF_LABELS
from profiles.config.problems import Path, Problem
from profiles.refusal import quote, suggest
from profiles.resources import QuotaResource

MAX_RESERVATIONS = 100
MAX_DEPTH = 8
"""The most cohorts that may be above a queue."""


class _Part(NamedTuple):
    """A raw, possibly malformed value of the configuration, with its path."""

    path: Path
    value: Any

    def get(self, name: str) -> "_Part":
        fields = self.value if isinstance(self.value, dict) else {}
        key = name if name in fields else to_camel(name)
        return _Part((*self.path, key), fields.get(key))

    def items(self, name: str) -> list["_Part"]:
        path, value = self.get(name)
        entries = value if isinstance(value, list) else []
        return [_Part((*path, index), entry) for index, entry in enumerate(entries)]

    @property
    def text(self) -> str:
        """The value as the models would read a name, or empty if they would not."""
        if isinstance(self.value, bool | int):
            return str(self.value).lower()
        return self.value if isinstance(self.value, str) else ""


def check(raw: dict[str, Any]) -> Iterator[Problem]:
    root = _Part((), raw)
    flavors, queues = root.items("resource_flavors"), root.items("resource_queues")
    flavor_names, queue_names = _names(flavors), _names(queues)
    profile_names = [
        name if name.value is not None else name._replace(value=keys.DEFAULT_SCHEDULER)
        for name in (profile.get("scheduler_name") for profile in root.items("profiles"))
    ]
    yield from _repeats(flavor_names, "flavor")
    yield from _repeats(queue_names, "queue")
    yield from _repeats(profile_names, "profile")

    yield from _repeats(_names(root.items("priority_classes")), "priority class")
    yield from _check_cohorts(root.items("cohorts"), {name.text for name in flavor_names})
    hand_offs = {flavor.get("name").text for flavor in flavors if _hands_off(flavor)}
    known_flavors, known_queues = ({n.text for n in each} for each in (flavor_names, queue_names))
    for queue in queues:
        yield from _check_queue(queue, known_flavors, hand_offs)

    yield from _check_reservations(root, known_flavors, known_queues)
    known_profiles = {name.text for name in profile_names} | builtin.profiles().keys()
    yield from _refers(root.get("default_profile"), known_profiles, "profile")
    for rule in root.items("scheduling_rules"):
        yield from _refers(rule.get("resource_queue"), known_queues, "queue")
        yield from _refers(rule.get("profile"), known_profiles, "profile")


def _check_reservations(root: _Part, flavors: set[str], queues: set[str]) -> Iterator[Problem]:
    reservations = root.items("reservations")
    for each in reservations[MAX_RESERVATIONS : MAX_RESERVATIONS + 1]:
        yield Problem(
            each.path, f"is past the limit of {MAX_RESERVATIONS}. Remove those that are over."
        )
    yield from _repeats(_names(reservations), "reservation")
    for reservation in reservations:
        yield from _refers(reservation.get("flavor"), flavors, "flavor")
        for queue in reservation.items("queues"):
            yield from _refers(queue, queues, "queue")
        given = (reservation.get(key).value for key in ("selector", "flavor", "nodes"))
        if isinstance(reservation.value, dict) and all(value is None for value in given):
            why = "give a selector, a flavor or a number of nodes. `selector: []` takes every node."
            yield Problem(reservation.path, why)


def _check_cohorts(cohorts: list[_Part], flavors: set[str]) -> Iterator[Problem]:
    yield from _repeats(_names(cohorts), "cohort")
    parents = {cohort.get("name").text: cohort.get("parent").text for cohort in cohorts}
    for cohort in cohorts:
        parent, chain = cohort.get("parent"), [cohort.get("name").text]
        while (above := parents.get(chain[-1])) and above not in chain and len(chain) <= MAX_DEPTH:
            chain.append(above)
        if above == chain[0]:
            cycle = " > ".join(map(quote, (*chain, above)))
            yield Problem(parent.path, f"the cohorts form a cycle: {cycle}. Remove one parent.")
        elif len(chain) > MAX_DEPTH:
            why = f"the tree is deeper than the limit of {MAX_DEPTH} cohorts. Remove a level."
            yield Problem(parent.path, why)
        yield from _check_groups(cohort, flavors, "" if parent.text else "a parent on the cohort")


def _check_groups(holder: _Part, flavors: set[str], lacks: str) -> Iterator[Problem]:
    """Checks the resource groups of a queue or a cohort. `lacks` is what limits would need."""
    groups = holder.items("resource_groups")
    yield from _repeats([r for g in groups for r in g.items("covered_resources")], "resource")
    for group in groups:
        covered = {resource.text.strip() for resource in group.items("covered_resources")}
        yield from _repeats(_names(group.items("flavors")), "flavor")
        for flavor in group.items("flavors"):
            yield from _refers(flavor.get("name"), flavors, "flavor")
            yield from _repeats(_names(flavor.items("resources")), "resource")
            for quota in flavor.items("resources"):
                yield from _check_quota(quota, covered, lacks)


def _check_queue(queue: _Part, flavors: set[str], hand_offs: set[str]) -> Iterator[Problem]:
    groups, cohort = queue.items("resource_groups"), queue.get("cohort_name")
    if cohort.text and not groups:
        yield Problem(cohort.path, "a queue in a cohort needs resource_groups to share")
    yield from _check_groups(queue, flavors, "" if cohort.text else "a cohort_name on the queue")
    used = [flavor for group in groups for flavor in group.items("flavors")]
    for quota in (quota for flavor in used for quota in flavor.items("resources")):
        yield from _check_lending(quota)
    names = _names(used)
    if handing := next((name.text for name in names if name.text in hand_offs), None):
        yield from (
            Problem(
                name.path,
                f"flavor {quote(handing)} hands this queue's pods to Kueue or KAI, so its other "
                f"flavors must too. Move {quote(name.text)} to another queue.",
            )
            for name in names
            if name.text in flavors - hand_offs
        )


def _check_quota(quota: _Part, covered: set[str], lacks: str) -> Iterator[Problem]:
    name = quota.get("name")
    if covered and name.text and name.text.strip() not in covered:
        hint = f"{suggest(name.text, covered)} Or add it there."
        yield Problem(name.path, f"{quote(name.text)} is not in covered_resources. {hint}")
    for limit in (quota.get("lending_limit"), quota.get("borrowing_limit")):
        if limit.value is not None and lacks:
            yield Problem(limit.path, f"needs {lacks}")


def _check_lending(quota: _Part) -> Iterator[Problem]:
    """Checks a queue's lending limit. A cohort's may be higher, as it lends its members' too."""
    lending, nominal = quota.get("lending_limit"), quota.get("nominal_quota")
    resource = QuotaResource.named(quota.get("name").text.strip())
    with suppress(ValueError):
        if resource.limit(lending.value) > resource.limit(nominal.value):
            yield Problem(lending.path, f"is above nominal_quota, {nominal.value}. Lower it.")


def _hands_off(flavor: _Part) -> bool:
    labels = flavor.get("advanced_instance_config").get("metadata").get("labels").value
    return isinstance(labels, dict) and any(key in labels for key in HAND_OFF_LABELS)


def _names(parts: list[_Part]) -> list[_Part]:
    return [part.get("name") for part in parts]


def _repeats(names: list[_Part], what: str) -> Iterator[Problem]:
    return repeats(((name.path, name.text.strip()) for name in names if name.text), what)


def _refers(name: _Part, known: set[str], what: str) -> Iterator[Problem]:
    if name.text.strip() and name.text not in known:
        hint = suggest(name.text, known - {""})
        yield Problem(name.path, f"there is no {what} {quote(name.text)}. {hint}")
