"""The configuration's models, under the names that Anyscale's SDK gives them.

Wherever a model takes one of these enumerations, it also takes the plain string.
"""

from enum import StrEnum, auto

from berth.config.versions import ConfigVersion
from profiles.config.models import (
    FlavorQuota,
    MatchExpression,
    PreemptionPolicy,
    PriorityPolicy,
    ResourceFlavor,
    ResourceGroup,
    ResourceQueue,
    ResourceQuota,
    SchedulingRule,
)
from profiles.config.scheduler_config import SchedulerConfig

__all__ = [
    "FlavorQuota",
    "MatchExpression",
    "OnViolationAction",
    "Operator",
    "PreemptionPolicy",
    "PreemptionPolicyBorrowWithinCohort",
    "PreemptionPolicyReclaimWithinCohort",
    "PreemptionPolicyWithinResourceQueue",
    "PriorityPolicy",
    "ResourceFlavor",
    "ResourceGroup",
    "ResourceQueue",
    "ResourceQuotaSpec",
    "SchedulerConfig",
    "SchedulerConfigVersion",
    "SchedulerConfigVersionSummary",
    "SchedulingRule",
]

ResourceQuotaSpec = ResourceQuota
SchedulerConfigVersion = ConfigVersion
SchedulerConfigVersionSummary = ConfigVersion


class Operator(StrEnum):
    """The operator of a selector's expression."""

    IN = auto()
    NOT_IN = auto()
    EXISTS = auto()
    DOES_NOT_EXIST = auto()


class OnViolationAction(StrEnum):
    """What a rule does with a priority outside its range."""

    REJECT = auto()
    FORCE_UPDATE = auto()


class PreemptionPolicyWithinResourceQueue(StrEnum):
    """Whom a queue's work may preempt in that queue."""

    NEVER = auto()
    LOWER_PRIORITY = auto()


class PreemptionPolicyReclaimWithinCohort(StrEnum):
    """Whom a queue may preempt to get its own quota back."""

    NEVER = auto()
    LOWER_PRIORITY = auto()
    ANY = auto()


class PreemptionPolicyBorrowWithinCohort(StrEnum):
    """Whom a queue may preempt in order to borrow."""

    NEVER = auto()
    LOWER_PRIORITY = auto()
