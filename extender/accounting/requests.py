"""What a run asked for, in the bounded form that the history keeps for `berth simulate`.

Each is a JSON text, which the runs that are alike share. Its keys are the field names here.
"""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from extender.planner.model.objects import NodeNeeds, Pod, Shape, Term
from profiles import keys, resources, routing
from profiles.policy import Flavor, Policy
from profiles.priority import OwnClass
from profiles.selectors import Requirement, Selector, Toleration
from profiles.workloads.controls import Control
from profiles.workloads.submission import Submission

MAX_LABEL_TEXT = 400
"""Characters of one run's labels. Those that the rules read come first, then the shortest."""
_MAX_SHAPE_TEXT = 1000
_OF_CONTROLLERS = (
    *("batch.kubernetes.io/", "apps.kubernetes.io/", "statefulset.kubernetes.io/"),
    *("controller-uid", "job-name", "pod-template-hash", "controller-revision-hash"),
    *(keys.GANG, keys.PAUSED),
)


class Origin(NamedTuple):
    """A pod as it was submitted."""

    submission: Submission
    own_class: OwnClass | None


class Request(NamedTuple):
    """All that routed a run's first pod, and its settings.

    A field at its default is not stored, so the defaults are part of the format.
    """

    labels: dict[str, str]
    creator: str | None = None
    service_account: str = "default"
    profile: str = ""
    """The one that was asked for, or empty."""
    owners: Sequence[tuple[str, str]] = ()
    """The API version and the kind of each, nearest first."""
    can_suspend: bool = False
    own_class: int | None = None
    moved_to: str | None = None
    gang_size: int = 0
    topology: dict[str, str] | None = None
    """None where it is that of the profile."""
    limit: float | None = None
    active_deadline: int | None = None
    grace: int = 30
    preempts: bool = True

    def encode(self) -> str:
        defaults = self._field_defaults.items()
        given = {
            name: value for name, value in self._asdict().items() if (name, value) not in defaults
        }
        return sys.intern(orjson.dumps(given).decode())

    @classmethod
    def decode(cls, text: str) -> "Request":
        return cls(**orjson.loads(text))


def request_of(pod: Pod, origin: Origin, policy: Policy) -> str:
    submission, gang = origin.submission, pod.gang
    move, topology = submission.last_change(Control.QUEUE), None
    if gang and gang.topology != policy.gang_defaults(pod.profile).topology:
        topology = {**dict(gang.topology.over_labels), keys.NODE_ID: gang.topology.over_nodes}
    return Request(
        _labels(submission, policy),
        submission.creator,
        submission.service_account,
        routing.asked_profile(policy, submission),
        tuple(owner.ref[:2] for owner in submission.owners),
        pod.suspendable is not None,
        origin.own_class.value if origin.own_class else None,
        move.value if move else None,
        gang.size if gang else 0,
        {key: str(strategy) for key, strategy in topology.items()} if topology else None,
        pod.max_runtime,
        pod.active_deadline,
        pod.grace,
        pod.preempts,
    ).encode()


def shape_of(pod: Pod, policy: Policy) -> str:
    """Returns a running pod's shape as it was before its flavors added to it."""
    names = pod.record.flavor_names if pod.record else ()
    flavors = tuple(filter(None, map(policy.flavors.get, names)))
    return _encoded(pod.shape, flavors, bool(pod.gang and pod.gang.abstains))


@lru_cache(maxsize=1024)
def decode_shape(text: str) -> tuple[Shape, bool]:
    """Returns a shape, and whether its pods are outside their gang's topology."""
    raw = orjson.loads(text)
    terms = raw.get("affinity")
    needs = NodeNeeds(
        _selector(raw.get("selector", ())),
        terms and tuple(Term(_selector(labels), _selector(fields)) for labels, fields in terms),
        tuple(Toleration(*each) for each in raw.get("tolerations", ())),
    )
    charged = raw["charged"] and tuple(raw["charged"].items())
    return Shape(tuple(raw["requests"].items()), (), needs, charged), raw["abstains"]


def _labels(submission: Submission, policy: Policy) -> dict[str, str]:
    labels: dict[str, str] = {}
    for given in (*(owner.labels for owner in reversed(submission.owners)), submission.labels):
        labels |= given
    for control in (Control.PRIORITY, Control.PRIORITY_CLASS):
        labels.pop(control.label, None)
        if (value := submission.setting(control)) is not None:
            labels[control.label] = value
    read, kept, room = _read_by_rules(policy), {}, MAX_LABEL_TEXT
    for key in sorted(labels, key=lambda key: (key not in read, len(key) + len(labels[key]), key)):
        if key in read or not key.startswith(_OF_CONTROLLERS):
            if (room := room - len(key) - len(labels[key])) < 0:
                break
            kept[key] = labels[key]
    return kept


@lru_cache(maxsize=2)
def _read_by_rules(policy: Policy) -> set[str | None]:
    read: set[str | None] = {Control.PRIORITY.label, Control.PRIORITY_CLASS.label}
    for rule in policy.rules:
        read |= {rule.user_label, *(each.key for each in rule.selector)}
    return read


@lru_cache(maxsize=1024)
def _encoded(shape: Shape, flavors: tuple[Flavor, ...], abstains: bool) -> str:
    # A device's selectors count on a node only while a claim has them. Its DeviceClass always does.
    requests = {name: n for name, n in shape.requests if " " not in name}
    has_devices = any(name.startswith(resources.DEVICE_CLASS) for name, _ in shape.requests)
    plain = {
        "requests": requests,
        "charged": dict(shape.charged) if has_devices else None,
        "abstains": abstains,
    }
    added = {(key, (value,)) for f in flavors for key, value in f.scale_selector.items()}
    tolerated = {Toleration.read(each) for flavor in flavors for each in flavor.tolerations}
    needs = {
        "selector": [each for each in shape.needs.selector if (each.key, each.values) not in added],
        "affinity": shape.needs.affinity,
        "tolerations": [each for each in shape.needs.tolerations if each not in tolerated],
    }
    text = orjson.dumps(plain | needs, default=list)
    return (text if len(text) <= _MAX_SHAPE_TEXT else orjson.dumps(plain)).decode()


def _selector(rows: list[list[str]]) -> Selector:
    return tuple(Requirement(key, operator, tuple(values)) for key, operator, values in rows)
