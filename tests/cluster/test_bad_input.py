"""Objects, requests and bodies that are not what they should be."""

import asyncio
import json
import ssl

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth import paths
from berth.config import apply, versions
from berth.server import http
from berth.tls.certificates import LOOPBACK
from extender import verbs
from profiles import keys
from tests.support import build, fuzz
from tests.support.build import gang, member, one_queue, pod
from tests.support.cluster import until
from tests.webhook.test_pods import admission_review, patched
from webhook import review

SIDECAR = build.container("side", cpu=1, restartPolicy="Always", ports=[{"hostPort": 80}])
TERM = {"matchExpressions": [build.expression("a", "Gt", "1")]}
UNSEEN = member(
    "g",
    0,
    2,
    gpu=1,
    topology=build.ONE_RACK,
    notes={keys.ASKED_PROFILE: "", keys.ADMISSION: "{}"},
    initContainers=[SIDECAR],
    affinity=build.apart("g") | build.node_affinity(TERM),
    nodeSelector={"a": "b"},
    tolerations=[{"key": "a", "operator": "Exists"}],
    schedulingGates=[{"name": keys.GATE}],
    schedulerName="berth",
)
UNSEEN["spec"]["priority"] = 5
UNSEEN["metadata"] |= {"uid": "u", "namespace": "n", "creationTimestamp": "2026-01-01T00:00:00Z"}
UNSEEN["status"] = {"nominatedNodeName": "node-1", "conditions": [{"type": "PodScheduled"}]}
PASSING = {**UNSEEN, "metadata": UNSEEN["metadata"] | {"labels": {}}}
PASSING["metadata"]["annotations"] = {keys.ASKED_PROFILE: ""}
NODES = {"items": [{"metadata": {"name": "node-1"}}]}
VICTIMS = {"node-1": {"Pods": [{"UID": "v"}], "NumPDBViolations": 0}}
CALLS = [
    (verb, {"Pod": example, **rest})
    for example in (UNSEEN, PASSING)
    for verb, rest in (
        ("filter", {"NodeNames": ["node-1", "gone"]}),
        ("prioritize", {"Nodes": NODES}),
        ("preempt", {"NodeNameToMetaVictims": VICTIMS}),
    )
]
CONFIGURATION = {"apiVersion": keys.API_VERSION, "kind": keys.CONFIG_KIND, "spec": one_queue(gpu=1)}
CONFIGURATION["metadata"] = {"name": "berth", "annotations": {versions.APPLY_ID: "a"}}
CHANGE = admission_review(CONFIGURATION, operation="UPDATE")
CHANGE["request"]["oldObject"] = CONFIGURATION
REVIEWS = [
    ("marks", admission_review(UNSEEN)),
    ("pods", admission_review(UNSEEN)),
    ("probe", admission_review({"data": {"a": "b"}})),
    ("configuration", CHANGE),
]


def mangled(sound):
    return st.sampled_from(sound).flatmap(lambda s: st.tuples(st.just(s[0]), fuzz.mangled(s[1])))


def nested(depth, key="a"):
    return f'{{"{key}":' * depth + "{}" + "}" * depth


@pytest.fixture
async def post(cluster):
    await cluster.add_nodes(gpus=8)
    async with aiohttp.ClientSession() as session:

        async def send(port, path, body):
            data = body if isinstance(body, str) else json.dumps(body)
            async with session.post(f"{cluster.box.url(port)}/{path}", data=data, ssl=False) as got:
                return got.status, await got.text()

        yield send


@settings(max_examples=1500)
@given(mangled(CALLS))
async def test_a_mangled_call_to_a_verb_gets_no_500(post, call):
    status, answer = await post("extender", *call)

    assert status in (200, 400), answer


@settings(max_examples=3)
@given(st.lists(fuzz.mangled(build.bind_call(UNSEEN, "node-1")), min_size=30, max_size=30))
async def test_a_mangled_bind_gets_an_error_and_no_500(post, bodies):
    # At once, since each waits a while for news of its pod.
    answers = await asyncio.gather(*(post("extender", "bind", body) for body in bodies))

    assert all(status in (200, 400) and json.loads(text)["Error"] for status, text in answers)


@settings(max_examples=800)
@given(mangled(REVIEWS))
async def test_a_mangled_review_gets_no_500_and_no_patch_that_fails_to_apply(post, call):
    status, answer = await post("webhook", *call)

    assert status in (200, 400), answer
    if "patch" in (response := json.loads(answer).get("response", {})):
        before = call[1]["request"]["object"]
        assert patched(before, response) != before


@pytest.mark.parametrize("depth", [300, 5000])
async def test_a_body_that_nests_too_deep_gets_no_500(post, depth):
    def with_nesting(body):
        return json.dumps(body).replace('"deep"', nested(depth))

    offer = {"Pod": PASSING, "Nodes": {"items": [{"metadata": {"name": "n"}, "spec": "deep"}]}}
    change = admission_review(CONFIGURATION | {"spec": "deep"}, operation="UPDATE")
    change["request"]["oldObject"] = CONFIGURATION
    gated = admission_review(pod("p", schedulingGates=["deep", {"name": keys.GATE}]))

    assert (await post("extender", "filter", with_nesting(offer)))[0] == 400
    assert (await post("webhook", "configuration", with_nesting(change)))[0] == 400
    assert (await post("webhook", "marks", with_nesting(gated)))[0] == 400


@pytest.mark.parametrize(
    ("port", "path", "limit"),
    [
        ("extender", "filter", verbs.MAX_BODY),
        ("webhook", "pods", review.MAX_BODY),
        ("http", "api/status", http.MAX_BODY),
    ],
)
async def test_a_body_over_the_limit_is_refused_before_any_of_it_is_sent(box, port, path, limit):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    reader, writer = await asyncio.open_connection(
        LOOPBACK, box.ports[port], ssl=tls if port == "webhook" else None
    )

    writer.write(
        f"POST /{path} HTTP/1.1\r\nHost: b\r\nContent-Length: {limit + 1}\r\n\r\n".encode()
    )

    answer = await reader.readuntil(b"bytes")
    writer.transport.abort()
    assert answer.startswith(b"HTTP/1.1 413")
    assert answer.endswith(f"limit of {limit} bytes".encode())


async def test_a_body_of_unstated_length_is_refused_at_the_limit(box):
    async def chunks():
        for _ in range(review.MAX_BODY >> 20):
            yield b" " * (1 << 20)
        yield b"{}"

    async with (
        aiohttp.ClientSession() as session,
        session.post(f"{box.url('webhook')}/pods", data=chunks(), ssl=False) as response,
    ):
        assert response.status == 413


async def test_no_malformed_object_stops_the_loop_or_a_restart(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.client.post("/api/v1/nodes", {"metadata": {"name": "bare"}})
    number = await cluster.configure(one_queue(gpu=8))
    label = {"labels": {versions.NUMBER: "x"}}
    records = {
        f"berth-config-{number + 1}": "{",
        "berth-config-80001": '{"format": 99}',
        "berth-config-80002": '{"format": 1, "version": "two", "config": []}',
    }
    for name, record in records.items():
        stored = {"metadata": label | {"name": name}, "data": {"version.json": record}}
        kind = {"apiVersion": "v1", "kind": "ConfigMap"}
        await cluster.create(kind | stored, namespace=keys.OWN_NAMESPACE)
    await cluster.create(pod("vast", cpu="1e18", memory="1023Pi"), *gang("odd", 2, count=1))
    junk = {keys.ADMISSION: '{"version": 1, "at": []}', keys.GANG_SIZE: "many"}
    await cluster.patch_pod("odd-0", {"metadata": {"annotations": junk}})
    deep = pod("deep")
    fields = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    deep["metadata"]["managedFields"] = [fields | {"fieldsV1": "deep fields"}]
    text = json.dumps(deep).replace('"deep fields"', nested(2000, "f:a"))
    pods = f"/api/v1/namespaces/{await cluster.other_namespace()}/pods"
    await cluster.client.post(pods, pod("vaster", cpu="9e18", memory="7Ei", nodeName="bare"))
    created = await cluster.kubectl("create", "--raw", pods, "-f", "-", stdin=text)
    assert nested(2000, "f:a") in created.out

    await cluster.create(*gang("before", 2, gpu=2))
    await cluster.running("before", 2)
    await cluster.restart_berth()
    await cluster.create(*gang("after", 2, gpu=2))
    await cluster.running("after", 2)

    await until(lambda: cluster.bound("deep"))
    await cluster.waits("odd-0", "gang-size is 'many'")
    assert await cluster.configure(one_queue(gpu=9)) == number + 2
    assert (await apply.newest_first(cluster.client))[0].version == number + 2
    assert await cluster.client.find(f"{paths.CONFIG_MAPS}/berth-config-80001")


@pytest.mark.parametrize(
    "value", ["\ud83d", 1 << 70, json.loads(nested(300))], ids=["half", "huge", "deep"]
)
async def test_a_body_that_orjson_cannot_write_is_left_for_the_api_server_to_judge(cluster, value):
    body = {"metadata": {"name": "odd"}, "data": {"text": "ünï \U0001f680"}, "unknown": value}
    path = f"/api/v1/namespaces/{cluster.namespace}/configmaps"

    assert (await cluster.client.post(path, body))["data"] == body["data"]


@pytest.mark.parametrize(
    "text", ["ü", "\U0001f680", "a \x85 b", "a \u2028 b", "\x7f\x9f", "\uffff"]
)
async def test_applied_text_is_stored_as_it_is_although_it_is_read_as_yaml(cluster, text):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "odd"}}
    path = f"/api/v1/namespaces/{cluster.namespace}/configmaps"

    assert (await cluster.client.apply(path, body | {"data": {"a": text}}))["data"] == {"a": text}


async def test_a_profile_with_an_emoji_in_its_name_can_be_asked_for(cluster):
    await cluster.add_nodes(gpus=8)
    name, namespace = "fast-\U0001f680", await cluster.other_namespace()

    await cluster.configure({"profiles": [{"schedulerName": name}]})

    routed = await cluster.dry_run(pod("p", schedulerName=name), namespace)
    assert routed["metadata"]["annotations"][keys.ASKED_PROFILE] == name
