"""Reads a pod's required pod affinity, anti-affinity and hard spread constraints."""

from functools import lru_cache

from extender.planner.model.objects import PodRules, PodTerm, Spread
from profiles import limits, selectors
from profiles.keys import Json
from profiles.selectors import Requirement

_NOTHING = (Requirement("", "In"),)
"""A missing selector selects no pod."""


def read(metadata: Json, spec: Json) -> PodRules | None:
    """Leaves out what depends on the labels of namespaces, which kube-scheduler alone judges."""
    if "affinity" not in spec and "topologySpreadConstraints" not in spec:
        return None
    namespace, labels = metadata["namespace"], metadata.get("labels") or {}
    affinity, anti_affinity = (
        [_term(each, namespace) for each in limits.required(spec, kind) or ()]
        for kind in ("podAffinity", "podAntiAffinity")
    )
    constraints = spec.get("topologySpreadConstraints") or ()
    hard = (each for each in constraints if each.get("whenUnsatisfiable") == "DoNotSchedule")
    rules = PodRules(
        # A pod must match all the terms of an affinity, so they can only be judged together.
        tuple(filter(None, affinity)) if all(affinity) else (),
        tuple(filter(None, anti_affinity)),
        tuple(_spread(each, namespace, labels) for each in hard),
    )
    return _shared(rules) if any(rules) else None


def _term(raw: Json, namespace: str) -> PodTerm | None:
    selector = (
        _NOTHING if raw.get("labelSelector") is None else selectors.read(raw["labelSelector"])
    )
    if (others := raw.get("namespaceSelector")) is None:
        return PodTerm(
            raw["topologyKey"], selector, frozenset(raw.get("namespaces") or [namespace])
        )
    return None if selectors.read(others) else PodTerm(raw["topologyKey"], selector, None)


def _spread(raw: Json, namespace: str, labels: Json) -> Spread:
    own = {key: labels[key] for key in raw.get("matchLabelKeys") or () if key in labels}
    # Unlike in an affinity term, an empty selector counts no pods.
    selector = selectors.read(raw.get("labelSelector") or {}) + selectors.from_labels(own)
    return Spread(
        PodTerm(raw["topologyKey"], selector or _NOTHING, frozenset([namespace])),
        raw["maxSkew"],
        raw.get("minDomains") or 1,
        honors_affinity=raw.get("nodeAffinityPolicy") != "Ignore",
        honors_taints=raw.get("nodeTaintsPolicy") == "Honor",
    )


@lru_cache(maxsize=1024)
def _shared(rules: PodRules) -> PodRules:
    """Returns one object for all the pods with these rules, to save memory."""
    return rules
