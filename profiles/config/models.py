"""The models of flavors, queues and rules, shaped as an Anyscale scheduler config, plus profiles.

A model checks only what lies within itself. `references` checks one part against another.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
)

from profiles import times
from profiles.config import instance_config
from profiles.config.fields import Integer, LabelKey, LabelValue, Model, Name, Text
from profiles.config.kube_profile import KubeSettings
from profiles.config.values import (
    Amount,
    Budget,
    Duration,
    Flag,
    FullResource,
    Moment,
    Priority,
    Resource,
    Seconds,
    Weight,
)
from profiles.config.workload_kinds import WorkloadKinds

OPERATORS = {"in": "In", "not_in": "NotIn", "exists": "Exists", "does_not_exist": "DoesNotExist"}
"""Kubernetes' spelling of each operator, which is accepted too."""

DEFAULT_HOLD_AFTER = 600


def _read_operator(value: Any) -> Any:
    return next((ours for ours, theirs in OPERATORS.items() if value == theirs), value)


class MatchExpression(Model):
    """One condition of a selector: a key, an operator and its values."""

    key: Name
    operator: Annotated[
        Literal["in", "not_in", "exists", "does_not_exist"],
        BeforeValidator(
            _read_operator,
            json_schema_input_type=Literal[
                "in", "not_in", "exists", "does_not_exist", "In", "NotIn", "Exists", "DoesNotExist"
            ],
        ),
    ]
    values: list[Text] = Field([], validate_default=True)

    @field_validator("values")
    @classmethod
    def _suit_the_operator(cls, values: list[str], info: ValidationInfo) -> list[str]:
        operator = info.data.get("operator")
        if operator in ("in", "not_in") and not values:
            raise ValueError(f"operator {operator} needs at least one value")
        if operator in ("exists", "does_not_exist") and values:
            raise ValueError(f"operator {operator} takes no values. Remove them, or use in.")
        return values


class Autoscaling(Model):
    """A flavor's scale-up settings: which nodes an autoscaler adds, and how long to wait."""

    node_selector: dict[LabelKey, LabelValue] = {}
    timeout_seconds: Annotated[Integer, Field(gt=0, lt=2**31)] = 900


class NodeTaint(Model):
    """A taint that a pod must tolerate to be given a flavor."""

    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "NoExecute", "PreferNoSchedule"] = "NoSchedule"


class ResourceFlavor(Model):
    """A named class of nodes, against which quota is counted."""

    name: Name
    selector: list[MatchExpression] = []
    advanced_instance_config: Annotated[dict[str, Any], AfterValidator(instance_config.check)] = {}
    autoscaling: Autoscaling | None = None
    node_taints: list[NodeTaint] = []


class ResourceQuota(Model):
    """A queue's quota of one resource on one flavor, with its lending and borrowing limits."""

    name: Resource
    nominal_quota: Amount | None = None
    lending_limit: Amount | None = None
    borrowing_limit: Amount | None = None


class FlavorQuota(Model):
    """A queue's quotas on one flavor."""

    name: Name
    resources: list[ResourceQuota] = []


class ResourceGroup(Model):
    """A set of resources that a pod takes from one flavor, and the flavors that offer them."""

    covered_resources: list[Resource] = Field(min_length=1)
    flavors: list[FlavorQuota] = Field(min_length=1)


class PreemptionPolicy(Model):
    """A queue's rules for preempting, within itself and within its cohort."""

    within_resource_queue: Literal["never", "lower_priority"] = "never"
    reclaim_within_cohort: Literal["never", "lower_priority", "any"] = "never"
    borrow_within_cohort: Literal["never", "lower_priority"] = "never"
    min_runtime_seconds: Seconds = 0
    max_grace_seconds: Seconds = 3600

    @field_validator("borrow_within_cohort")
    @classmethod
    def _needs_reclaim(cls, value: str, info: ValidationInfo) -> str:
        if value != "never" and info.data.get("reclaim_within_cohort") == "never":
            raise ValueError("needs reclaim_within_cohort to be lower_priority or any")
        return value


class FlavorFungibility(Model):
    """A queue's rule for when to go on to its next flavor."""

    when_can_borrow: Literal["may_stop_search", "try_next_flavor"] = "may_stop_search"


class ResourceQueue(Model):
    """A queue, with its quotas, cohort and preemption policy."""

    name: Name
    cohort_name: Name | None = None
    preemption: PreemptionPolicy = PreemptionPolicy()
    resource_groups: list[ResourceGroup] = []
    hold_after_seconds: Seconds = DEFAULT_HOLD_AFTER
    weight: Weight = 1
    user_limits: dict[Resource, Amount] = {}
    budget: Budget | None = None
    state: Literal["open", "paused", "draining"] = "open"
    queueing_strategy: Literal["best_effort_fifo", "strict_fifo"] = "best_effort_fifo"
    flavor_fungibility: FlavorFungibility = FlavorFungibility()


class Cohort(Model):
    """A node of the tree of cohorts. Its quota is extra to that of its members."""

    name: Name
    parent: Name | None = None
    weight: Weight = 1
    resource_groups: list[ResourceGroup] = []
    budget: Budget | None = None


class FairSharing(Model):
    """The settings of fair sharing, which is on wherever they are given."""

    half_life: Duration = "7d"
    preemption: Flag = False


class WorkloadPriorityClass(Model):
    """A name for a priority, which work asks for with Kueue's `priority-class` label."""

    name: Name
    value: Priority


class Reservation(Model):
    """Nodes that are set aside for a time: for some queues, or with none for maintenance."""

    name: Name
    start: Moment
    duration: Duration
    selector: list[MatchExpression] = []
    flavor: Name | None = None
    nodes: Annotated[Integer, Field(gt=0, lt=2**31)] | None = None
    queues: list[Name] = []
    lead: Duration = "24h"

    @field_validator("duration")
    @classmethod
    def _lasts(cls, value: str) -> str:
        if not times.duration(value):
            raise ValueError("must be longer than 0")
        return value


class PriorityPolicy(Model):
    """The priorities that a rule allows, its default, and what to do with one out of range."""

    # In this order, each field is checked against those before it.
    min: Priority | None = None
    max: Annotated[Integer, Field(ge=0)] | None = None
    default: Priority | None = None
    on_violation: Literal["reject", "force_update"] = "reject"

    @field_validator("max", "default")
    @classmethod
    def _within_bounds(cls, value: int, info: ValidationInfo) -> int:
        low, high = info.data.get("min"), info.data.get("max")
        if low is not None and value < low:
            raise ValueError(f"min {low} is above {info.field_name} {value}. Change one of them.")
        if high is not None and value > high:
            raise ValueError(f"default {value} is above max {high}. Change one of them.")
        return value


class SchedulingRule(Model):
    """A rule that gives the pods that it selects a queue, a profile and a priority policy."""

    selector: list[MatchExpression] = []
    resource_queue: Name
    profile: Name | None = None
    priority_policy: PriorityPolicy | None = None
    user_label: LabelKey | None = None
    resume_suspended: Flag = False


class Spec(KubeSettings):
    """The `spec` of the SchedulerConfiguration resource."""

    default_profile: Name | None = None
    resource_flavors: list[ResourceFlavor] = []
    resource_queues: list[ResourceQueue] = []
    scheduling_rules: list[SchedulingRule] = []
    cohorts: list[Cohort] = []
    fair_sharing: FairSharing | None = None
    priority_classes: list[WorkloadPriorityClass] = []
    reservations: list[Reservation] = []
    counts_as: dict[FullResource, dict[Resource, Amount]] = {}
    workload_kinds: WorkloadKinds = []
