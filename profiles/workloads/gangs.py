"""Which gang a pod belongs to, and what that gang asks for."""

import re
from functools import lru_cache
from typing import NamedTuple

from profiles import keys
from profiles.config import yaml_tree
from profiles.config.problems import ConfigError, Problem
from profiles.refusal import Refusal, quote
from profiles.topology import Strategy, Topology
from profiles.workloads.submission import Submission

MAX_GANG_SIZE = 10_000
_MAX_TOPOLOGY_LENGTH = 4096


class Gang(NamedTuple):
    name: str
    size: int
    """Members that must start together."""
    topology: Topology
    binds_all: bool = False
    """The topology binds members with no accelerator even when others have one."""
    owner: str = ""
    """The UID of the owner that the gang is named after, as two owners may share a name."""


def gang_of(pod: Submission, default: Topology) -> Gang | None:
    """`default` is the topology of the pod's profile."""
    name, size = pod.label(keys.GANG), pod.annotation(keys.GANG_SIZE)
    topology, binds_all = _topology(pod, default), _binds_all(pod)
    if name is None and size is None:
        return None
    if size is None:
        raise Refusal(
            f"gang {quote(name)} has no size. Add the annotation {keys.GANG_SIZE} with the "
            "number of members that must start together."
        )
    owner = ""
    if not name:
        if not pod.owners:
            raise Refusal(f"{keys.GANG_SIZE} needs a gang. Name one with the label {keys.GANG}.")
        sized = (each for each in pod.owners if keys.GANG_SIZE in each.annotations)
        _, _, name, owner = next(sized, pod.owners[0]).ref
    return Gang(name, _size(size), topology, binds_all, owner)


def _size(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or not 0 < int(text) <= MAX_GANG_SIZE:
        raise Refusal(
            f"{keys.GANG_SIZE} is {quote(text)}. Use a whole number from 1 to {MAX_GANG_SIZE}."
        )
    return int(text)


def _binds_all(pod: Submission) -> bool:
    members = pod.annotation(keys.TOPOLOGY_MEMBERS)
    if members not in (None, "all", "accelerators"):
        raise Refusal(f"{keys.TOPOLOGY_MEMBERS} is {quote(members)}. Use all or accelerators.")
    return members == "all"


def _topology(pod: Submission, default: Topology) -> Topology:
    for level in pod.levels():
        strategy = level.annotations.get(keys.STRATEGY)
        entries = level.annotations.get(keys.TOPOLOGY_STRATEGY)
        if strategy is not None and entries is not None:
            raise Refusal(
                f"{keys.STRATEGY} and {keys.TOPOLOGY_STRATEGY} are both set. Keep the second, "
                f"and put the strategy over nodes in it under {keys.NODE_ID}."
            )
        try:
            if strategy is not None:
                return default._replace(over_nodes=Strategy.read(strategy.strip()))
            if entries is not None:
                return _read_topology(entries)
        except ValueError as error:
            key = keys.STRATEGY if entries is None else keys.TOPOLOGY_STRATEGY
            raise Refusal(f"{key}: {error}") from None
    return default


@lru_cache(maxsize=256)
def _read_topology(text: str) -> Topology:
    if len(text) > _MAX_TOPOLOGY_LENGTH:
        raise ValueError(f"longer than the limit of {_MAX_TOPOLOGY_LENGTH} characters")
    problems: list[Problem] = []
    documents = yaml_tree.read("", text, problems)
    if problems:
        raise ConfigError(problems)
    return Topology.read(documents[0].data if len(documents) == 1 else None)
