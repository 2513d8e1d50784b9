"""What the commands tell someone who may view one namespace, and no more."""

import json
import sys
from pathlib import Path

import aiohttp
import pytest

from berth import paths
from extender.kube.client import ApiError, Client
from profiles import keys
from tests.support import users
from tests.support.build import PREEMPTS, one_queue, pod
from tests.support.cluster import until
from tests.support.commands import berth, run


async def viewer(cluster):
    namespace = cluster.namespace
    kubeconfig = await users.kubeconfig_of(cluster.box, namespace, "ann")
    await cluster.create(users.role_binding("ClusterRole", "view", users.subject(namespace, "ann")))
    async with await Client.connect(kubeconfig) as client:
        await users.until_allowed(client, namespace=namespace, verb="list", resource="pods")
    return kubeconfig


async def test_every_answer_is_whole_and_names_nothing_of_another_namespace(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=8, preemption=PREEMPTS))
    other, kubeconfig = await cluster.other_namespace("true"), await viewer(cluster)
    await cluster.create(pod("first", gpu=8))
    await cluster.running("first")
    await cluster.create(pod("secret-run", gpu=8, priority=5), namespace=other)
    await cluster.running("secret-run")
    await cluster.create(pod("secret-next", gpu=8, priority=5), namespace=other)
    await cluster.create(pod("mine", gpu=8))
    await cluster.waits("mine", "quota")
    urgent = json.dumps(pod("urgent", gpu=8, priority=9)).encode()

    async def ask(*arguments):
        flags = "-n", cluster.namespace, "-o", "json", "--kubeconfig", kubeconfig
        ran = await berth(*arguments, *flags, stdin=urgent)
        assert ran.status == 0, ran.err
        assert "secret" not in ran.out and other not in ran.out
        return json.loads(ran.out)

    [told] = (await ask("explain", "mine"))["workloads"]
    assert told["obstacle"].endswith("In use by (in another namespace) (8)")
    assert (told["ahead"], told["position"]) == (["(in another namespace)"], 2)
    assert told["remedies"][0] == f"set {keys.PRIORITY} to 6, which preempts 1 pod"
    assert [each["pods"] for each in (await ask("check", "-f", "-"))["victims"]] == [1]
    status = await ask("status")
    assert [each["name"] for each in status["workloads"]] == ["mine"]
    assert status["queues"][0]["usage"] == {"any": {"gpu": 8}}
    [past] = (await ask("history"))["runs"]
    assert (past["name"], past["preempted_by"]) == ("first", "(in another namespace)")
    assert {row["namespace"] for row in (await ask("usage"))["rows"]} == {cluster.namespace}

    ran = await berth("status", "-n", other, "--kubeconfig", kubeconfig)
    assert (ran.status, ran.out) == (1, "")
    assert f"you may not list the pods of namespace '{other}'" in ran.err

    await cluster.box.stop_berth()
    ran = await berth("status", "-n", cluster.namespace, "--kubeconfig", kubeconfig)
    assert ran.err.startswith("error: Berth does not answer")


async def test_no_question_is_stored_and_only_the_api_server_gets_an_answer(cluster):
    question = {"apiVersion": keys.API_VERSION, "kind": "Question", "topic": "status"}
    question["metadata"] = {"name": "status"}
    path = paths.QUESTIONS.format(namespace=cluster.namespace)

    async def is_answered():
        return (await cluster.client.post(path, question, {"dryRun": "All"})).get("code") == 200

    await until(is_answered)
    with pytest.raises(ApiError, match="must be a dry run"):
        await cluster.client.post(path, question)
    request = {"uid": "1", "namespace": cluster.namespace, "object": question}
    review = {"apiVersion": "admission.k8s.io/v1", "request": request}
    url = f"https://127.0.0.1:{cluster.box.ports['webhook']}/questions/guess"
    async with aiohttp.ClientSession() as session, session.post(url, json=review, ssl=False) as got:
        assert got.status == 404


async def test_the_commands_work_as_a_plugin_of_kubectl(cluster):
    env = {"PATH": str(Path(sys.executable).parent), "KUBECONFIG": str(cluster.box.kubeconfig)}

    ran = await run(cluster.box.kubectl, "berth", "status", "-o", "json", env=env)

    assert json.loads(ran.out)["workloads"] == []
