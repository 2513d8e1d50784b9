"""Parsers for the values of the annotations that users set."""

import re
from functools import lru_cache

from profiles import keys, limits, times
from profiles.config import yaml_tree
from profiles.config.problems import ConfigError, Problem
from profiles.refusal import Refusal, quote
from profiles.topology import Strategy, Topology
from profiles.workloads.submission import Submission

MAX_GANG_SIZE = 10_000
_MAX_TOPOLOGY_LENGTH = 4096


def size(key: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or not 0 < int(text) <= MAX_GANG_SIZE:
        raise Refusal(f"{key} is {quote(text)}. Use a whole number from 1 to {MAX_GANG_SIZE}.")
    return int(text)


def max_runtime(pod: Submission) -> float | None:
    """Returns the pod's run-time limit in seconds, or None if it has none."""
    if (text := pod.annotation(keys.MAX_RUNTIME)) is None:
        return _max_exec_time(pod)
    if (seconds := times.duration(text) or 0) < 1:
        raise Refusal(
            f"{keys.MAX_RUNTIME} is {quote(text)}. Use a second or more, with a unit: "
            "45s, 90m, 1h30m or 7d."
        )
    if seconds > limits.SECONDS:
        raise Refusal(f"{keys.MAX_RUNTIME} is {quote(text)}, and Berth's limit is ten years.")
    return seconds


def _max_exec_time(pod: Submission) -> float | None:
    if (text := pod.label(keys.KUEUE_MAX_EXEC_TIME)) is None:
        return None
    if not re.fullmatch("[0-9]{1,10}", text) or not 0 < int(text) <= limits.SECONDS:
        raise Refusal(
            f"the label {keys.KUEUE_MAX_EXEC_TIME} is {quote(text)}. Use a whole number of "
            "seconds, from 1 up to ten years."
        )
    return int(text)


def check_paused(text: str | None) -> None:
    if text not in (None, "true", "false"):
        raise Refusal(f'the label {keys.PAUSED} is {quote(text)}. Use "true" or "false".')


def all_in_topology(pod: Submission) -> bool:
    members = pod.annotation(keys.TOPOLOGY_MEMBERS)
    if members not in (None, "all", "accelerators"):
        raise Refusal(f"{keys.TOPOLOGY_MEMBERS} is {quote(members)}. Use all or accelerators.")
    return members == "all"


def topology(pod: Submission, default: Topology) -> Topology | None:
    """Returns the topology that the pod or its nearest owner gives, or None if none does."""
    for level in pod.levels():
        strategy = level.annotations.get(keys.STRATEGY)
        entries = level.annotations.get(keys.TOPOLOGY_STRATEGY)
        if strategy is not None and entries is not None:
            raise Refusal(
                f"{keys.STRATEGY} and {keys.TOPOLOGY_STRATEGY} are both set. Keep the second, "
                f"and put the strategy over nodes in it under {keys.NODE_ID}."
            )
        if entries is not None:
            return _topology_in(keys.TOPOLOGY_STRATEGY, entries)
        if strategy is not None:
            try:
                return default._replace(over_nodes=Strategy.read(strategy.strip()))
            except ValueError as error:
                raise Refusal(f"{keys.STRATEGY}: {error}") from None
    return None


def group_topology(pod: Submission) -> Topology | None:
    entries = pod.annotation(keys.GROUP_TOPOLOGY_STRATEGY)
    return None if entries is None else _topology_in(keys.GROUP_TOPOLOGY_STRATEGY, entries)


@lru_cache(maxsize=256)
def _topology_in(key: str, text: str) -> Topology:
    try:
        if len(text) > _MAX_TOPOLOGY_LENGTH:
            raise ValueError(f"longer than the limit of {_MAX_TOPOLOGY_LENGTH} characters")
        problems: list[Problem] = []
        documents = yaml_tree.read("", text, problems)
        if problems:
            raise ConfigError(problems)
        return Topology.read(documents[0].data if len(documents) == 1 else None)
    except ValueError as error:
        raise Refusal(f"{key}: {error}") from None
