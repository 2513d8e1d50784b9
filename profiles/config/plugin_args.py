"""The arguments of kube-scheduler's in-tree plugins, and of Berth's own.

These models refuse what kube-scheduler 1.34 would refuse, because it reads its file only as it
starts. An argument that they do not know is passed on, unless it looks like a typing mistake.
"""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from profiles import selectors
from profiles.config.fields import (
    Integer,
    KubeModel,
    LabelKey,
    LabelValue,
    Name,
    Text,
    fail_on,
    repeats,
    requiring,
)
from profiles.topology import Topology

GANG_TOPOLOGY = "GangTopology"
KUBE_API_VERSION = "kubescheduler.config.k8s.io/v1"
MAX_GANG_TIMEOUT = 3600

_GO_DURATION = re.compile(r"0|((\d{1,6}(\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h))+", re.ASCII)

Count = Annotated[Integer, Field(ge=0, lt=2**31)]
Percentage = Annotated[Integer, Field(ge=0, le=100)]


def is_misspelt(name: str, known: Iterable[str]) -> bool:
    """Whether an unknown name is so like a known one that it is unlikely to be a newer name."""

    def plain(text: str) -> str:
        return text.replace("_", "").lower()

    alike = (each for each in map(plain, known) if len(name) < len(each) + 3 or each == plain(name))
    return bool(difflib.get_close_matches(plain(name), list(alike), cutoff=0.8))


class Args(KubeModel):
    """The base of every plugin's arguments."""

    api_version: Literal["kubescheduler.config.k8s.io/v1"] | None = None
    kind: str | None = None

    @field_validator("kind")
    @classmethod
    def _names_this_plugin(cls, kind: str) -> str:
        if kind != cls.__name__:
            raise ValueError(f"this plugin's arguments are of kind {cls.__name__}")
        return kind

    @classmethod
    def newer(cls, args: dict[str, Any]) -> dict[str, Any]:
        """Returns the arguments that may be of a later kube-scheduler."""
        known = cls.spellings()
        if cls is GangTopologyArgs:
            return {}
        return {k: v for k, v in args.items() if k not in known and not is_misspelt(k, known)}

    @classmethod
    def checked(cls, args: dict[str, Any]) -> dict[str, Any]:
        newer = cls.newer(args)
        return cls.model_validate({k: v for k, v in args.items() if k not in newer}).dump() | newer


class GangTopologyArgs(Args):
    """The arguments of Berth's GangTopology plugin: a profile's defaults for gangs."""

    topology_strategy: dict[str, Any] = {}
    timeout_seconds: Annotated[Integer, Field(gt=0, le=MAX_GANG_TIMEOUT)] = 60
    repair_timeout_seconds: Count | None = None
    ready_timeout_seconds: Count = 1800
    pin_jobs: bool = True

    @field_validator("topology_strategy")
    @classmethod
    def _is_a_topology(cls, entries: dict[str, Any]) -> dict[str, Any]:
        Topology.read(entries)
        return entries


class DefaultPreemptionArgs(Args):
    """The arguments of the DefaultPreemption plugin."""

    min_candidate_nodes_percentage: Percentage | None = None
    min_candidate_nodes_absolute: Count | None = None

    @field_validator("min_candidate_nodes_absolute")
    @classmethod
    def _not_both_zero(cls, value: int, info: ValidationInfo) -> int:
        if value == info.data.get("min_candidate_nodes_percentage") == 0:
            raise ValueError("cannot be 0 when minCandidateNodesPercentage is 0 too")
        return value


class DynamicResourcesArgs(Args):
    """The arguments of the DynamicResources plugin."""

    filter_timeout: Annotated[str, requiring(_GO_DURATION.fullmatch, "a duration such as 10s")] = ""


class InterPodAffinityArgs(Args):
    """The arguments of the InterPodAffinity plugin."""

    hard_pod_affinity_weight: Percentage | None = None
    ignore_preferred_terms_of_existing_pods: Annotated[bool, Field(strict=True)] | None = None


class NodeRequirement(KubeModel):
    """A condition on a node's labels."""

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[LabelValue] = Field([], validate_default=True)

    @field_validator("values")
    @classmethod
    def _suit_the_operator(cls, values: list[str], info: ValidationInfo) -> list[str]:
        match operator := info.data.get("operator"):
            case "In" | "NotIn" if not values:
                raise ValueError(f"operator {operator} needs at least one value")
            case "Exists" | "DoesNotExist" if values:
                raise ValueError(f"operator {operator} takes no values")
            case "Gt" | "Lt" if len(values) != 1 or not re.fullmatch("[0-9]{1,18}", values[0]):
                raise ValueError(f"operator {operator} takes one whole number")
        return values


class FieldRequirement(KubeModel):
    """A condition on a node's fields."""

    key: Name
    operator: Literal["In", "NotIn"]
    values: list[Text] = Field(min_length=1, max_length=1)


class NodeSelectorTerm(KubeModel):
    """A set of conditions that a node must all meet."""

    match_expressions: list[NodeRequirement] = []
    match_fields: list[FieldRequirement] = []


class NodeSelector(KubeModel):
    """A list of terms, of which a node must match one."""

    node_selector_terms: list[NodeSelectorTerm] = []


class PreferredTerm(KubeModel):
    """A node selector term that adds its weight to the score of a matching node."""

    weight: Count = 0
    preference: NodeSelectorTerm | None = None


class AddedAffinity(KubeModel):
    """The node affinity that a profile adds to every pod."""

    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[PreferredTerm] = []


class NodeAffinityArgs(Args):
    """The arguments of the NodeAffinity plugin."""

    added_affinity: AddedAffinity | None = None


class ScoredResource(KubeModel):
    """A resource and its weight in a node's score."""

    name: Name
    weight: Percentage = 1
    """kube-scheduler reads 0 as 1."""


class BalancedResource(KubeModel):
    """A resource whose use is to be balanced against the others."""

    name: Name
    weight: Annotated[Integer, Field(ge=0, le=1)] = 1


class NodeResourcesBalancedAllocationArgs(Args):
    """The arguments of the NodeResourcesBalancedAllocation plugin."""

    resources: list[BalancedResource] = []

    @field_validator("resources")
    @classmethod
    def _distinct(cls, entries: list[BalancedResource]) -> list[BalancedResource]:
        fail_on(repeats((((i, "name"), e.name) for i, e in enumerate(entries)), "resource"))
        return entries


class ShapePoint(KubeModel):
    """A point on the curve from utilization to score."""

    utilization: Percentage = 0
    score: Annotated[Integer, Field(ge=0, le=10)] = 0


class RequestedToCapacityRatio(KubeModel):
    """The curve by which a node's utilization gives its score."""

    shape: list[ShapePoint] = Field(min_length=1)

    @field_validator("shape")
    @classmethod
    def _rises(cls, points: list[ShapePoint]) -> list[ShapePoint]:
        utilizations = [point.utilization for point in points]
        if utilizations != sorted(set(utilizations)):
            raise ValueError("utilization must rise from each point to the next")
        return points


class ScoringStrategy(KubeModel):
    """The way in which NodeResourcesFit scores nodes."""

    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: list[ScoredResource] = []
    requested_to_capacity_ratio: RequestedToCapacityRatio | None = Field(
        None, validate_default=True
    )

    @field_validator("requested_to_capacity_ratio")
    @classmethod
    def _given_for_its_type(cls, ratio: Any, info: ValidationInfo) -> Any:
        if ratio is None and info.data.get("type") == "RequestedToCapacityRatio":
            raise ValueError("required for type RequestedToCapacityRatio. Add it, with a shape.")
        return ratio


def _is_resource_group(text: str) -> bool:
    return "/" not in text and selectors.is_label_key(text)


class NodeResourcesFitArgs(Args):
    """The arguments of the NodeResourcesFit plugin."""

    ignored_resources: list[LabelKey] = []
    ignored_resource_groups: list[
        Annotated[str, requiring(_is_resource_group, "a resource group, such as example.com")]
    ] = []
    scoring_strategy: ScoringStrategy | None = None


class SpreadConstraint(KubeModel):
    """A topology spread constraint for pods that have none of their own."""

    max_skew: Annotated[Count, Field(gt=0)]
    topology_key: LabelKey
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: Count | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    match_label_keys: list[LabelKey] = []


class PodTopologySpreadArgs(Args):
    """The arguments of the PodTopologySpread plugin."""

    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: list[SpreadConstraint] = []

    @field_validator("default_constraints")
    @classmethod
    def _usable(cls, entries: list[SpreadConstraint], info: ValidationInfo) -> Any:
        if entries and info.data.get("defaulting_type") == "System":
            raise ValueError("needs defaultingType: List beside it")
        named = (((i,), f"{e.topology_key} {e.when_unsatisfiable}") for i, e in enumerate(entries))
        fail_on(repeats(named, "constraint"))
        return entries


class VolumeBindingArgs(Args):
    """The arguments of the VolumeBinding plugin."""

    bind_timeout_seconds: Count | None = None


BY_PLUGIN: dict[str, type[Args]] = {
    model.__name__.removesuffix("Args"): model for model in Args.__subclasses__()
}
