"""The models of Kueue's objects, in every API version at once, with Kueue's defaults."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from profiles import selectors
from profiles.config.fields import LabelKey, LabelValue, Name, Text
from profiles.config.problems import Path, Problem
from profiles.config.values import Amount, Weight
from profiles.refusal import suggest

GROUP = "kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1", "v1alpha1")
"""Newest first. Older releases serve Cohorts and Topologies only as v1alpha1."""

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
_Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_Labels = dict[LabelKey, Annotated[LabelValue, BeforeValidator(lambda v: "" if v is None else v)]]


class Part(BaseModel):
    """The base model. It keeps unknown fields, so that they can be warned of."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow", frozen=True)
    unread: ClassVar[tuple[str, ...]] = ()
    """Known fields that have no bearing on who runs."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}

    def unknown_fields(self, path: Path = ()) -> Iterator[Problem]:
        names = {field.alias or name: name for name, field in type(self).model_fields.items()}
        for key in self.model_extra or ():
            if key not in self.unread:
                yield Problem((*path, key), f"unknown field; left out. {suggest(key, names)}")
        for key, name in names.items():
            value = getattr(self, name)
            if isinstance(value, Part):
                yield from value.unknown_fields((*path, key))
            for index, item in enumerate(value if isinstance(value, list) else ()):
                if isinstance(item, Part):
                    yield from item.unknown_fields((*path, key, index))


class Metadata(BaseModel):
    """An object's name, namespace and labels."""

    name: Name
    namespace: Text | None = None
    labels: dict[str, Any] | None = None


class Resource(Part):
    """An object with a name. It is also the whole model of a Namespace."""

    unread: ClassVar[tuple[str, ...]] = ("apiVersion", "kind", "status", "spec")
    metadata: Metadata


class Expression(Part):
    """One requirement of a label selector."""

    key: Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[Text] = []


class LabelSelector(Part):
    """A Kubernetes label selector."""

    match_labels: _Labels = {}
    match_expressions: list[Expression] = []

    @property
    def requirements(self) -> selectors.Selector:
        return selectors.read(self.model_dump(by_alias=True))


class ResourceQuota(Part):
    """The quota of one resource on one flavor."""

    name: Name
    nominal_quota: Amount = 0
    borrowing_limit: Amount | None = None
    lending_limit: Amount | None = None


class FlavorQuotas(Part):
    """The quotas on one flavor."""

    name: Name
    resources: list[ResourceQuota] = []


class ResourceGroup(Part):
    """Resources that come from one flavor together."""

    covered_resources: list[Name] = Field(min_length=1)
    flavors: list[FlavorQuotas] = Field(min_length=1)


class FairSharing(Part):
    """The weight of a queue or a cohort."""

    weight: Weight = 1


class BorrowWithinCohort(Part):
    """Whom a ClusterQueue may preempt in order to borrow."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: _Int32 | None = None


class Preemption(Part):
    """A ClusterQueue's preemption policies."""

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FlavorFungibility(Part):
    """When a ClusterQueue goes on to its next flavor."""

    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class AdmissionScope(Part):
    """Whether a ClusterQueue orders its LocalQueues by their use."""

    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing", ""] = ""


class QuotaHolder(Part):
    """What the specs of a ClusterQueue and a Cohort have in common."""

    resource_groups: list[ResourceGroup] = []
    fair_sharing: FairSharing = FairSharing()


class ClusterQueueSpec(QuotaHolder):
    """The spec of a ClusterQueue."""

    cohort_name: Text = Field("", validation_alias=AliasChoices("cohortName", "cohort"))
    namespace_selector: LabelSelector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    preemption: Preemption = Preemption()
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    stop_policy: StopPolicy = "None"
    admission_scope: AdmissionScope = AdmissionScope()
    admission_checks: list[Any] = []
    admission_checks_strategy: dict[str, Any] = {}
    concurrent_admission_policy: dict[str, Any] | None = None


class ClusterQueue(Resource):
    """A pool of quota."""

    spec: ClusterQueueSpec = ClusterQueueSpec()


class CohortSpec(QuotaHolder):
    """The spec of a Cohort."""

    parent_name: Text = Field("", validation_alias=AliasChoices("parentName", "parent"))


class Cohort(Resource):
    """A node of the tree in which ClusterQueues share quota."""

    spec: CohortSpec = CohortSpec()


class LocalQueueSpec(Part):
    """The spec of a LocalQueue."""

    cluster_queue: Name
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()


class LocalQueue(Resource):
    """A namespace's name for a ClusterQueue."""

    spec: LocalQueueSpec


class Taint(Part):
    """A taint of a flavor's nodes."""

    unread = ("timeAdded",)
    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "NoExecute", "PreferNoSchedule"]


class Toleration(Part):
    """A toleration that a flavor adds to its pods."""

    key: Text = ""
    operator: Text = ""
    value: Text = ""
    effect: Text = ""
    toleration_seconds: int | None = None


class ResourceFlavorSpec(Part):
    """The spec of a ResourceFlavor."""

    node_labels: _Labels = {}
    node_taints: list[Taint] = []
    tolerations: list[Toleration] = []
    topology_name: Text = ""


class ResourceFlavor(Resource):
    """A class of nodes."""

    spec: ResourceFlavorSpec = ResourceFlavorSpec()


class TopologyLevel(Part):
    """One level of a Topology."""

    node_label: LabelKey


class TopologySpec(Part):
    """The spec of a Topology."""

    levels: list[TopologyLevel] = []


class Topology(Resource):
    """The node labels of a hierarchy of domains, widest first."""

    spec: TopologySpec = TopologySpec()


class WorkloadPriorityClass(Resource):
    """A name for a priority."""

    unread = ("apiVersion", "kind", "description")
    value: _Int32


class FairSharingSettings(Part):
    """The controller's fair sharing. Only v1beta1 has `enable`."""

    enable: bool | None = None
    preemption_strategies: list[Text] = []


class AdmissionFairSharing(Part):
    """The controller's settings for ordering LocalQueues by their use."""

    unread = ("usageSamplingInterval",)
    usage_half_life_time: Text = "0"
    resource_weights: dict[str, Any] = {}


class ResourceSettings(Part):
    """How the controller counts what pods request."""

    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: list[Text] = []
    transformations: list[Any] = []
    device_class_mappings: list[Any] = []


class Configuration(Part):
    """The settings of Kueue's controller."""

    unread = (
        *("kind", "metadata", "namespace", "webhook", "leaderElection", "metrics", "health", "tls"),
        *("pprofBindAddress", "controller", "internalCertManagement", "clientConnection"),
        *("objectRetentionPolicies", "queueVisibility", "visibilityServer"),
    )
    api_version: str = ""
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: dict[str, Any] = {}
    wait_for_pods_ready: dict[str, Any] = {}
    integrations: dict[str, Any] = {}
    multi_kueue: dict[str, Any] = {}
    feature_gates: dict[str, Any] = {}
    fair_sharing: FairSharingSettings | None = None
    admission_fair_sharing: AdmissionFairSharing | None = None
    resources: ResourceSettings = ResourceSettings()
