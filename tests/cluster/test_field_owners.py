"""A pinned pod loses its managedFields only where no server-side apply would miss them."""

import base64

import pytest

from berth import paths
from berth.manifests.webhooks import rule
from berth.sandbox.nodes import RACK
from berth.tls import certificates
from extender.informers import job_pods
from extender.kube.client import ApiError
from profiles import keys
from tests.support import relays
from tests.support.build import job, pod
from tests.support.cluster import until
from webhook import review
from webhook.patch import Patch

GANG = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: f"{RACK}: STRICT_PACK"}
THEIRS = "example.com/agent"
ADDITIONS = {
    "finalizers": [THEIRS],
    "labels": {THEIRS: "on"},
    "annotations": {THEIRS: "on"},
}


async def start_pinned(cluster):
    await cluster.add_nodes(racks=1, nodes=2, gpus=8)
    example = pod("x", gpu=8, labels={"team": "a"}, notes={"note": "own"})
    await cluster.create(job("train", example, 2, notes=GANG))
    running = await cluster.running("train", 2)
    assert all(job_pods.split(each)[0] for each in running)
    return running[0]


async def apply(cluster, target, **metadata):
    """As a controller would, without force."""
    name = target["metadata"]["name"]
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}"
    params, content_type = {"fieldManager": "agent"}, "application/apply-patch+yaml"
    return (await cluster.client.request("PATCH", path, body, params, content_type))["metadata"]


async def test_a_pod_that_only_its_job_wrote_loses_them_and_takes_applies_as_before(cluster):
    pinned = await start_pinned(cluster)

    assert "managedFields" not in pinned["metadata"]
    assert (await apply(cluster, pinned, labels={THEIRS: "on"}))["labels"][THEIRS] == "on"
    assert (await apply(cluster, pinned))["labels"] == pinned["metadata"]["labels"]
    with pytest.raises(ApiError, match="conflict"):
        await apply(cluster, pinned, labels={"team": "b"})


@pytest.mark.parametrize("field", ADDITIONS)
async def test_what_another_webhook_added_can_still_be_removed_by_its_controller(cluster, field):
    async def add(request):
        patch = Patch(request.object)
        if field == "finalizers":
            patch.append("metadata", field, value=THEIRS)
        else:
            patch.set("metadata", field, THEIRS, value="on")
        return review.Answer(patch.operations)

    async def is_called():
        return THEIRS in (await cluster.dry_run(pod("probe")))["metadata"].get(field, ())

    identity = certificates.for_loopback()
    async with relays.serving(review.handler(add), identity.server_context()) as port:
        hook = {
            "name": "agent.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule("", ["pods"], "CREATE")],
            "namespaceSelector": {
                "matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}
            },
            "clientConfig": {
                "url": f"https://{certificates.LOOPBACK}:{port}/",
                "caBundle": base64.b64encode(identity.authority).decode(),
            },
        }
        await cluster.client.post(
            paths.WEBHOOKS, {"metadata": {"name": "agent"}, "webhooks": [hook]}
        )
        try:
            await until(is_called)
            await start_pinned(cluster)
        finally:
            await cluster.client.delete(f"{paths.WEBHOOKS}/agent")

    for each in cluster.pods("train"):
        assert THEIRS in each["metadata"][field]
        await apply(cluster, each, **{field: ADDITIONS[field]})
        assert THEIRS not in (await apply(cluster, each))[field]
