"""Which of an owner's pods are tried for the warning."""

import pytest

from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.workloads import expand
from profiles.workloads.kinds import BUILT_IN
from tests.support import build
from tests.support.build import job, pod, ray_cluster, ray_group
from tests.workloads.manifests import documents
from webhook import foreseen_pods, foresight
from webhook.review import Unavailable

POLICY = Policy(SchedulerConfig.from_dict(build.one_queue()))


class NothingElse:
    """A cluster with no object that bears on a pod."""

    async def with_runtime(self, namespace, owner):
        return owner

    async def priority_class(self, name):
        raise Unavailable("no answer")

    async def resource_quotas(self, namespace):
        return []


async def objection(owner):
    return await foresight.objection_to(POLICY, NothingElse(), "ns", owner, ())


def job_set(*templates, replicas):
    jobs = [
        {"name": f"j{number}", "replicas": replicas, "template": job("", each, 500)}
        for number, each in enumerate(templates)
    ]
    kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    return kind | {"metadata": {"name": "set"}, "spec": {"replicatedJobs": jobs}}


async def test_a_faulty_template_is_found_behind_any_number_of_sound_replicas():
    faulty = pod("x", notes={keys.MAX_RUNTIME: "90"})
    ray = ray_cluster("ray", ray_group("many", 3000), ray_group("last", 1), enabled=False)
    assert await objection(ray) is None
    ray["spec"]["workerGroupSpecs"][1]["template"] = build.template(faulty)

    for owner in (ray, job_set(pod("x"), faulty, replicas=300)):
        by, why, is_to_first = await objection(owner)
        assert (by, keys.MAX_RUNTIME in why, is_to_first) == ("Berth", True, False)


async def test_nothing_is_said_of_a_class_that_cannot_be_read():
    assert await objection(job("j", pod("x", priorityClassName="own"), 1)) is None


@pytest.mark.parametrize(
    "name", ["job", "jobset", "raycluster", "rayjob", "daskcluster", "leaderworkerset", "mpijob"]
)
def test_the_pods_that_are_tried_have_every_spec_of_those_that_are_made(name):
    owner = documents(name)[-1]
    made = expand.pods_of(owner, map(str, range(1000)))

    tried = [each for each in foreseen_pods.of(owner, (), BUILT_IN) if each]

    def kinds_of(pods):
        return {
            (repr(pod["spec"]), *(each.ref[:3] for each in owners[-1:])) for pod, owners in pods
        }

    assert kinds_of(tried) == kinds_of(made)
    assert len(tried) < len(made)
