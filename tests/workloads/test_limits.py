"""The limits on a pod, as the webhook and the informer apply them."""

import math

import pytest

from extender.informers import convert, job_pods
from profiles import limits
from profiles.refusal import Refusal
from profiles.times import rfc_3339
from profiles.workloads.submission import OwnerRef
from tests.support import build
from tests.support.build import REQUIRED, expression, node_affinity, pod


def terms(count):
    return node_affinity(
        *({"matchExpressions": [expression(f"k{n}", "Exists")]} for n in range(count))
    )


def asking(**amounts):
    return {"containers": [{"name": "c", "resources": {"requests": amounts}}]}


AT_THE_LIMIT = {
    "requirements in its node": (100, lambda n: {"affinity": terms(n)}),
    "requirements in its node selector": (
        100,
        lambda n: {"nodeSelector": dict.fromkeys(map(str, range(n)), "")},
    ),
    "values in its required node": (
        2000,
        lambda n: {
            "affinity": node_affinity(
                {"matchExpressions": [expression("k", "In", *map(str, range(n)))]}
            )
        },
    ),
    "tolerations": (100, lambda n: {"tolerations": [{"key": str(k)} for k in range(n)]}),
    "terms and requirements": (
        100,
        lambda n: {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "k"}] * n}}},
    ),
    "host ports": (
        100,
        lambda n: {"containers": [{"ports": [{"hostPort": p + 1} for p in range(n)]}]},
    ),
    "kinds of resource": (32, lambda n: asking(**{f"example.com/r{k}": "1" for k in range(n)})),
    "volume claims": (64, lambda n: {"volumes": build.mount("c") * n}),
    "terminationGracePeriodSeconds": (
        limits.SECONDS,
        lambda n: {"terminationGracePeriodSeconds": n},
    ),
    "activeDeadlineSeconds": (limits.SECONDS, lambda n: {"activeDeadlineSeconds": n}),
    "limit of 1Ei": (2**60 - 1, lambda n: asking(memory=str(n))),
}


def read(spec, **metadata):
    raw = pod("p")
    raw["spec"] |= spec
    raw["metadata"] |= {"uid": "u", "namespace": "ns", **metadata}
    return convert.pod(raw)


@pytest.mark.parametrize("what", AT_THE_LIMIT)
def test_a_pod_at_a_limit_passes_and_one_past_it_is_refused_by_name(what):
    limit, spec_with = AT_THE_LIMIT[what]
    assert read(spec_with(limit)).obstacle is None

    with pytest.raises(Refusal, match=what):
        limits.check(spec_with(limit + 1))
    assert what in read(spec_with(limit + 1)).obstacle.text


@pytest.mark.parametrize("amount", ["1e2001", "1e999", "9" * 60, "8Ei"])
def test_a_huge_quantity_on_a_pod_that_is_bound_already_counts_as_merely_large(amount):
    found = read(asking(cpu=amount) | {"nodeName": "n"})

    assert dict(found.shape.requests)["cpu"] == 1000 * 2**60


def test_a_grace_period_that_ends_past_the_calendar_is_read():
    deleted = {
        "deletionTimestamp": "292277026596-12-04T15:30:07Z",
        "deletionGracePeriodSeconds": 2**63 - 1,
    }

    found = read({"nodeName": "n"}, **deleted)

    assert (found.grace, found.gone_by, rfc_3339(found.gone_by)) == (limits.SECONDS, math.inf, None)


def test_only_kubernetes_own_job_has_the_tracking_finalizer():
    versions = ("batch/v1", "batch.volcano.sh/v1alpha1")

    assert [job_pods.is_job(OwnerRef(each, "Job", "j", "u")) for each in versions] == [True, False]
