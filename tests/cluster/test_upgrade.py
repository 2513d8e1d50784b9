"""Today's Berth takes over a cluster as release 21079bd left it.

The tests share a sandbox of their own, and each fixture moves it on. So any of them can run alone,
but only in this order. tests/released/README.md describes the cluster.
"""

import asyncio
import base64
import json
import signal
import ssl
import sys

import aiohttp
import pytest

import berth
from berth.sandbox import sandbox
from tests.support import build, outputs
from tests.support.cluster import Cluster, until
from tests.support.observer import Observer, node_of, notes_of
from tests.support.released import left, lost, notes, recorded, stored
from tests.support.restoring import restore

BEFORE, ANSWERS, SIGNALS = recorded("before"), recorded("answers"), recorded("signals")
VERSIONS = {stored(each)["version"]: stored(each) for each in left("ConfigMap")}
JOBS = "/apis/batch/v1/namespaces/lab/jobs"
OWN = "/api/v1/namespaces/berth-system"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
ADMISSION, CLAIM, SUSPENDED = "berth.dev/admission", "berth.dev/claim", "berth.dev/suspended"

SCHEDULER_FILES = {
    "ca.crt": "authorities",
    "tls.crt": "scheduler_certificate",
    "tls.key": "scheduler_key",
}


def rows(answer):
    """The names in each list of an answer."""
    return {
        key: [row.get("name") for row in value if isinstance(row, dict)]
        for key, value in answer.items()
        if isinstance(value, list)
    }


async def comes_to_give(released, read):
    """Returns what `read` gives, once that lacks nothing of `released`."""
    last = []

    async def does():
        last[:] = [await read()]
        return not lost(released, last[0])

    await until(does, lambda: f"gives {lost(released, last[0])}")
    return last[0]


async def is_suspended(cluster, job):
    return (await cluster.client.get(f"{JOBS}/{job}"))["spec"]["suspend"]


@pytest.fixture(scope="module")
async def restored():
    """Berth runs, but no kubelet or kube-scheduler does, so no pod starts or ends."""
    async with sandbox.bare() as box:
        await restore(box, recorded("cluster"), BEFORE["taken_at"])
        observer = Observer(box.client)
        observer.expect(berth.SchedulerConfig.from_dict(VERSIONS[3]["config"]))
        for watch in observer.watches:
            box.tasks.start(watch.run())
            await watch.listed.wait()
        box.processes.log(sandbox.BERTH).touch()
        cluster = Cluster(box, observer, "lab")
        box.launch_berth()
        await box.wait_for_berth()
        yield cluster
        box.processes.check()
        cluster.check_log()


@pytest.fixture(scope="module")
async def settled(restored):
    """Berth has planned each workload."""
    released = {"workloads": BEFORE["status"]["workloads"]}
    await comes_to_give(released, restored.status)
    return restored


@pytest.fixture(scope="module")
async def moving(restored):
    """Pods start and end again."""
    box = restored.box
    box.tasks.start(box.kubelet.run())
    box.follow_scheduler_file()
    await box.wait_for_scheduler()
    await until(lambda: box.client.find("/api/v1/namespaces/lab/serviceaccounts/default"))
    return restored


@pytest.fixture(scope="module")
async def busy(moving):
    """Today's Berth has repaired a gang, preempted a Job, ended another at its run-time limit and
    asked for nodes."""
    small = {"team": "small"}
    await moving.running("pinned", 2)
    await moving.create(
        build.member("mending", 3, 2, gpu=1, priority=20, labels=small),
        build.pod("grown", gpu=8, labels={"team": "grow"}),
    )
    await moving.running("mending", 2)
    await moving.create(build.pod("pushy", gpu=6, priority=9, labels=small))
    await moving.client.patch(f"{JOBS}/timed", {"spec": {"suspend": False}})
    await moving.running("pushy")
    await until(lambda: is_suspended(moving, "timed"))
    return moving


# As it was left.


async def test_usage_and_each_workload_are_as_they_were(settled):
    before = BEFORE["status"]

    status = await outputs.answer(settled, "berth status -o json")

    assert lost(before, status) == []
    cohorts = list(dict.fromkeys(row["cohort"] for row in before["queues"] if row["cohort"]))
    assert rows(status) == rows(before) | {"cohorts": cohorts, "reservations": []}
    assert lost(before["queues"], status["queues"], values=True) == []
    facts = ("name", "queue", "priority", "size", "pods", "bound", "topology_assignments")
    workloads = [{key: row[key] for key in facts} for row in before["workloads"]]
    assert lost(workloads, status["workloads"], values=True) == []
    assert (await settled.workload("huge"))["reason"].startswith("cannot fit even when idle")


@pytest.mark.parametrize("asked", ANSWERS["questions"], ids=lambda asked: asked["id"])
async def test_an_answer_has_every_key_that_it_had(settled, asked):
    answer = await outputs.answer(settled, asked["question"], asked["given"])

    assert lost(asked["answer"], answer) == []
    if isinstance(answer, dict):
        assert rows(asked["answer"]).items() <= rows(answer).items()


async def test_a_map_that_the_caller_knows_is_not_sent_again(settled):
    drawn = await outputs.answer(settled, "GET /api/map")

    assert await settled.read(f"/api/map?known={drawn['digest']}") == ""


async def test_each_version_lists_and_opens_whole(restored):
    client = berth.Client(kubeconfig=restored.box.kubeconfig, context="sandbox")

    listed = await asyncio.to_thread(client.list_config_versions)

    assert [(each.version, each.is_active) for each in listed] == [
        (3, True),
        (2, False),
        (1, False),
    ]
    for each in listed:
        record = VERSIONS[each.version]
        opened = await asyncio.to_thread(client.get_config, each.version)
        assert (opened.created_at, opened.creator_id) == (record["created_at"], "sandbox-admin")
        assert opened.config.to_dict() == opened.to_dict()["config"] == record["config"]


async def test_an_owner_stays_suspended_while_its_pod_is_ending(settled):
    assert await is_suspended(settled, "paused")
    assert len(settled.pods("paused")) == 1


# Once pods start and end again.


async def test_the_pinned_gang_starts_on_its_pins(moving):
    def pin(pod):
        affinity = pod["spec"]["affinity"]["nodeAffinity"][build.REQUIRED]
        return affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]

    running = await moving.running("pinned", 2)

    pins = {pod["metadata"]["uid"]: pin(pod) for pod in left("Pod", "pinned")}
    assert {pod["metadata"]["uid"]: node_of(pod) for pod in running} == pins


async def test_the_half_done_preemption_completes_for_its_claimant(moving):
    await moving.running("urgent")
    await until(lambda: not moving.pods("victim"))

    await moving.uses({"b": {"gpu": 4}}, "evict")
    # It has the higher priority, and would have fitted in the victims' room.
    await moving.waits("rival", "no room")
    assert moving.bound("rival") == []


async def test_a_preempted_owner_is_resumed_and_keeps_its_place_in_line(moving):
    [old] = left("Pod", "paused")
    await moving.running("rush")
    await until(
        lambda: [p for p in moving.pods("paused") if p["metadata"]["uid"] != old["metadata"]["uid"]]
    )
    # Its new pod is younger than `newer`, and only the note on the Job says that the Job is older.
    await moving.becomes("paused", state="waiting", position=1)

    await moving.finish("rush")

    await moving.running("paused")
    assert moving.bound("newer") == []


async def test_an_owner_that_reached_its_limit_is_left_for_a_person_to_resume(moving):
    await moving.running("pinned", 2)

    ran = await moving.berth("explain", "job/timed", "-n", "lab")

    assert "reached its berth.dev/max-runtime" in ran.err
    assert await is_suspended(moving, "timed")


async def test_work_that_ran_or_waited_is_not_disturbed(moving):
    def facts(pod):
        is_ending = "deletionTimestamp" in pod["metadata"]
        marks = {key: text for key, text in notes_of(pod).items() if key != "berth.dev/reason"}
        return pod["spec"], pod["status"]["phase"], marks, is_ending

    await moving.running("pinned", 2)
    await moving.running("urgent")

    for name in ("running", "placed", "resumed", "mending", "next", "huge", "growing", "fits"):
        for pod in left("Pod", name):
            uid = pod["metadata"]["uid"]
            states = [each for each in moving.observer.history if each["metadata"]["uid"] == uid]
            assert uid in moving.observer.pods
            # The first state is from before Berth started.
            assert [facts(each) for each in states] == [facts(states[0])] * len(states)


# Once today's Berth has decided things of its own.


async def test_a_replacement_joins_the_run_that_the_release_began(busy):
    records = notes(busy.pods("mending"), ADMISSION)

    [released] = notes(left("Pod", "mending"), ADMISSION).values()
    assert [json.loads(each)["run"] for each in records.values()] == [
        json.loads(released)["run"]
    ] * 2


@pytest.mark.parametrize(
    ("key", "released", "today"),
    [
        (ADMISSION, "mending-2", "mending-3"),
        (CLAIM, "growing", "grown"),
        (CLAIM, "rush", "pushy"),
        (SUSPENDED, "resumed", "resumed"),
        (SUSPENDED, "timed", "timed"),
    ],
)
async def test_a_new_record_has_every_key_that_the_release_reads(busy, key, released, today):
    async def written():
        objects = [*busy.observer.history, *await busy.client.items(JOBS)]
        return json.loads(notes(objects, key).get(today, "{}"))

    record = json.loads(notes(recorded("cluster"), key)[released])

    assert (await comes_to_give(record, written))["version"] == record["version"]


async def test_no_quota_node_or_gang_was_overrun(busy):
    assert busy.observer.violations == []


async def test_events_have_the_reasons_that_they_had(busy):
    events = await comes_to_give(SIGNALS["events"], lambda: outputs.events(busy))

    assert lost(SIGNALS["events"], events, values=True) == []


async def test_metrics_have_the_names_and_labels_that_they_had(busy):
    assert lost(SIGNALS["metrics"], await outputs.metrics(busy), values=True) == []


async def test_log_lines_have_the_events_and_keys_that_they_had(busy):
    await until(lambda: busy.log("requeued"))

    assert lost(SIGNALS["log"], outputs.log(busy)) == []


# What an operator may do next.


async def test_each_version_can_be_rolled_back_to(restored):
    for new, old in enumerate(VERSIONS, start=4):
        answer = await outputs.answer(restored, f"berth config rollback --version {old} -o json")

        config_map = await restored.client.get(f"{OWN}/configmaps/berth-config-{new}")
        assert answer["version"] == new
        assert stored(config_map)["config"] == VERSIONS[old]["config"]
        assert lost(VERSIONS[old], stored(config_map)) == []

    assert lost(ANSWERS["rollback"], answer) == []
    [released] = left("ConfigMap", "berth-config-3")
    assert lost(released, config_map) == []
    [released] = left("SchedulerConfiguration")
    resource = await restored.client.get("/apis/berth.dev/v1alpha1/schedulerconfigurations/berth")
    assert lost(released, resource) == []
    assert resource["spec"] == released["spec"]


async def test_bypass_answers_with_every_key_that_it_had(restored):
    for switch in ("on", "off"):
        answer = await outputs.answer(restored, f"berth bypass {switch} -o json")

        assert lost(ANSWERS[f"bypass {switch}"], answer) == []


# As a replica in a cluster, since a standalone server has no keyring.


@pytest.fixture(scope="module")
async def replica(restored, tmp_path_factory):
    """A replica named as the one in the released Lease, with all of its ports on loopback."""
    box, folder, [keyring] = restored.box, tmp_path_factory.mktemp("tls"), left("Secret")
    for file, key in SCHEDULER_FILES.items():
        (folder / file).write_bytes(base64.b64decode(keyring["data"][key]))
    await box.stop_berth()
    # A replica only adds to a registration that someone else owns, as Helm does.
    for name in ("berth", "berth-owners"):
        registration = await box.client.get(f"{WEBHOOKS}/{name}")
        await box.client.delete(f"{WEBHOOKS}/{name}")
        await box.client.post(WEBHOOKS, registration | {"metadata": {"name": name}})
    flags = [f"--{name}-port={port}" for name, port in box.ports.items()]
    flags += ["--pod-name=berth-0", "--pod-ip=127.0.0.1", "--bind-address=127.0.0.1"]
    flags += [f"--extender-url=https://127.0.0.1:{box.ports['extender']}"]
    flags += [f"--kubeconfig={box.kubeconfig}", f"--scheduler-tls-dir={folder}"]
    box.processes.start(sandbox.BERTH, [sys.executable, "-P", "-m", "berth", "serve", *flags])
    await box.wait_for_berth()
    yield restored
    await box.stop_berth(signal.SIGKILL)


async def test_the_keyring_is_reused(replica):
    [released] = left("Secret", "berth-tls")

    share = await until(lambda: replica.client.find(f"{OWN}/secrets/berth-scheduler-tls"))

    keyring = (await replica.client.get(f"{OWN}/secrets/berth-tls"))["data"]
    changed = {key for key, text in released["data"].items() if keyring.get(key) != text}
    # The server's own certificate is renewed after two months.
    assert changed <= {"server_certificate", "server_key"}
    for file, key in SCHEDULER_FILES.items():
        assert base64.b64decode(share["data"][file]).startswith(base64.b64decode(keyring[key]))
    address = "127.0.0.1", replica.box.ports["webhook"]
    served = await asyncio.to_thread(ssl.get_server_certificate, address)
    assert served == base64.b64decode(keyring["server_certificate"]).decode()


async def test_an_older_command_line_finds_the_leader_and_is_let_in(replica):
    lease = await comes_to_give(recorded("lease"), lambda: replica.client.get(LEASE))
    found = lease["metadata"]["annotations"]

    # The port is open to 127.0.0.1 with no key.
    connector = aiohttp.TCPConnector(local_addr=("127.0.0.6", 0))
    async with aiohttp.ClientSession(connector=connector) as http:
        assert found["berth.dev/address"] == replica.box.url("http")
        url = f"{found['berth.dev/address']}/api/identity"
        for headers, status in (({}, 403), ({"Berth-Key": found["berth.dev/key"]}, 200)):
            async with http.get(url, headers=headers) as response:
                assert response.status == status
