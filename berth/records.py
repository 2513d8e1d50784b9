"""The calls that ask Berth a question, for the commands and the SDK.

A viewer asks the leader. Anyone else asks through a Question, about one namespace.
"""

from collections.abc import Callable
from urllib.parse import quote

import orjson

from berth import lease, paths
from berth.errors import BerthError
from extender.kube.client import ApiError, Client
from profiles import keys
from profiles.keys import Json

_TIMEOUT = 120


async def ask(
    client: Client, topic: str, parameters: Json, home: Callable[[], str] | None = None
) -> Json:
    """`home` gives the namespace to ask about, where none is named and not all may be viewed."""
    try:
        leader = await lease.require_holder(client)
        if topic == "check":
            return await leader.post("/api/check", parameters, timeout=_TIMEOUT)
        return await leader.get(f"/api/{topic}", parameters, timeout=_TIMEOUT)
    except ApiError as error:
        if error.status != 403:
            raise
    except lease.NotAViewer:
        pass
    if not (namespace := parameters.get("namespace") or (home and home())):
        raise BerthError("you may not view every namespace. Name one whose pods you may list.")
    return await _by_question(client, topic, parameters, namespace)


async def _by_question(client: Client, topic: str, parameters: Json, namespace: str) -> Json:
    question: Json = {
        "apiVersion": keys.API_VERSION,
        "kind": "Question",
        "metadata": {"name": topic},
    }
    question |= {"topic": topic, "parameters": parameters}
    path = paths.QUESTIONS.format(namespace=quote(namespace, safe=""))
    try:
        answered = await client.post(path, question, {"dryRun": "All"})
    except ApiError as error:
        if "denied request" in str(error):
            raise BerthError(
                f"you may not list the pods of namespace {namespace!r}, so Berth cannot tell you "
                "about it. Give another with -n, or ask for the role `view` there."
            ) from None
        raise
    if "code" not in answered:
        raise BerthError(
            "Berth does not answer. It may be down or bypassed. `kubectl describe` on a waiting "
            "pod shows its last reason."
        )
    if answered["code"] != 200:
        raise BerthError(answered["answer"])
    answer: Json = orjson.loads(answered["answer"])
    return answer
