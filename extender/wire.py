"""kube-scheduler's extender protocol.

The envelopes have Go's field names, and Go reads them in any case, so these readers do too.
Each checks a whole request before anything is done with it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import orjson

from profiles.keys import Json

T = TypeVar("T")


class Malformed(Exception):
    """The error for a malformed request. Its text names the field and what was expected there."""


class Offer(NamedTuple):
    """The request of filter and of prioritize."""

    pod: Json
    names: list[str]
    nodes: list[Json] | None
    """Whole nodes, from a scheduler without `nodeCacheCapable`."""

    @classmethod
    def read(cls, body: bytes) -> "Offer":
        fields = _envelope(body)
        pod = _pod(fields)
        if fields.get("nodenames") is not None:
            return cls(pod, _each(fields["nodenames"], "NodeNames", _text), None)
        if fields.get("nodes") is None:
            raise Malformed("NodeNames or Nodes is required")
        nodes = _each(_object(fields["nodes"], "Nodes").get("items") or [], "Nodes.items", _object)
        return cls(pod, [_identity(node, "name", "Nodes.items[]") for node in nodes], nodes)

    @property
    def nominated(self) -> str | None:
        status = self.pod.get("status")
        node = status.get("nominatedNodeName") if isinstance(status, dict) else None
        return node if isinstance(node, str) else None

    def filter_result(self, passed: list[str], reason: str) -> Json:
        kept = set(passed)
        # The nodes are reported as unresolvable, or kube-scheduler would look for victims there.
        failed = {name: reason for name in self.names if name not in kept}
        if self.nodes is None:
            return {"NodeNames": passed, "FailedAndUnresolvableNodes": failed}
        items = [node for node, name in zip(self.nodes, self.names, strict=True) if name in kept]
        return {"Nodes": {"items": items}, "FailedAndUnresolvableNodes": failed}

    def priorities(self, scores: list[int]) -> orjson.Fragment:
        """Returns the scores as JSON text: an object per node would set off garbage collection."""
        pairs = zip(map(orjson.dumps, self.names), scores, strict=True)
        return orjson.Fragment(b"[%b]" % b",".join(b'{"Host":%b,"Score":%d}' % p for p in pairs))


class Preemption(NamedTuple):
    """The request of preempt: a pod, and the victims that kube-scheduler proposes on each node."""

    pod: Json
    victims: dict[str, list[str]]
    """The victims' UIDs by node, highest priority first."""
    violations: dict[str, int]

    @classmethod
    def read(cls, body: bytes) -> "Preemption":
        fields = _envelope(body)
        request = cls(_pod(fields), {}, {})
        by_uid = fields.get("nodenametometavictims") is not None
        where = "NodeNameToMetaVictims" if by_uid else "NodeNameToVictims"
        if fields.get(where.lower()) is None:
            raise Malformed("NodeNameToMetaVictims or NodeNameToVictims is required")
        for node, entry in _object(fields[where.lower()], where).items():
            at = f"{where}[{node}]"
            victims = _any_case(_object(entry, at))
            request.victims[node] = [
                _text(_any_case(pod).get("uid"), f"{at}.Pods[].UID")
                if by_uid
                else _identity(pod, "uid", f"{at}.Pods[]")
                for pod in _each(victims.get("pods") or [], f"{at}.Pods", _object)
            ]
            request.violations[node] = victims.get("numpdbviolations") or 0
            if type(request.violations[node]) is not int:
                raise Malformed(f"{at}.NumPDBViolations must be a whole number")
        return request

    def result(self, allowed: list[str]) -> Json:
        return {
            "NodeNameToMetaVictims": {
                node: {
                    "Pods": [{"UID": uid} for uid in self.victims[node]],
                    "NumPDBViolations": self.violations[node],
                }
                for node in allowed
            }
        }


class Binding(NamedTuple):
    """The request of bind: a pod, and the node chosen for it."""

    uid: str
    namespace: str
    name: str
    node: str

    @classmethod
    def read(cls, body: bytes) -> "Binding":
        fields = _envelope(body)
        names = ("PodUID", "PodNamespace", "PodName", "Node")
        return cls(*(_text(fields.get(name.lower()), name) for name in names))


def encode(answer: Any) -> bytes:
    try:
        return orjson.dumps(answer)
    except orjson.JSONEncodeError as error:
        # Whole nodes go back as they came, and orjson reads deeper than it writes.
        raise Malformed(f"Nodes cannot be sent back: {error}") from None


@contextmanager
def reading_pod() -> Iterator[None]:
    """Turns errors into `Malformed`, around code that reads a request's pod as if it were valid."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Malformed(f"Pod is not a valid pod: {type(error).__name__}: {error}") from None


def _envelope(body: bytes) -> Json:
    try:
        return _any_case(_object(orjson.loads(body), "the body"))
    except orjson.JSONDecodeError as error:
        raise Malformed(f"the body is not JSON: {error}") from None


def _any_case(fields: Mapping[str, Any]) -> Json:
    return {key.lower(): value for key, value in fields.items()}


def _pod(fields: Json) -> Json:
    pod = _object(fields.get("pod"), "Pod")
    for key in ("uid", "namespace", "name"):
        _identity(pod, key, "Pod")
    _object(pod.get("spec"), "Pod.spec")
    return pod


def _identity(item: Json, key: str, where: str) -> str:
    metadata = _object(item.get("metadata"), f"{where}.metadata")
    return _text(metadata.get(key), f"{where}.metadata.{key}")


def _object(value: Any, where: str) -> Json:
    if not isinstance(value, dict):
        raise Malformed(f"{where} must be a JSON object")
    return value


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value:
        raise Malformed(f"{where} must be a string that is not empty")
    return value


def _each(values: Any, where: str, read: Callable[[Any, str], T]) -> list[T]:
    if not isinstance(values, list):
        raise Malformed(f"{where} must be a JSON array")
    item = f"each of {where}"
    return [read(value, item) for value in values]
