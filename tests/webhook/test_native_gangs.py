"""Kubernetes' own gangs. The sandbox's API server drops their fields, so the webhook is called."""

import copy
import itertools

import pytest

from profiles import keys
from profiles.refusal import Refusal
from profiles.workloads import expand
from tests.support.build import RACK, job, member, pod
from tests.webhook.test_foresight import NothingElse
from tests.webhook.test_hand_off import POLICY
from tests.webhook.test_pods import admission_review, routed, send  # noqa: F401
from webhook import foresight, pods
from webhook.review import Request

GROUP = {"schedulingGroup": {"podGroupName": "g"}}
REF = {"workloadRef": {"name": "w", "podGroup": "g"}}
INDEXED = {"completionMode": "Indexed", "completions": 4}
ALL = {keys.GANG_SIZE: "all"}


@pytest.mark.parametrize("fields", [GROUP, REF])
async def test_a_pod_that_names_a_group_is_refused_whatever_else_it_has(send, fields):  # noqa: F811
    handed_off = pod("p", labels={"team": "kueue"}, **fields)
    for example in (pod("p", **fields), member("g", 0, 2, **fields), handed_off):
        _, answer = await send(admission_review(example))

        message = answer["response"]["status"]["message"]
        assert message.startswith(f"spec.{next(iter(fields))} is for Kubernetes' own gang")
        assert f"Give the size in {keys.GANG_SIZE}" in message


async def test_a_pod_that_berth_does_not_schedule_keeps_its_group(send):  # noqa: F811
    theirs = pod("p", labels={"team": "kueue"}, schedulerName="theirs", **GROUP)

    assert (await routed(send, theirs))["spec"].items() >= GROUP.items()
    assert await routed(send, outside := pod("p", **GROUP), namespace="plain") == outside


async def as_the_job_controller_makes_it(manifest):
    [(raw, owners), *_] = expand.pods_of(manifest, map(str, itertools.count()))
    raw["spec"] |= GROUP
    cluster = foresight.AsIfCreated(POLICY, lambda _: "true", owners)
    request = Request("1", "CREATE", "managed", "someone", raw, {}, False)
    await pods.route(cluster, request)
    assert not (await pods.route(cluster, request._replace(object=copy.deepcopy(raw)))).patch
    return raw


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ({"scheduling": {"schedulingPolicy": {"gang": {}}}, "notes": ALL}, "has spec.scheduling"),
        ({"scheduling": {"schedulingConstraints": {"topology": [{"key": RACK}]}}}, "Remove it"),
        ({"scheduling": {"disruptionMode": {"all": {}}}}, "has spec.scheduling"),
        ({"notes": {"scheduling.k8s.io/group-template-name": "t"}}, "spec.schedulingGroup is for"),
        (INDEXED, "Annotate Job 'j' with berth.dev/gang-size: all"),
    ],
)
async def test_a_job_whose_group_may_ask_for_something_has_its_pods_refused(more, told):
    with pytest.raises(Refusal, match=told):
        await as_the_job_controller_makes_it(job("j", pod("x"), 4, **more))


@pytest.mark.parametrize(
    "more",
    [
        {},
        INDEXED | {"completions": 8},
        INDEXED | {"scheduling": {"schedulingPolicy": {"basic": {}}}},
        INDEXED | {"notes": ALL},
        INDEXED | {"notes": {keys.GANG_SIZE: "1"}},
    ],
)
async def test_a_group_that_nobody_asked_for_is_taken_off_a_jobs_pods(more):
    made = await as_the_job_controller_makes_it(job("j", pod("x"), 4, **more))

    assert "schedulingGroup" not in made["spec"]
    assert made["spec"]["schedulingGates"] == [{"name": keys.GATE}]


async def test_the_user_of_a_job_whose_template_names_a_group_is_warned():
    manifest = job("j", pod("x", **GROUP), 4, notes=ALL)

    found = await foresight.objection_to(POLICY, NothingElse(), "ns", manifest, ())

    assert found.by == foresight.BERTH
    assert "spec.schedulingGroup is for" in found.why
