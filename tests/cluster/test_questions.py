"""What `kubectl describe`, `berth explain`, `berth check` and a dry run say."""

import json
import random
import time
from collections import Counter

import pytest
import yaml

from berth import lease
from berth.errors import BerthError
from berth.sandbox.nodes import RACK
from profiles import keys
from tests.cluster.test_workloads import GANGS, example
from tests.support import build
from tests.support.build import (
    ONE_RACK,
    PREEMPTS,
    config,
    flavor,
    gang,
    job,
    one_queue,
    pod,
    queue,
    rule,
)
from tests.support.cluster import until
from tests.support.commands import berth
from tests.support.observer import notes_of

IN_ONE_RACK = {keys.GANG_SIZE: "all", keys.TOPOLOGY_STRATEGY: json.dumps(ONE_RACK)}


async def check(cluster, *manifests):
    leader = await lease.require_holder(cluster.client)
    return await leader.post("/api/check", {"namespace": cluster.namespace, "manifests": manifests})


async def explain(cluster, name):
    leader = await lease.require_holder(cluster.client)
    answer = await leader.get("/api/explain", {"namespace": cluster.namespace, "name": name})
    return answer["workloads"][0]


async def stuck_job(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    policy = {"default": 20, "max": 60, "on_violation": "force_update"}
    rules = [rule("main", {"team": "x"}), rule("main", priority_policy=policy)]
    await cluster.configure(one_queue(gpu=32) | {"scheduling_rules": rules})
    busy = (pod(f"busy-{r}", gpu=n, nodeSelector={RACK: r}) for r, n in (("r1", 8), ("r2", 4)))
    await cluster.create(*busy)
    await cluster.running("busy", 2)
    await cluster.create(job("train", pod("x", gpu=4, priority=90), 4, notes=IN_ONE_RACK))
    await cluster.waits("train", "no room")


async def test_no_reason_is_written_on_a_pod_before_it_has_waited_a_second(cluster):
    await cluster.configure(one_queue(gpu=8))
    await cluster.create(pod("early", gpu=1))
    await cluster.waits("early", "no node")
    began = time.monotonic()

    await cluster.create(pod("late", gpu=1))

    await until(lambda: keys.REASON in notes_of(cluster.pod("late")))
    assert time.monotonic() - began >= 1


async def test_kubectl_describe_says_why_it_waits_once_and_then_that_it_started(cluster):
    await stuck_job(cluster)
    why = f"no room for 4 x (4 nvidia.com/gpu) of flavor 'any' in one {RACK}"
    told = f"queue 'main': {why}"

    async def have(reason, count):
        return len(await cluster.events(reason)) == count

    await until(lambda: all(keys.REASON in notes_of(each) for each in cluster.pods("train")))
    await until(lambda: have("Waiting", 2))
    first, *_, other = sorted(each["metadata"]["name"] for each in cluster.pods("train"))
    for what, shown in (("job/train", told), (f"pod/{first}", told), (f"pod/{other}", why)):
        assert shown in (await cluster.kubectl("describe", what, "-n", cluster.namespace)).out

    # Churn and a restart change no reason. A last pod's reason shows that they have been taken in.
    await cluster.create(pod("churn", gpu=1))
    await cluster.running("churn")
    await cluster.delete("churn")
    await cluster.restart_berth()
    await cluster.create(pod("last", gpu=9))
    await until(lambda: have("Waiting", 3))
    counts = {name: len(each) for name, each in (await cluster.events("Waiting")).items()}
    assert counts == {"train": 1, first: 1, "last": 1}

    await cluster.delete("busy-r2")
    assert not any(keys.REASON in notes_of(each) for each in await cluster.running("train", 4))

    # Events are written in order, so the lone pod's shows that the gangs' are all there.
    await cluster.create(*reversed(gang("bare", 3, cpu="1")))
    await cluster.running("bare", 3)
    await cluster.create(pod("lone", cpu="1"))

    async def announced():
        events = await cluster.events("Admitted")
        return "lone" in events and events

    events = await until(announced)
    assert [name for name in sorted(events) if name.startswith(("bare", "train"))] == [
        "bare-0",
        "train",
    ]
    assert events["train"] == [f"4 pods admitted to queue 'main' on flavor 'any' in {RACK}=r2"]
    assert [message.split(" to ")[0] for message in events["bare-0"]] == ["3 pods admitted"]


async def test_explain_takes_a_pod_a_gang_or_an_owner(cluster):
    await stuck_job(cluster)

    ran = await cluster.berth("explain", "job/train", "-n", cluster.namespace)

    assert ran.out.splitlines() == [
        f"{cluster.namespace}/train is waiting: needs 16 GPUs in one {RACK}; the best, r2, has 12 "
        f"free. Those nodes run {cluster.namespace}/busy-r2 (4).",
        "  Queue:     main, by rule 2 (takes every pod)",
        "  Priority:  60: the label berth.dev/priority is 90, brought into the range of rule 2, "
        "0 to 60",
        "  User:      sandbox-admin",
        "  Pods:      0 of 4 bound",
        "  Ahead:     nobody in its queue",
        "  Start:     no estimate: work that must end first has no berth.dev/max-runtime",
        f"  To start:  use PACK on {RACK}, in place of STRICT_PACK",
        "  Or:        run 3 pods, in place of 4",
        f"  Or:        add 1 node of flavor 'any' like r2-1 in {RACK}=r2",
    ]
    names = "train", "gang/train", "jobs.batch/train", cluster.pods("train")[0]["metadata"]["name"]
    assert {(await explain(cluster, name))["name"] for name in names} == {"train"}
    running = await explain(cluster, "pod/busy-r1")
    assert (running["verdict"], running["priority_origin"]) == ("running", "the default of rule 2")
    with pytest.raises(BerthError, match="no pod, gang or owner of pods named 'pod/train'"):
        await explain(cluster, "pod/train")


async def test_explain_passes_on_what_kube_scheduler_says(cluster):
    await cluster.add_nodes()

    await cluster.create(*gang("apart", 2, affinity=build.apart("apart")))

    async def is_told():
        return "anti-affinity" in ((await explain(cluster, "apart"))["scheduler_message"] or "")

    await until(lambda: cluster.workload("apart"))
    await until(is_told)


async def test_check_says_whom_it_would_preempt_or_why_it_would_be_refused(cluster):
    await cluster.add_nodes(racks=1, gpus=8)
    await cluster.configure(one_queue(preemption=PREEMPTS))
    await cluster.create(job("low", pod("x", gpu=4), 2, notes=IN_ONE_RACK))
    await cluster.running("low", 2)
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "beside"}}
    text = yaml.safe_dump_all(
        [service, job("urgent", pod("x", gpu=1, priority=5), 2, notes=IN_ONE_RACK)]
    )

    ran = await cluster.berth("check", "-f", "-", "-n", cluster.namespace, stdin=text.encode())

    lines = ran.out.splitlines()
    assert lines[0] == f"{cluster.namespace}/urgent would start after preempting."
    assert lines[-3:] == [
        "  Flavor:    any",
        f"  Domain:    {RACK}=r1",
        f"Would preempt {cluster.namespace}/low: 2 pods, by suspending its owner.",
    ]
    bad = pod("p", notes={keys.MAX_RUNTIME: "90"})
    assert (await check(cluster, bad))["reason"] in await cluster.refusal(bad)
    with pytest.raises(BerthError, match="not a valid Job: it lacks 'template'"):
        await check(cluster, job("j", pod("x"), 1) | {"spec": {}})
    assert (
        len(cluster.bound("low")),
        cluster.pods("urgent"),
        await cluster.events("Preempted"),
    ) == (2, [], {})


async def test_check_reads_every_kind_without_its_crd_or_its_operator(cluster):
    await cluster.add_nodes(racks=2, nodes=2, gpus=8)
    await cluster.configure(*example("config"))

    for name, gangs in GANGS.items():
        answer = await check(cluster, *example(name))

        assert answer["verdict"] == "start", answer
        assert {each["name"]: each["pods"] for each in answer["workloads"]} == gangs


@pytest.mark.parametrize("seed", range(4))
async def test_check_foretells_what_happens_on_submitting(cluster, seed):
    chance, verdicts = random.Random(seed), Counter()
    for pool in ("a", "b"):
        await cluster.add_nodes(
            pool, racks=2, nodes=1, gpus=chance.choice([4, 8]), labels={"pool": pool}
        )
    queues = [
        queue(
            name,
            {pool: {"gpu": chance.choice([4, 8])} for pool in "ab"},
            cohort_name="all",
            preemption=PREEMPTS | {"reclaim_within_cohort": "any"},
        )
        for name in ("x", "y")
    ]
    rules = [rule(name, {"team": name}, priority_policy={"max": 3}) for name in "xy"]
    await cluster.configure(config([flavor(pool, {"pool": pool}) for pool in "ab"], queues, rules))

    for number in range(12):
        name, size = f"w{number}", chance.randint(1, 3)
        facts = {"gpu": chance.choice([2, 4]), "priority": chance.randint(0, 4)}
        facts |= {
            "labels": {"team": chance.choice("xy")},
            "topology": chance.choice([ONE_RACK, {}]),
        }
        pods = gang(name, size, **facts)
        before = {each["metadata"]["name"] for each in cluster.observer.pods.values()}

        foretold = await check(cluster, *pods)

        verdicts[verdict := foretold["verdict"]] += 1
        if verdict == "refuse":
            assert foretold["reason"] in await cluster.refusal(pods[0])
            continue
        await cluster.create(*pods)
        if verdict == "wait":
            await cluster.waits(name, foretold["reason"])
            await cluster.delete(name)
        else:
            [workload], [first, *_] = foretold["workloads"], await cluster.running(name, size)
            record = json.loads(notes_of(first)[keys.ADMISSION])
            assert ([record["flavors"]["gpu"]], record["domain"]) == (
                workload["flavors"],
                workload["domain"],
            )

        async def is_at_rest(name=name, verdict=verdict):
            names = {each["name"] for each in (await cluster.status())["workloads"]}
            pods = cluster.observer.pods.values()
            return names == {each["metadata"]["labels"][keys.GANG] for each in pods} and (
                (name in names) != (verdict == "wait")
            )

        await until(is_at_rest)
        gone = before - {each["metadata"]["name"] for each in cluster.observer.pods.values()}
        assert Counter(each.partition("-")[0] for each in gone) == {
            v["name"]: v["pods"] for v in foretold["victims"]
        }
    assert len(verdicts) >= 3


async def test_a_dry_run_says_who_would_start_be_preempted_or_be_refused(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    rules = [rule("main", {"team": team}) for team in ("old", "new")]
    version = await cluster.configure(one_queue(gpu=8) | {"scheduling_rules": rules})
    old, new = ({"labels": {"team": team}} for team in ("old", "new"))
    await cluster.create(pod("low", gpu=8, **old))
    await cluster.running("low")
    await cluster.create(pod("urgent", gpu=8, priority=9, **new), pod("stale", gpu=1, **old))
    await cluster.waits("stale", "quota")
    changed = one_queue(gpu=8, preemption=PREEMPTS) | {"scheduling_rules": rules[1:]}
    text = yaml.safe_dump(changed).encode()

    ran = await cluster.berth("config", "apply", "--dry-run", "-f", "-", stdin=text)

    told = [line.partition(":")[0] for line in ran.out.splitlines() if line.startswith("Would")]
    assert [line.replace(f"{cluster.namespace}/", "") for line in told] == [
        "Would start urgent.",
        "Would preempt low",
        "Would refuse low (running) if it came again",
        "Would refuse stale (waiting) if it came again",
    ]
    assert len(cluster.bound("low")) == 1
    assert await cluster.configure(changed) == version + 1
    await cluster.running("urgent")
    await cluster.waits("stale", "no scheduling rule")


async def test_observe_mode_changes_nothing_and_reports_what_berth_would_have_done(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=6) | {"scheduling_rules": [rule("main", {"team": "x"})]})
    namespace, ours = await cluster.other_namespace("observe"), {"labels": {"team": "x"}}
    await cluster.create(pod("a", gpu=4, **ours), pod("c", gpu=1), namespace=namespace)
    await cluster.create(
        job("b", pod("x", gpu=2), 2, notes={keys.GANG_SIZE: "all"}, **ours), namespace=namespace
    )
    pods = [
        *await cluster.running("a"),
        *await cluster.running("b", 2),
        *await cluster.running("c"),
    ]
    leader = await lease.require_holder(cluster.client)

    async def verdicts():
        observed = (await leader.get("/api/observed"))["observed"]
        found = {each["name"]: (each["verdict"], each["reason"][:21]) for each in observed}
        return found == {
            "a": ("start", ""),
            "b": ("wait", "needs 4 gpu on flavor"),
            "c": ("refuse", "no scheduling rule ma"),
        }

    await until(verdicts)
    assert "Berth only observes" in (await cluster.berth("explain", "a", "-n", namespace)).err
    assert all(p["spec"]["schedulerName"] == "default-scheduler" and not notes_of(p) for p in pods)
    assert await cluster.usage() == {"any": {"gpu": 0}}


@pytest.mark.parametrize("command", [["explain", "train"], ["check", "-f", "-"]])
async def test_with_no_berth_or_no_cluster_a_command_says_so_in_one_line(cluster, command):
    await cluster.box.stop_berth()
    stdin = json.dumps(pod("p")).encode()

    for ran, told in (
        (await cluster.berth(*command, stdin=stdin), "Berth is not running"),
        (await berth(*command, "--kubeconfig", "missing", stdin=stdin), "cannot find a cluster"),
    ):
        assert (ran.status, ran.err.count("\n"), ran.err.startswith(f"error: {told}")) == (
            1,
            1,
            True,
        )
