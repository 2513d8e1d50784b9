"""Gangs whose members are real containers."""

from pathlib import Path

import pytest

from berth.sandbox.kubelet import BAD_IMAGE
from profiles import keys
from tests.e2e.node import images
from tests.e2e.node.site import GPUS
from tests.support import build
from tests.support.cluster import until

pytestmark = pytest.mark.timeout(3600)

PROGRAM = Path(__file__).with_name("member.py").read_text()


def running_the_program(pod, *peers, image=images.PYTHON):
    pod["spec"]["containers"][0] |= {"image": image, "command": ["python", "-c", PROGRAM, *peers]}
    return pod


async def start_pair(cluster, name):
    """Starts a Job of two that fills the node. Returns its pods once each has reached the other."""
    hosts = [f"{name}-0", f"{name}-1"]
    spec = {"clusterIP": "None", "selector": {"job-name": name}}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
    member = build.pod("x", gpu=GPUS // 2, subdomain=name)
    member = running_the_program(member, *(f"{host}.{name}" for host in hosts))
    notes = {keys.GANG_SIZE: "all"}
    await cluster.create(
        service, build.job(name, member, 2, notes=notes, completionMode="Indexed", backoffLimit=0)
    )
    return await have_met(cluster, name)


async def have_met(cluster, name):
    pods = sorted(await cluster.running(name, 2), key=lambda pod: pod["spec"]["hostname"])
    wanted = "".join(f"reached {p['spec']['hostname']} at {p['status']['podIP']}\n" for p in pods)
    said = []

    async def have_reached_all():
        said[:] = [await cluster.box.output(pod) for pod in pods]
        return said == [wanted, wanted]

    await until(have_reached_all, lambda: f"each member prints {wanted!r}: {said}")
    return pods


def last_seen(cluster, pod):
    uid = pod["metadata"]["uid"]
    return next(p for p in reversed(cluster.observer.history) if p["metadata"]["uid"] == uid)


async def test_the_members_of_a_gang_reach_each_other_by_name(cluster):
    pods = await start_pair(cluster, "pair")

    assert {pod["spec"]["schedulerName"] for pod in pods} == {"berth"}
    assert len({pod["status"]["podIP"] for pod in pods}) == 2
    await cluster.becomes("pair", state="running")
    await cluster.uses({"any": {"gpu": GPUS}})


async def test_a_preempted_gang_gets_sigterm_and_starts_again_afterwards(cluster):
    victims = await start_pair(cluster, "low")

    await cluster.create(running_the_program(build.pod("urgent", gpu=1, priority=900)))

    await cluster.running("urgent")
    await until(lambda: not {p["metadata"]["uid"] for p in victims} & cluster.observer.pods.keys())
    for victim in victims:
        [container] = last_seen(cluster, victim)["status"]["containerStatuses"]
        ended = container["state"]["terminated"]
        assert (ended["exitCode"], ended["message"]) == (143, "saved on SIGTERM")
    assert await until(lambda: cluster.events("Preempted"))

    await cluster.delete("urgent")

    # With its backoff limit of 0, the Job would have failed if the preemption had counted.
    await have_met(cluster, "low")


async def test_a_gang_with_a_bad_image_is_named_and_gives_way(cluster):
    image = f"localhost/{BAD_IMAGE}:1"
    good, bad = build.gang("sick", 2, gpu=GPUS // 2)
    await cluster.create(running_the_program(good), running_the_program(bad, image=image))

    await cluster.running("sick-0")
    await cluster.waits("sick", f"pod sick-1 cannot start: its image '{image}' cannot be pulled")

    await cluster.create(running_the_program(build.pod("other", gpu=GPUS)))

    await cluster.running("other")
    assert cluster.bound("sick") == []
    assert await until(lambda: cluster.events("ReadyTimedOut"))
