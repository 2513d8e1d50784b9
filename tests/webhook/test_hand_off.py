"""What the webhook writes on a gang's pods for Kueue, KAI and node autoscalers."""

import copy
import itertools
import json

import pytest

from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads import expand
from tests.support.build import RACK, ZONE, config, flavor, job, member, pod, queue, rule
from tests.webhook.test_pods import Surroundings
from tests.workloads.manifests import example, led_by_a_ready_leader
from webhook import pods
from webhook.review import Request

SYSTEMS = {"kueue": keys.KUEUE_QUEUE, "kai": keys.KAI_QUEUE}
CONFIG = config(
    [
        flavor(name, advanced_instance_config={"metadata": {"labels": {label: "theirs"}}})
        for name, label in SYSTEMS.items()
    ],
    [queue("main", {}), *(queue(name, {name: {"gpu": None}}) for name in SYSTEMS)],
    [
        *(rule(name, {"team": name}) for name in SYSTEMS),
        rule("kai", {"profile": "zone-spread"}),
        rule("main"),
    ],
)
POLICY = Policy(SchedulerConfig.from_dict(CONFIG))


async def routed(manifest, team=None, first_uid=0):
    """Returns its pods as they are stored. A second call must leave each as it is."""
    manifest["metadata"].setdefault("labels", {}).update({"team": team} if team else {})
    made = expand.pods_of(manifest, map(str, itertools.count(first_uid)))
    for raw, chain in made:

        class Cluster(Surroundings):
            _policy = POLICY

            async def owners(self, namespace, ref, chain=chain):
                return chain

        request = Request("1", "CREATE", "managed", "someone", raw, {}, False)
        await pods.route(Cluster(), request)
        assert not (await pods.route(Cluster(), request._replace(object=copy.deepcopy(raw)))).patch
    return [raw for raw, _ in made]


def gang_job(topology=None, size="all", **more):
    notes = {keys.GANG_SIZE: size} | more.pop("notes", {})
    notes |= {keys.TOPOLOGY_STRATEGY: json.dumps(topology)} if topology else {}
    return job("j", pod("x", gpu=1), 4, notes=notes, **more)


@pytest.mark.parametrize(
    ("topology", "key", "label"),
    [
        ({RACK: "STRICT_PACK"}, keys.KUEUE_REQUIRED, RACK),
        ({"zone": "STRICT_PACK", RACK: "PACK"}, keys.KUEUE_REQUIRED, ZONE),
        ({RACK: "PACK"}, keys.KUEUE_PREFERRED, RACK),
    ],
)
async def test_a_gang_reaches_kueue_as_a_pod_group_with_its_topology(topology, key, label):
    made = [each["metadata"] for each in await routed(gang_job(topology), "kueue")]
    [again, *_] = await routed(gang_job(topology), "kueue", first_uid=100)

    [name] = {each["labels"][keys.KUEUE_GROUP] for each in made}
    assert name != again["metadata"]["labels"][keys.KUEUE_GROUP]
    for notes in (each["annotations"] for each in made):
        assert {k: v for k, v in notes.items() if k.startswith("kueue")} == {
            keys.KUEUE_GROUP_SIZE: "4",
            key: label,
        }


async def test_workers_that_wait_for_their_leader_reach_kueue_as_a_group_without_it():
    made = await routed(led_by_a_ready_leader({keys.GANG_SIZE: "all"}), "kueue")

    sizes = [each["metadata"]["annotations"].get(keys.KUEUE_GROUP_SIZE) for each in made]
    assert sizes == [None, "2", "2"]


async def test_an_owner_that_kueue_admits_itself_gets_no_pod_group():
    [first, *_] = await routed(gang_job(labels={keys.KUEUE_QUEUE: "theirs"}), "kueue")

    assert keys.KUEUE_GROUP not in first["metadata"]["labels"]


@pytest.mark.parametrize(
    ("team", "manifest", "told"),
    [
        ("kueue", gang_job({RACK: "STRICT_SPREAD"}), "has no STRICT_SPREAD"),
        ("kueue", gang_job({RACK: "STRICT_PACK", ZONE: "STRICT_PACK"}), "one real node label"),
        ("kueue", gang_job(size="2"), "deletes the pods of a group past its size"),
        ("kueue", example("sparkapplication"), "alike and start together"),
        ("kueue", led_by_a_ready_leader(), "alike and start together"),
        ("kueue", pod("p", labels={"scheduling.x-k8s.io/pod-group": "g"}), "reads no PodGroup"),
        (
            "kueue",
            gang_job({RACK: "STRICT_PACK"}, labels={keys.KUEUE_QUEUE: "theirs"}),
            "reads its owner's pod templates",
        ),
        ("kai", gang_job(), "does not read this gang's size"),
        ("kai", pod("p", labels={"scheduling.x-k8s.io/pod-group": "g"}), "this gang's size"),
        ("kai", example("tfjob"), "does not read this gang's topology"),
    ],
)
async def test_a_gang_that_the_other_system_would_break_is_refused(team, manifest, told):
    with pytest.raises(Refusal, match=told):
        await routed(manifest, team)


@pytest.mark.parametrize(
    ("manifest", "team", "scheduler"),
    [
        (pod("p", gpu=8), "kai", "kai-scheduler"),
        (pod("p", gpu=8, schedulerName="zone-spread"), None, "kai-scheduler"),
        (pod("p", gpu=8, schedulerName="runai-scheduler"), "kai", "runai-scheduler"),
        (gang_job(notes={keys.KAI_SIZE: "4"}), "kai", "kai-scheduler"),
        (pod("p", gpu=8), "kueue", "berth"),
    ],
)
async def test_a_pod_that_is_handed_to_kai_names_its_scheduler(manifest, team, scheduler):
    [first, *_] = await routed(manifest, team)

    assert first["spec"]["schedulerName"] == scheduler


async def test_autoscalers_are_told_to_leave_a_gang_whole_unless_its_user_says_otherwise():
    karpenter, autoscaler = pods.NOT_TO_BE_MOVED

    async def told(manifest):
        notes = (await routed(manifest))[0]["metadata"]["annotations"]
        return notes.get(karpenter), notes.get(autoscaler)

    assert await told(member("g", 0, 2)) == ("true", "false")
    assert await told(example("sparkapplication")) == ("true", "false")
    assert await told(member("g", 0, 2, notes={autoscaler: "true"})) == ("true", "true")
    assert await told(pod("alone")) == (None, None)
