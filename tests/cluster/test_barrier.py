"""Each way in which a naive barrier fails, and a start that breaks after its commit has begun."""

import asyncio
import signal

from berth.sandbox.sandbox import BERTH_SCHEDULER
from extender.kube.client import pod_path
from profiles import keys
from tests.support import build
from tests.support.build import apart, bind_call, gang, gang_profile, member, one_queue, pod
from tests.support.cluster import scheduled_condition, until
from tests.support.observer import node_of, notes_of


async def hold(cluster, tap, pods):
    """Creates a gang and keeps its last member's bind call from Berth."""
    names = [each["metadata"]["name"] for each in pods]
    let_through = tap.stall_bind(names[-1])
    await cluster.create(*pods)
    await until(lambda: tap.held() == set(names[:-1]))
    return let_through


async def refuse_binding(cluster, name):
    return await cluster.forbid("no-binding", "pods/binding", "CREATE", f"request.name == '{name}'")


async def test_the_hold_outlasts_backoffs_that_are_out_of_step(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(profiles=[gang_profile(timeoutSeconds=2)]))
    await tap.connect()
    # These two come back after 1 s, and after 1 + 2 + 4 s: long past the gang's timeout.
    tap.bind_errors.update({"g-1": 1, "g-2": 3})

    await cluster.create(*gang("g", 3, gpu=1))

    await cluster.running("g", 3)
    assert not +tap.bind_errors
    assert len(tap.calls("bind", "g-0")) == 1
    assert cluster.log("withdrawn") == []


async def test_after_a_failure_members_are_refused_in_filter_and_then_woken_together(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await tap.connect()
    await hold(cluster, tap, gang("g", 4, gpu=1))
    await cluster.delete("g-3")

    def are_parked():
        conditions = [scheduled_condition(cluster.pod(f"g-{i}")) for i in range(3)]
        return all("has 3 of its 4 members" in each.get("message", "") for each in conditions)

    await until(are_parked)
    assert {scheduled_condition(p)["reason"] for p in cluster.pods("g")} == {"Unschedulable"}
    refusals = len(tap.calls("filter"))

    await cluster.create(member("g", "new", 4, gpu=1))

    await cluster.running("g", 4)
    assert [call.answer["Error"] for call in tap.calls("bind")[3:]] == [""] * 4
    # A refusal whose text varied would have spun through hundreds of calls.
    assert refusals < 20


async def test_slots_are_exclusive_and_filter_enforces_that(cluster, tap):
    await cluster.add_nodes(nodes=3, gpus=8)
    await cluster.configure(one_queue())
    await tap.connect()
    # kube-scheduler forgets this member between its tries, so only Berth keeps its node.
    tap.bind_errors["a-1"] = 1000
    await cluster.create(*gang("a", 2, gpu=8))
    await until(lambda: tap.held() == {"a-0"} and tap.bind_errors["a-1"] < 1000)

    await cluster.create(*gang("b", 2, gpu=8, priority=100))
    await cluster.waits("b", "no room")
    await cluster.create(*(pod(f"lone-{i}", gpu=1, priority=100) for i in range(8)))
    await cluster.running("lone", 8)

    assert cluster.nodes_of("lone") == {"node-3": 8}
    assert any("node-2" in c.answer["FailedAndUnresolvableNodes"] for c in tap.calls("filter"))
    tap.bind_errors.clear()
    await cluster.running("a", 2)
    assert not cluster.ever_bound("b")


async def test_a_deleted_member_does_not_count_even_when_its_name_comes_back(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await tap.connect()
    let_through = await hold(cluster, tap, gang("g", 3, gpu=1))
    deleted = cluster.pod("g-0")

    await cluster.delete("g-0")
    await until(lambda: not tap.held())
    let_through.set()

    await cluster.waits("g", "has 2 of its 3 members")
    assert await cluster.usage() == {"any": {"gpu": 0}}
    assert not cluster.ever_bound("g")
    await cluster.create(member("g", 0, 3, gpu=1))
    await cluster.running("g", 3)
    _, answer = await cluster.call("bind", bind_call(deleted, "node-1"))
    assert "there is no pod" in answer["Error"]


async def test_a_member_with_no_node_for_certain_fails_the_start_long_before_its_timeout(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue(gpu=3, profiles=[gang_profile(timeoutSeconds=3600)]))
    await cluster.create(*gang("shy", 3, gpu=1, priority=100, affinity=apart("shy")))

    await cluster.create(pod("next", gpu=3))

    await cluster.running("next")
    assert "anti-affinity" in cluster.log("withdrawn")[0]["reason"]


async def test_the_holds_of_a_dead_scheduler_do_not_count(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    await tap.connect()
    let_through = await hold(cluster, tap, gang("g", 3, gpu=1))

    await cluster.box.processes.stop(BERTH_SCHEDULER)
    await until(lambda: not tap.held())
    call = bind_call(cluster.pod("g-2"), "node-1")
    first, second = (asyncio.create_task(cluster.call("bind", call)) for _ in range(2))

    # Had the first two holds lived on, either call would have completed the gang.
    [superseded], [newest] = await asyncio.wait([first, second], return_when="FIRST_COMPLETED")
    assert "newer bind call" in superseded.result()[1]["Error"]
    assert not cluster.ever_bound("g")
    let_through.set()
    await tap.connect()
    await cluster.running("g", 3)
    await newest


async def test_the_newest_bind_call_wins_even_for_another_node(cluster, tap):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue())
    await tap.connect()
    let_through = await hold(cluster, tap, gang("g", 2, gpu=1))
    # So that kube-scheduler's own next call does not win in turn.
    tap.stall_bind("g-0")

    newest = asyncio.create_task(cluster.call("bind", bind_call(cluster.pod("g-0"), "node-2")))
    await until(lambda: not tap.held())
    let_through.set()

    assert await newest == (200, {"Error": ""})
    await cluster.running("g", 2)
    assert cluster.nodes_of("g") == {"node-1": 1, "node-2": 1}


async def test_a_commit_goes_on_when_the_scheduler_dies(cluster, tap):
    await cluster.add_nodes(gpus=8)
    ban = await refuse_binding(cluster, "g-2")
    await cluster.create(*gang("g", 3, gpu=1))
    await cluster.running("g", 2)

    await cluster.box.processes.stop(BERTH_SCHEDULER)
    await cluster.client.delete(ban)

    await cluster.running("g", 3)


async def test_kube_scheduler_may_not_preempt_a_held_member(cluster, tap):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(preemption={"within_resource_queue": "lower_priority"}))
    await cluster.create(build.priority_class("high", 5000))
    await tap.connect()
    let_through = await hold(cluster, tap, gang("g", 2, gpu=4))
    unmanaged = await cluster.other_namespace("observe")

    pushy = pod("pushy", gpu=4, priorityClassName="high", schedulerName="berth")
    await cluster.create(pushy, namespace=unmanaged)

    [call, *_] = await until(lambda: tap.calls("preempt", "pushy"))
    assert call.request["NodeNameToMetaVictims"].keys() == {"node-1"}
    assert call.answer == {"NodeNameToMetaVictims": {}}
    let_through.set()
    await cluster.running("g", 2)


async def test_the_target_of_an_affinity_is_released_before_its_followers(cluster):
    await cluster.add_nodes(nodes=3, gpus=8)

    def follower(name, of):
        near = build.affinity("podAffinity", {"role": of})
        return member("g", name, 4, gpu=1, strategy="SPREAD", labels={"role": name}, affinity=near)

    leader = member("g", "leader", 4, gpu=1, strategy="SPREAD", labels={"role": "leader"})
    await cluster.create(
        follower("c", "b"), follower("b", "leader"), follower("a", "leader"), leader
    )

    await cluster.running("g", 4)
    assert len(cluster.nodes_of("g")) == 1
    released = [p for p in cluster.observer.history if "schedulingGates" not in p["spec"]]
    order = list(dict.fromkeys(p["metadata"]["name"] for p in released))
    assert order[0] == "g-leader"
    assert order.index("g-b") < order.index("g-c")
    assert cluster.log("withdrawn") == []


async def test_the_hint_is_set_at_release_and_cleared_on_withdrawal(cluster, tap):
    await cluster.add_nodes(nodes=2, gpus=8)
    await cluster.configure(one_queue())
    await cluster.box.processes.stop(BERTH_SCHEDULER)
    await cluster.create(*gang("g", 2, gpu=8))
    await until(lambda: all(keys.ADMISSION in notes_of(p) for p in cluster.pods("g")))
    first_ungated = {
        p["metadata"]["name"]: p["status"].get("nominatedNodeName")
        for p in reversed(cluster.observer.history)
        if "schedulingGates" not in p["spec"]
    }
    assert first_ungated == {"g-0": "node-1", "g-1": "node-2"}

    await cluster.delete("g-1")

    await until(lambda: keys.ADMISSION not in notes_of(cluster.pod("g-0")))
    await until(lambda: "nominatedNodeName" not in cluster.pod("g-0")["status"])


async def test_a_gang_is_placed_as_planned_with_no_hint_at_all(cluster):
    await cluster.add_nodes(racks=3, nodes=2, gpus=8)
    hints = "has(object.status) && has(object.status.nominatedNodeName)"
    await cluster.forbid("no-hints", "pods/status", "UPDATE", hints)

    await cluster.create(*gang("g", 8, gpu=1, topology=build.ONE_RACK))

    await cluster.running("g", 8)
    assert cluster.nodes_of("g") == {"r1-1": 8}
    assert not any("nominatedNodeName" in state["status"] for state in cluster.observer.history)


async def test_planning_again_costs_a_job_no_retry(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    example = member("shy", "x", 3, gpu=1, affinity=apart("shy"))
    await cluster.create(build.job("shy", example, 3, backoffLimit=0))
    await cluster.waits("shy", "anti-affinity")
    uids = {p["metadata"]["uid"] for p in cluster.pods("shy")}

    await cluster.add_nodes("late", gpus=8)

    assert {p["metadata"]["uid"] for p in await cluster.running("shy", 3)} == uids
    await cluster.finish("shy")
    path = f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/shy"

    async def completed():
        return (await cluster.client.get(path))["status"].get("completionTime")

    await until(completed)


async def test_a_failed_binding_keeps_its_slot_and_is_retried(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue())
    ban = await refuse_binding(cluster, "g-3")

    await cluster.create(*gang("g", 4, gpu=2))

    await cluster.running("g", 3)
    await cluster.create(pod("other", gpu=2, priority=900))
    await cluster.waits("other", "no room")
    await until(lambda: len(cluster.log("bind failed")) > 1)
    await cluster.client.delete(ban)
    await cluster.running("g", 4)
    assert cluster.log("withdrawn") == []


async def test_a_binding_that_fails_until_the_deadline_releases_the_whole_gang(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(profiles=[gang_profile(timeoutSeconds=2)]))
    await refuse_binding(cluster, "g-3")

    await cluster.create(*gang("g", 4, gpu=2))

    await until(lambda: [p["metadata"]["name"] for p in cluster.pods("g")] == ["g-3"])
    assert cluster.ever_bound("g") == {"g-0", "g-1", "g-2"}
    assert "EvictionByEvictionAPI" in str(cluster.observer.history)
    assert "forbidden by the test" in cluster.log("withdrawn")[0]["reason"]
    await cluster.uses({"any": {"gpu": 0}})
    await until(lambda: keys.ADMISSION not in notes_of(cluster.pod("g-3")))


async def test_a_start_that_a_kill_left_half_bound_is_completed(cluster):
    await cluster.add_nodes(racks=2, gpus=8)
    await cluster.configure(one_queue(gpu=8))
    ban = await refuse_binding(cluster, "g-3")
    await cluster.create(*gang("g", 4, gpu=2, topology=build.ONE_RACK))
    await cluster.running("g", 3)
    await cluster.create(pod("rival", gpu=2, priority=900))

    await cluster.box.stop_berth(signal.SIGKILL)
    await cluster.client.delete(ban)
    await cluster.restart_berth()

    await cluster.running("g", 4)
    assert len(cluster.domains_of("g")) == 1
    assert not node_of(cluster.pod("rival"))


async def test_a_half_bound_start_that_cannot_be_completed_after_a_kill_is_undone(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(profiles=[gang_profile(timeoutSeconds=4)]))
    await refuse_binding(cluster, "g-3")
    await cluster.create(*gang("g", 4, gpu=2))
    await cluster.running("g", 3)

    await cluster.box.stop_berth(signal.SIGKILL)
    assert cluster.log("evicting") == []
    await cluster.patch_node("node-1", {"spec": {"unschedulable": True}})
    await cluster.restart_berth()

    await until(lambda: not cluster.bound("g"))
    assert await cluster.client.find(pod_path(cluster.namespace, "g-3"))


async def test_a_release_that_the_api_server_refuses_gives_the_room_back_and_says_why(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(one_queue(gpu=2))
    ban = await cluster.forbid("frozen", "pods", "UPDATE", "request.name == 'g-1'")

    await cluster.create(*gang("g", 2, gpu=1))

    await cluster.waits("g", "the API server refused to release pod g-1")
    await cluster.client.delete(ban)
    await cluster.running("g", 2)
