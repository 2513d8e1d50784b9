"""The AdmissionReview v1 protocol."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import orjson
from aiohttp import web

from profiles.keys import Json
from profiles.refusal import Refusal

MAX_BODY = 8 << 20
"""The limit in bytes: an object and its old version, each at the API server's 3 MiB."""
_VERSION = "admission.k8s.io/v1"
_POD_UID = "authentication.kubernetes.io/pod-uid"


class Malformed(Exception):
    """The error for a malformed request. Its text names the field and what was expected there."""


class Unavailable(Exception):
    """The error for a request that cannot be decided just now."""


class Request(NamedTuple):
    """The fields of an AdmissionReview request that the webhooks use."""

    uid: str
    operation: str
    namespace: str
    user: str
    object: Json
    old_object: Json
    is_subresource: bool
    groups: tuple[str, ...] = ()
    pod_uid: str = ""
    """The pod whose token the user has shown, if any."""


class Answer(NamedTuple):
    """The answer that allows a request, with a patch and warnings."""

    patch: Sequence[Json] = ()
    warnings: Sequence[str] = ()


def handler(
    decide: Callable[[Request], Awaitable[Answer]],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    """Returns an HTTP handler for `decide`, which denies by raising `Refusal` or `Unavailable`."""

    async def handle(http_request: web.Request) -> web.Response:
        try:
            request = _read(await http_request.read())
            response = _allowed(await decide(request))
        except Malformed as error:
            return web.json_response({"error": f"malformed request: {error}"}, status=400)
        except Refusal as refusal:
            response = _denied(403, "Forbidden", str(refusal))
        except Unavailable as error:
            response = _denied(503, "ServiceUnavailable", f"{error}. Try again shortly.")
        review = {
            "apiVersion": _VERSION,
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **response},
        }
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return handle


def field(holder: Json, key: str, kind: type[Any], where: str) -> Any:
    """Returns the value under a key, or an empty one of its kind. Raises for any other kind."""
    value = holder.get(key)
    if value is not None and not isinstance(value, kind):
        name = {str: "string", dict: "JSON object", list: "JSON array", int: "whole number"}[kind]
        raise Malformed(f"{where}.{key} must be a {name}")
    return kind() if value is None else value


def _read(body: bytes) -> Request:
    try:
        review = orjson.loads(body)
        # orjson reads deeper than it writes, and any part may have to be written.
        orjson.dumps(review)
    except orjson.JSONDecodeError as error:
        raise Malformed(f"the body is not JSON: {error}") from None
    except orjson.JSONEncodeError:
        raise Malformed("the body nests deeper than 254 levels") from None
    if not isinstance(review, dict) or review.get("apiVersion") != _VERSION:
        raise Malformed(f"the body must be an AdmissionReview of {_VERSION}")
    request = field(review, "request", dict, "AdmissionReview")
    if not field(request, "uid", str, "request"):
        raise Malformed("request.uid is required")
    user = field(request, "userInfo", dict, "request")
    pods = field(field(user, "extra", dict, "userInfo"), _POD_UID, list, "extra")
    return Request(
        uid=request["uid"],
        operation=field(request, "operation", str, "request"),
        namespace=field(request, "namespace", str, "request"),
        user=field(user, "username", str, "userInfo"),
        object=field(request, "object", dict, "request"),
        old_object=field(request, "oldObject", dict, "request"),
        is_subresource=bool(request.get("subResource")),
        groups=tuple(map(str, field(user, "groups", list, "userInfo"))),
        pod_uid=str(pods[0]) if pods else "",
    )


def _allowed(answer: Answer) -> Json:
    response: Json = {"allowed": True}
    if answer.patch:
        patch = base64.b64encode(orjson.dumps(answer.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    if answer.warnings:
        response["warnings"] = answer.warnings
    return response


def _denied(code: int, reason: str, message: str) -> Json:
    return {"allowed": False, "status": {"code": code, "reason": reason, "message": message}}
