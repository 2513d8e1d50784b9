"""Users with no more rights than a test gives them, and servers with a part of them broken."""

import sys
from contextlib import asynccontextmanager
from functools import partial

from berth.sandbox.sandbox import BERTH
from extender.kube.client import Client
from tests.support.cluster import until

RBAC = "rbac.authorization.k8s.io"


def subject(namespace, name):
    return {"kind": "ServiceAccount", "namespace": namespace, "name": name}


def role(name, *rules):
    return {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules}


def role_binding(kind, name, who):
    head = {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": {"name": name}}
    return head | {"roleRef": {"apiGroup": RBAC, "kind": kind, "name": name}, "subjects": [who]}


async def token_of(client, namespace, name):
    """Creates the service account."""
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    await client.post(accounts, {"metadata": {"name": name}})
    return (await client.post(f"{accounts}/{name}/token", {"spec": {}}))["status"]["token"]


async def kubeconfig_of(box, namespace, name):
    token = await token_of(box.client, namespace, name)
    return box.control_plane.kubeconfig_with(f"{namespace}-{name}", token)


async def until_allowed(client, **attributes):
    async def is_allowed():
        reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = await client.post(reviews, {"spec": {"resourceAttributes": attributes}})
        return review["status"]["allowed"]

    await until(is_allowed)


async def relaunch_after(box, code):
    """Starts the sandbox's Berth again, in a Python that first runs the code."""
    command = box.processes.running[BERTH].args
    await box.stop_berth()
    script = f"{code}\nfrom berth.cli import main\nmain()"
    arguments = command[command.index("serve") :]
    box.processes.start(BERTH, [sys.executable, "-P", "-c", script, *arguments])
    await box.wait_for_berth()


@asynccontextmanager
async def tenant(cluster, name, *rules):
    """Yields the client of someone who may edit the test's namespace, with `name` and `create`."""
    who = subject(cluster.namespace, name)
    kubeconfig = await kubeconfig_of(cluster.box, cluster.namespace, name)
    kinds = {
        "": ["pods"],
        "batch": ["jobs", "cronjobs"],
        "apps": ["deployments"],
        "ray.io": ["rayjobs"],
    }
    edits = [{"apiGroups": [g], "resources": r, "verbs": ["*"]} for g, r in kinds.items()]
    await cluster.create(role(name, *edits, *rules), role_binding("Role", name, who))
    async with await Client.connect(kubeconfig) as client:
        await until_allowed(client, namespace=cluster.namespace, verb="create", resource="pods")
        client.kubeconfig, client.name = (
            kubeconfig,
            f"system:serviceaccount:{cluster.namespace}:{name}",
        )
        client.create = partial(_create_as, cluster, client)
        yield client


async def _create_as(cluster, client, manifest):
    collection = await cluster.collection(manifest)
    created = await client.post(collection, manifest)
    cluster.remove_later(f"{collection}/{created['metadata']['name']}")
    return created
