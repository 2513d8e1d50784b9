"""The protocol's corners, which the API server cannot be made to send."""

import base64
import copy
import itertools
import json
from functools import partial

import jsonpatch
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads import expand
from profiles.workloads.submission import Owner
from tests.support import build, fuzz
from tests.support.build import config, flavor, member, pod, queue, rule
from webhook import pods, review

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


def hand_off(name, market):
    extras = {
        "metadata": {"labels": {KUEUE_QUEUE: name}},
        "spec": {"nodeSelector": {"pool": name}, "tolerations": [{"key": name}]},
    }
    return flavor(name, {"market-type": market}, advanced_instance_config=extras)


CONFIG = config(
    [hand_off("reserved", "ON_DEMAND"), hand_off("spot", "SPOT")],
    [queue(name, {}) for name in ("main", "forged", "robots", "spot-users")]
    + [queue("kueue", {"reserved": {"gpu": 8, "cpu": 0}, "spot": {"gpu": 0, "cpu": 8}})],
    [
        rule("kueue", {"team": "kueue"}),
        rule("forged", {"namespace": "elsewhere"}),
        rule("forged", {"profile": "gpu-binpack"}),
        rule("robots", {"service-account": "robot"}),
        rule("spot-users", {"market-type": "SPOT"}),
        rule("main", priority_policy={"default": 20, "max": 49, "on_violation": "force_update"}),
    ],
)


class Surroundings:
    """What the server hands the webhook."""

    _policy = Policy(SchedulerConfig.from_dict(CONFIG))

    async def policy(self):
        return self._policy

    async def controls(self, request, ref):
        return False

    async def mode(self, namespace, *, fresh):
        if namespace == "unreadable":
            raise review.Unavailable("Berth cannot read the pod's namespace")
        return (
            "true" if namespace == "managed" or (fresh and namespace == "just-labelled") else None
        )

    async def owners(self, namespace, ref):
        return (Owner.read(ref, {}),) if ref else ()

    def is_global_default(self, priority_class):
        return False


@pytest.fixture
async def send(aiohttp_client):
    app = web.Application(client_max_size=review.MAX_BODY)
    app.router.add_post("/", review.handler(partial(pods.route, Surroundings())))
    client = await aiohttp_client(app)

    async def post(body):
        response = await client.post(
            "/", data=body if isinstance(body, bytes) else json.dumps(body)
        )
        return response.status, await response.json()

    return post


def admission_review(example, namespace="managed", operation="CREATE"):
    request = {"uid": "call-1", "operation": operation, "namespace": namespace, "object": example}
    request["userInfo"] = {"username": "someone"}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def patched(example, response):
    assert ("patch" in response) == ("patchType" in response)
    operations = json.loads(base64.b64decode(response.get("patch", "W10=")))
    return jsonpatch.apply_patch(example, operations)


async def routed(send, example, **options):
    _, answer = await send(admission_review(example, **options))
    assert answer["response"]["uid"] == "call-1"
    assert answer["response"]["allowed"], answer
    return patched(example, answer["response"])


BARE = {"metadata": {"generateName": "x-"}, "spec": {"containers": []}}
FULL = member(
    "g", 0, 2, gpu=1, priority=900, topology={"rack": "STRICT_PACK"}, notes={"a/b~c": "<b>"}
)
FULL["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "K", "name": "n", "uid": "u"}]
FULL["spec"] |= {"priorityClassName": "c", "preemptionPolicy": "Never", "nodeSelector": {"a": "b"}}
FULL["spec"] |= {"priority": 5, "schedulingGates": [{"name": "theirs"}], "schedulerName": "berth"}
HANDED_OFF = pod(
    "p", gpu=1, labels={"team": "kueue", KUEUE_QUEUE: "own"}, tolerations=[{"key": "a"}]
)


@pytest.mark.parametrize("example", [BARE, FULL, HANDED_OFF])
async def test_a_second_call_has_nothing_to_patch(send, example):
    once = await routed(send, example)

    _, answer = await send(admission_review(once))

    assert once != example
    assert answer["response"].keys() <= {"uid", "allowed", "warnings"}


async def test_other_gates_and_annotations_stay_and_the_clamp_is_told(send):
    _, answer = await send(admission_review(FULL))

    result = patched(FULL, answer["response"])
    assert result["spec"]["schedulingGates"] == [{"name": "theirs"}, {"name": keys.GATE}]
    assert result["metadata"]["annotations"]["a/b~c"] == "<b>"
    assert result["spec"]["priorityClassName"] == "berth-priority-49"
    assert (result["spec"]["priority"], result["spec"]["preemptionPolicy"]) == (
        49,
        "PreemptLowerPriority",
    )
    assert answer["response"]["warnings"] == [
        "priority 900 became 49: rule 6 (queue 'main') allows 0 to 49"
    ]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"labels": {"namespace": "elsewhere"}}, "main"),
        ({"labels": {"profile": "gpu-binpack"}}, "main"),
        ({"labels": {"service-account": "robot", "market-type": "SPOT"}}, "main"),
        ({"labels": {keys.PROFILE: "gpu-binpack"}}, "forged"),
        ({"serviceAccountName": "robot"}, "robots"),
        ({"nodeSelector": {"cloud.google.com/gke-spot": "true"}}, "spot-users"),
    ],
)
async def test_no_label_can_forge_a_reserved_key(send, settings, wanted):
    result = await routed(send, pod("p", **settings))

    assert result["metadata"]["annotations"][keys.QUEUE] == wanted


async def test_a_hand_off_takes_the_first_flavor_that_agrees_and_has_no_zero_quota(send):
    async def flavor_for(**settings):
        example = pod("p", labels={"team": "kueue"}, **settings)
        _, answer = await send(admission_review(example))
        if not answer["response"]["allowed"]:
            return answer["response"]["status"]["message"]
        return patched(example, answer["response"])["metadata"]["labels"][KUEUE_QUEUE]

    assert await flavor_for() == await flavor_for(gpu=1) == "reserved"
    assert await flavor_for(cpu=1) == "spot"
    assert await flavor_for(nodeSelector={"karpenter.sh/capacity-type": "spot"}) == "spot"
    assert await flavor_for(nodeSelector={"pool": "spot"}) == "spot"
    assert "no flavor of queue 'kueue' takes this pod" in await flavor_for(cpu=1, gpu=1)


async def test_scope_is_judged_by_the_namespace_as_it_is_now(send):
    assert await routed(send, BARE, namespace="just-labelled") != BARE
    assert await routed(send, BARE, namespace="plain") == BARE
    assert await routed(send, BARE, operation="UPDATE") == BARE
    _, answer = await send(admission_review(BARE, "unreadable"))
    assert (answer["response"]["allowed"], answer["response"]["status"]["code"]) == (False, 503)


@pytest.mark.parametrize(
    ("notes", "told"),
    [
        ({keys.GANG_SIZE: "-1"}, keys.GANG_SIZE),
        ({keys.GANG_SIZE: "10001"}, "from 1 to 10000"),
        ({keys.GANG_SIZE: "9" * 5000}, "99..."),
        ({keys.TOPOLOGY_STRATEGY: "[STRICT_PACK]"}, "expected a map"),
        ({keys.TOPOLOGY_STRATEGY: "{rack: ["}, "not valid YAML or JSON"),
        ({keys.TOPOLOGY_STRATEGY: "{rack: STRICT_PACK, rack: PACK}"}, "already given"),
        ({keys.TOPOLOGY_STRATEGY: '{"": "STRICT_PACK"}'}, "is not a node label's key"),
        ({keys.TOPOLOGY_STRATEGY: "{rack: [PACK]}"}, "is not a strategy"),
        ({keys.TOPOLOGY_MEMBERS: "some"}, "Use all or accelerators"),
    ],
)
async def test_a_bad_gang_setting_is_refused_by_name(send, notes, told):
    _, answer = await send(admission_review(build.member("g", 0, 2, notes=notes)))

    message = answer["response"]["status"]["message"]
    assert next(iter(notes)) in message
    assert told in message


def ray_of(groups):
    return build.ray_cluster("many", *groups)


def job_set_of(groups):
    jobs = [
        {
            "name": group["groupName"],
            "replicas": group["replicas"],
            "template": {"spec": {"template": group["template"]}},
        }
        for group in groups
    ]
    metadata = {"name": "many", "annotations": {keys.GANG_SIZE: "all"}}
    kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    return kind | {"metadata": metadata, "spec": {"replicatedJobs": jobs}}


@pytest.mark.parametrize("manifest_of", [ray_of, job_set_of])
async def test_an_owner_with_too_many_kinds_of_pod_has_its_pods_refused(manifest_of):
    async def route(groups):
        [(first, owners), *_] = expand.pods_of(manifest_of(groups), map(str, itertools.count()))

        class WithOwners(Surroundings):
            async def owners(self, namespace, ref):
                return owners

        request = review.Request("call", "CREATE", "managed", "someone", first, {}, False)
        return await pods.route(WithOwners(), request)

    most = [build.ray_group(f"g{cpu}", 1, cpu=cpu) for cpu in range(1, 17)]
    alike, empty = build.ray_group("alike", 1, cpu="2000m"), build.ray_group("empty", 0, cpu=98)
    named = build.ray_group("named", 1, cpu=97)
    named["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "n1"}

    assert keys.GATE in str(await route([*most, alike, empty, named]))
    with pytest.raises(Refusal, match="has 17 kinds of pod, and Berth plans at most 16"):
        await route([*most, build.ray_group("more", 1, cpu=99)])


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"apiVersion": "admission.k8s.io/v1"}'])
async def test_what_is_not_a_review_gets_a_400(send, body):
    status, answer = await send(body)

    assert (status, answer["error"][:17]) == (400, "malformed request")


@given(st.sampled_from([FULL, HANDED_OFF]).map(admission_review).flatmap(fuzz.mangled))
async def test_a_mangled_review_gets_no_500_and_no_patch_that_fails_to_apply(send, body):
    status, answer = await send(copy.deepcopy(body))

    assert status in (200, 400)
    if "patch" in answer.get("response", {}):
        assert patched(body["request"]["object"], answer["response"])["spec"]["schedulerName"]
