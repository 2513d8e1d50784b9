"""A new configuration, while work runs and waits."""

from berth import paths
from berth.config import apply
from berth.sandbox.sandbox import BERTH_SCHEDULER
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from tests.support import build
from tests.support.build import config, flavor, gang, one_queue, pod, queue, rule
from tests.support.cluster import until
from tests.support.observer import node_of, notes_of

TRAINING = build.gang_profile("training", topologyStrategy=build.ONE_RACK)


def scheduler_pid(cluster):
    return cluster.box.processes.running[BERTH_SCHEDULER].pid


def rendered_profiles(cluster):
    return {
        each["schedulerName"] for each in (cluster.box.scheduler_file or {}).get("profiles", ())
    }


def team(name, quota, **more):
    return config([flavor("any")], [queue(name, {"any": {"gpu": quota}})], [rule(name, **more)])


async def test_renaming_shrinking_and_removing_a_queue_evict_nothing(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(team("team-a", 2, priority_policy={"default": 20}))
    await cluster.create(*gang("old", 2, gpu=1), pod("waiting", gpu=3), pod("last", gpu=3))
    await cluster.running("old", 2)
    await cluster.waits("waiting", "queue 'team-a'")

    await cluster.configure(
        team("team-a:v2", 5, profile="zone-spread", priority_policy={"min": 90})
    )

    [moved] = await cluster.running("waiting")
    assert notes_of(moved)[keys.QUEUE] == "team-a:v2"
    assert (moved["spec"]["priority"], moved["spec"]["schedulerName"]) == (20, "berth")
    await until(lambda: notes_of(cluster.pod("last"))[keys.QUEUE] == "team-a:v2")
    assert (await cluster.workload("old"))["queue"] == "team-a:v2"

    await cluster.configure(team("team-a:v2", 1))
    assert await cluster.usage("team-a:v2") == {"any": {"gpu": 5}}
    await cluster.configure(team("team-b", 8, labels={"team": "b"}))
    await cluster.waits("last", "no scheduling rule matches")

    await cluster.configure({})
    await cluster.running("last")
    assert len(cluster.bound("old", "waiting")) == 3
    assert not any("deletionTimestamp" in state["metadata"] for state in cluster.observer.history)


async def test_the_scheduler_restarts_only_when_its_file_differs_and_loses_no_pod(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=4))
    await tap.connect()
    tap.stall_bind("held-1")
    before = scheduler_pid(cluster)

    await cluster.configure(one_queue(gpu=8))
    await cluster.restart_berth()
    await cluster.box.wait_for_scheduler()
    assert scheduler_pid(cluster) == before

    await cluster.create(*gang("held", 2, gpu=1))
    await until(lambda: tap.held() == {"held-0"})
    await apply.apply(cluster.client, SchedulerConfig.from_dict(one_queue(profiles=[TRAINING])))
    await cluster.create(pod("at-once", gpu=1, schedulerName="training"))

    await cluster.running("held", 2)
    await cluster.running("at-once")
    assert scheduler_pid(cluster) != before


async def test_a_scheduler_deployment_is_rolled_only_when_its_file_differs(cluster):
    deployment = build.controller("Deployment", paths.SCHEDULER, pod("x"), replicas=0)
    await cluster.create(deployment, namespace=keys.OWN_NAMESPACE)

    async def template_after(settings):
        await cluster.configure(settings)
        return (await cluster.client.get(f"{paths.DEPLOYMENTS}/{paths.SCHEDULER}"))["spec"][
            "template"
        ]

    first = await template_after(one_queue(gpu=1, profiles=[TRAINING]))

    assert await template_after(one_queue(gpu=2, profiles=[TRAINING])) == first
    assert await template_after(one_queue(gpu=2)) != first


async def test_a_removed_profile_is_rendered_until_its_waiting_pods_are_gone(cluster):
    await cluster.add_nodes(racks=2, gpus=4)
    await cluster.configure(one_queue(gpu=0, profiles=[TRAINING]))
    await cluster.create(*gang("old", 6, gpu=1, schedulerName="training"))

    await cluster.configure(one_queue(gpu=8))
    await cluster.restart_berth()
    await cluster.box.wait_for_scheduler()

    assert "training" in rendered_profiles(cluster)
    assert "name a profile" in await cluster.refusal(pod("new", schedulerName="training"))
    await cluster.waits("old", f"in one {build.RACK}")
    await cluster.add_nodes("large", racks=1, gpus=8)
    await cluster.running("old", 6)
    await until(lambda: rendered_profiles(cluster) and "training" not in rendered_profiles(cluster))


async def test_a_flavors_metadata_is_patched_on_and_wins_where_kubernetes_allows(cluster):
    await cluster.add_nodes("plain", gpus=8, labels={"pool": "plain"})
    await cluster.add_nodes("special", gpus=8, labels={"pool": "special"})
    toleration = {"key": "dedicated", "operator": "Exists"}
    extras = {
        "metadata": {"labels": {"cost": "flavor"}, "annotations": {"a/b": "<i>~1</i>"}},
        "spec": {"nodeSelector": {"pool": "special"}, "tolerations": [toleration]},
    }
    flavors = [flavor("special", advanced_instance_config=extras), flavor("other")]
    await cluster.configure(
        config(flavors, [queue("main", {"special": {"gpu": 8}, "other": {"gpu": 8}})])
    )
    own = {"labels": {"cost": "pod", "own": "kept"}, "notes": {"a/b": "pod"}}

    await cluster.create(
        pod("open", gpu=1, **own), pod("pinned", gpu=1, nodeSelector={"pool": "plain"})
    )

    [patched] = await cluster.running("open")
    assert patched["metadata"]["labels"] == {"cost": "flavor", "own": "kept"}
    assert notes_of(patched)["a/b"] == "<i>~1</i>"
    assert (patched["spec"]["nodeSelector"], node_of(patched)) == ({"pool": "special"}, "special-1")
    assert toleration in patched["spec"]["tolerations"]
    # A node selector cannot be overwritten, so that flavor is not for this pod.
    [pinned] = await cluster.running("pinned")
    assert (notes_of(pinned)[keys.FLAVOR], node_of(pinned)) == ("other", "plain-1")


async def test_a_capacity_reservation_keeps_pods_on_its_nodes_under_the_quota(cluster):
    await cluster.add_nodes("free", gpus=8)
    await cluster.add_nodes(
        "aws", gpus=8, labels={"karpenter.k8s.aws/capacity-reservation-id": "cr-1"}
    )
    await cluster.add_nodes("gcp", gpus=8, labels={"cloud.google.com/reservation-name": "block"})
    aws = {"CapacityReservationTarget": {"CapacityReservationId": "cr-1"}}
    gcp = {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "values": ["projects/p/reservations/block"],
    }
    flavors = [
        flavor("aws", advanced_instance_config={"CapacityReservationSpecification": aws}),
        flavor(
            "gcp", advanced_instance_config={"instance_properties": {"reservationAffinity": gcp}}
        ),
    ]
    await cluster.configure(
        config(flavors, [queue("main", {"aws": {"gpu": 2}, "gcp": {"gpu": 1}})])
    )

    await cluster.create(*(pod(f"job-{i}", gpu=1) for i in range(4)))

    await cluster.running("job", 3)
    await cluster.waits("job-3", "too little of it free")
    assert cluster.nodes_of("job") == {"aws-1": 2, "gcp-1": 1}


async def test_a_flavor_with_a_queue_label_hands_its_pods_over_as_they_are_created(cluster):
    await cluster.add_nodes(gpus=8)
    labels = {"kueue": "kueue.x-k8s.io/queue-name", "kai": "kai.scheduler/queue"}
    flavors = [
        flavor(name, advanced_instance_config={"metadata": {"labels": {key: "batch"}}})
        for name, key in labels.items()
    ]
    queues = [queue(name, {name: {"gpu": 1}}) for name in labels]
    await cluster.configure(config(flavors, queues, [rule(n, {"team": n}) for n in labels]))

    kueue, kai = await cluster.create(
        build.member("for-kueue", 0, 9, gpu=4, labels={"team": "kueue"}),
        pod("for-kai", gpu=4, labels={"team": "kai"}, schedulerName="kai-scheduler"),
    )

    for created, key in zip((kueue, kai), labels.values(), strict=True):
        assert created["metadata"]["labels"][key] == "batch"
        assert "schedulingGates" not in created["spec"]
    assert kai["spec"]["schedulerName"] == "kai-scheduler"
    await cluster.running("for-kueue")
    assert await cluster.usage("kueue") == {"kueue": {"gpu": 0}}
