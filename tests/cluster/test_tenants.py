"""Each way round the quota, tried by a user who is the admin of a namespace and nothing more."""

import copy

import pytest

from extender.kube.client import ApiError, Client, pod_path
from profiles import keys
from profiles.keys import MAX_RUNTIME, SUSPENDED
from tests.support import build, users
from tests.support.build import config, flavor, gang, member, one_queue, pod, queue, rule
from tests.support.cluster import until
from tests.support.observer import notes_of
from webhook import sanitize

GATES = [{"name": keys.GATE}]
DRY = {"dryRun": "All"}
TWO_TEAMS = config(
    [flavor("any")],
    [queue("rich", {"any": {"gpu": 8}}), queue("main", {"any": {"gpu": 1, "cpu": 4}})],
    [rule("rich", {"team": "rich"}), rule("main", priority_policy={"max": 10})],
)


class Tenant:
    def __init__(self, cluster, client, account):
        self._cluster, self.client, self._account = cluster, client, account

    async def move_into(self, namespace):
        # More than `admin` gives, as with the `pods/*` that many a Role has.
        subresources = [f"pods/{each}" for each in ("resize", "status", "binding")]
        extra = {"apiGroups": [""], "resources": subresources, "verbs": ["*"]}
        everything = {"apiGroups": [keys.GROUP], "resources": ["*"], "verbs": ["*"]}
        await self._cluster.create(
            users.role("extra", extra, everything),
            users.role_binding("Role", "extra", self._account),
            users.role_binding("ClusterRole", "admin", self._account),
            namespace=namespace,
        )
        await users.until_allowed(self.client, namespace=namespace, resource="pods", verb="create")
        return namespace

    async def create(self, example, namespace=None, params=None):
        path = f"/api/v1/namespaces/{namespace or self._cluster.namespace}/pods"
        return await self.client.post(path, example, params)

    async def patch(self, name, patch, subresource="", namespace=None):
        path = pod_path(namespace or self._cluster.namespace, name) + subresource
        return await self.client.patch(path, patch)


@pytest.fixture
async def tenant(cluster):
    kubeconfig = await users.kubeconfig_of(cluster.box, cluster.namespace, "tenant")
    async with await Client.connect(kubeconfig) as client:
        tenant = Tenant(cluster, client, users.subject(cluster.namespace, "tenant"))
        await tenant.move_into(cluster.namespace)
        await cluster.add_nodes(nodes=2, gpus=8)
        await cluster.configure(TWO_TEAMS)
        yield tenant


def refused(why):
    return pytest.raises(ApiError, match=f"ValidatingAdmissionPolicy .*{why}")


async def resizable(cluster, name):
    """The API server resizes a pod only if its kubelet reports what the containers hold."""
    [running] = await cluster.running(name)
    statuses = [each | {"resources": {}} for each in running["status"]["containerStatuses"]]
    path = f"{pod_path(running['metadata']['namespace'], name)}/status"
    return await cluster.client.patch(path, {"status": {"containerStatuses": statuses}})


def notes(changes):
    return {"metadata": {"annotations": changes}}


async def test_a_tenant_removes_its_own_gate_and_not_berths(cluster, tenant):
    await tenant.create(pod("big", gpu=2, schedulingGates=[{"name": "own"}]))

    with refused("only Berth removes the gate"):
        await tenant.patch("big", {"spec": {"schedulingGates": None}})
    await tenant.patch("big", {"spec": {"schedulingGates": GATES}})

    await cluster.waits("big", "quota")


async def test_berths_labels_and_annotations_cannot_be_changed(cluster, tenant):
    await tenant.create(member("g", 0, 1, gpu=1, priority=5, notes={MAX_RUNTIME: "1h"}))
    await cluster.running("g")
    changes = [
        *(notes({key: "rich"}) for key in sanitize.ANNOTATIONS),
        *(notes({key: None}) for key in (keys.ADMISSION, keys.ASKED_PROFILE, MAX_RUNTIME)),
        notes({MAX_RUNTIME: "9h"}),
        notes({keys.GANG_SIZE: "2"}),
        notes(None),
        {"metadata": {"labels": {keys.PRIORITY: "1000"}}},
        {"metadata": {"labels": {keys.GANG: "another"}}},
        {"metadata": {"labels": None}},
    ]

    for change in changes:
        with refused("labels and annotations cannot be changed"):
            await tenant.patch("g-0", change)
    await tenant.patch("g-0", notes({"own": "yes"}))


async def test_a_copy_of_an_admitted_pod_waits_its_turn(cluster, tenant):
    await tenant.create(pod("first", gpu=1))
    [first] = await cluster.running("first")

    await tenant.create(pod("copy", gpu=1, notes=notes_of(first), schedulerName="berth"))

    await cluster.waits("copy", "quota")
    assert keys.ADMISSION not in notes_of(cluster.pod("copy"))


@pytest.mark.parametrize("mode", [None, "observe"])
async def test_marks_do_not_bring_a_pod_in_past_the_webhook(cluster, tenant, mode):
    await tenant.create(pod("first", gpu=1))
    [first] = await cluster.running("first")
    elsewhere = await tenant.move_into(await cluster.other_namespace(mode))
    gates = [*GATES, {"name": "own"}]

    gated = await tenant.create(pod("gated", gpu=1, schedulingGates=gates), elsewhere)
    bound = pod("bound", gpu=1, notes=notes_of(first), nodeName="node-2")
    bound = await tenant.create(bound, elsewhere)

    assert (gated["spec"]["schedulingGates"], notes_of(bound)) == ([{"name": "own"}], {})
    with refused("labels and annotations cannot be changed"):
        await tenant.patch("bound", notes(notes_of(first)), namespace=elsewhere)
    await cluster.running("bound")
    assert await cluster.usage() == {"any": {"gpu": 1, "cpu": 0}}


async def test_relabelling_after_admission_frees_no_quota_even_after_a_restart(cluster, tenant):
    await tenant.create(pod("first", gpu=1))
    await cluster.running("first")
    await tenant.create(pod("second", gpu=1))

    await tenant.patch("first", {"metadata": {"labels": {"team": "rich"}}})
    await cluster.restart_berth()

    await cluster.waits("second", "quota")
    assert await cluster.usage("rich") == {"any": {"gpu": 0}}


async def test_a_waiting_pod_takes_no_priority_along_into_a_stricter_queue(cluster, tenant):
    await tenant.create(pod("climber", gpu=8, cpu=999, priority=900, labels={"team": "rich"}))
    await cluster.becomes("climber", queue="rich", priority=900)

    await tenant.patch("climber", {"metadata": {"labels": {"team": None}}})
    await cluster.restart_berth()

    await cluster.becomes("climber", queue="main", priority=10)


async def test_joining_another_queues_gang_brings_none_of_its_quota(cluster, tenant):
    await cluster.create(*gang("theirs", 2, gpu=1, labels={"team": "rich"}))
    await cluster.running("theirs", 2)

    await tenant.create(member("theirs", "guest", 2, gpu=2))
    await cluster.create(member("mixed", 0, 2, gpu=2, labels={"team": "rich"}))
    await tenant.create(member("mixed", "guest", 2, gpu=2))

    await cluster.waits("theirs", "queue 'main'")
    await cluster.waits("mixed", "disagree on queue")
    assert await cluster.usage("rich") == {"any": {"gpu": 2}}


async def test_naming_berths_priority_class_gives_no_priority(cluster, tenant):
    pushy = pod("pushy", priorityClassName=keys.priority_class(1000))
    posing = pod("pushy", notes={keys.ASKED_PROFILE: ""}, **pushy["spec"])
    elsewhere = await tenant.move_into(await cluster.other_namespace())

    with pytest.raises(ApiError, match="allows 0 to 10"):
        await tenant.create(pushy)
    for example in (pushy, posing):
        with refused("are for pods that Berth manages"):
            await tenant.create(example, elsewhere)
    modest = pod("modest", priorityClassName=keys.priority_class(10), schedulerName="berth")
    assert (await tenant.create(modest, elsewhere, DRY))["spec"]["priority"] == 10


async def test_posing_as_a_daemon_sets_or_a_mirror_pod_gets_past_nothing(cluster, tenant):
    [daemons] = await cluster.create(build.controller("DaemonSet", "agent", pod("x")))
    owner = {key: daemons["metadata"][key] for key in ("name", "uid")}
    owners = {"ownerReferences": [owner | {"apiVersion": "apps/v1", "kind": "DaemonSet"}]}
    poser = pod("poser", gpu=2)
    poser["metadata"] |= owners
    await tenant.create(pod("plain", gpu=1))

    await tenant.create(poser)

    await cluster.waits("poser", "quota")
    with refused("cannot be given to a DaemonSet"):
        await tenant.patch("plain", {"metadata": owners})
    mirror = pod("static", gpu=2, nodeName="node-1", notes={"kubernetes.io/config.mirror": "1"})
    with pytest.raises(ApiError, match="past Berth's quotas"):
        await tenant.create(mirror)


async def test_a_tenants_daemon_set_may_request_nothing_and_carry_no_marks(cluster, tenant):
    path = f"/apis/apps/v1/namespaces/{cluster.namespace}/daemonsets"
    hungry = build.controller("DaemonSet", "agent", pod("x", gpu=8))
    marked = build.controller("DaemonSet", "agent", pod("x", notes={keys.ASKED_PROFILE: ""}))

    with refused("no quota covers a DaemonSet's pods"):
        await tenant.client.post(path, hungry)
    await tenant.client.post(path, marked)
    with refused("no quota covers a DaemonSet's pods"):
        await tenant.client.patch(f"{path}/agent", {"spec": hungry["spec"]})

    async def is_told():
        events = await cluster.client.items(f"/api/v1/namespaces/{cluster.namespace}/events")
        return any("does not manage DaemonSet" in each["message"] for each in events)

    await until(is_told)
    await cluster.client.delete(f"{path}/agent")
    assert cluster.pods("agent") == []


async def test_a_pod_may_shrink_in_place_and_not_grow(cluster, tenant):
    sidecar = build.container("side", cpu=1, memory="1Gi", restartPolicy="Always")
    await tenant.create(pod("elastic", cpu=2, memory="1Gi", initContainers=[sidecar]))
    running = await resizable(cluster, "elastic")

    async def resize(field, **amounts):
        [container] = copy.deepcopy(running["spec"][field])
        for side in container["resources"].values():
            side |= amounts
        await tenant.patch("elastic", {"spec": {field: [container]}}, "/resize")

    for field, amounts in (
        ("containers", {"cpu": "2001m"}),
        ("containers", {"cpu": "1", "memory": "1025Mi"}),
        ("initContainers", {"cpu": "60"}),
    ):
        with refused("cannot grow in place"):
            await resize(field, **amounts)
    await resize("containers", cpu="500m")
    await cluster.uses({"any": {"gpu": 0, "cpu": 1.5}})


async def test_a_tenant_cannot_bind_a_pod_itself(cluster, tenant):
    await cluster.configure(one_queue())
    await tenant.create(pod("shy", affinity=build.affinity("podAffinity", {"no": "such"})))
    await until(lambda: cluster.pods("shy") and "schedulingGates" not in cluster.pod("shy")["spec"])
    binding = {"metadata": {"name": "shy"}, "target": {"kind": "Node", "name": "node-1"}}

    with refused("only a scheduler binds"):
        await tenant.client.post(f"{pod_path(cluster.namespace, 'shy')}/binding", binding)


async def test_the_age_on_a_suspended_owner_may_be_removed_and_not_written(cluster, tenant):
    jobs = f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs"
    job = build.job("train", pod("x"), 1, notes={SUSPENDED: "long ago"}, suspend=True)
    with refused(f"only Berth writes the annotation {SUSPENDED}"):
        await tenant.client.post(jobs, job)
    await cluster.create(job)

    await tenant.client.patch(f"{jobs}/train", notes({"own": "yes"}))
    with refused(SUSPENDED):
        await tenant.client.patch(f"{jobs}/train", notes({SUSPENDED: "longer ago"}))
    await tenant.client.patch(f"{jobs}/train", notes({SUSPENDED: None}))
    with refused(SUSPENDED):
        await tenant.client.patch(f"{jobs}/train", notes({SUSPENDED: "long ago"}))


async def test_an_observed_namespace_refuses_no_change_to_the_users_own_settings(cluster, tenant):
    observed = await tenant.move_into(await cluster.other_namespace("observe"))
    await tenant.create(pod("free", cpu=1, priority=1), observed)
    await resizable(cluster, "free")
    larger = {"spec": {"containers": [build.container(cpu=2)]}}

    await tenant.patch("free", {"metadata": {"labels": {keys.PRIORITY: "9"}}}, namespace=observed)
    resized = await tenant.patch("free", larger, "/resize", observed)

    assert resized["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2"}
