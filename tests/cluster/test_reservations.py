"""Advance reservations, from the configuration to the nodes and the commands."""

import json
import time

from berth.sandbox.nodes import RACK
from profiles import keys, times
from tests.support import build
from tests.support.build import config, flavor, job, pod, queue, rule
from tests.support.cluster import until


def reserving(*reservations):
    queues = [queue(name, {"any": {"gpu": None}}) for name in ("main", "vip")]
    rules = [rule("vip", {"team": "vip"}), rule("main")]
    return config([flavor("any")], queues, rules, reservations=list(reservations))


def reservation(name, starts_in, **more):
    start = times.rfc_3339(time.time() + starts_in)
    return {"name": name, "start": start, "duration": "1h", **more}


async def apply(cluster, given, *flags):
    return await cluster.berth(
        "config", "apply", "-f", "-", *flags, stdin=json.dumps(given).encode()
    )


async def test_maintenance_is_foretold_backfilled_and_then_cleared(cluster):
    await cluster.add_nodes(gpus=8)
    await cluster.configure(reserving())
    await cluster.create(job("long", pod("x", gpu=2), 2, notes={keys.GANG_SIZE: "all"}))
    await cluster.running("long", 2)
    every_node = {"selector": [build.expression(build.HOSTNAME, "exists")]}
    later = reservation("firmware", 3600, **every_node)

    tried = await apply(cluster, reserving(later), "--dry-run")
    assert f"Would stop {cluster.namespace}/long at {later['start']}" in tried.out
    await cluster.configure(reserving(later))
    await cluster.create(pod("open", gpu=1), pod("short", gpu=1, notes={keys.MAX_RUNTIME: "10m"}))

    await cluster.running("short")
    await cluster.waits("open", "set aside by reservation 'firmware'")
    status = (await cluster.berth("status")).out
    assert f"maintenance  1      {cluster.namespace}/long" in status
    told = await cluster.berth("explain", "long", "-n", cluster.namespace)
    assert f"at {later['start']}, for reservation 'firmware'" in told.out
    manifest = json.dumps(pod("next", gpu=1)).encode()
    checked = await cluster.berth("check", "-f", "-", "-n", cluster.namespace, stdin=manifest)
    assert "reservation 'firmware'" in checked.out

    await cluster.configure(reserving(reservation("firmware", 1, **every_node)))
    await cluster.waits("long", "reservation 'firmware'")
    await until(lambda: not cluster.bound("long", "short"))
    await cluster.configure(reserving())
    await cluster.running("long", 2)
    runs = (await cluster.data("history", "long", "-n", cluster.namespace))["runs"]
    assert (runs[1]["outcome"], runs[1]["policy"]) == ("preempted", "reservations")


async def test_a_booking_keeps_close_nodes_through_a_kill_and_replaces_one_that_fails(cluster):
    await cluster.add_nodes(racks=2, nodes=3, gpus=8)
    profiles = [build.gang_profile(topologyStrategy={RACK: "PACK"})]
    booking = reservation("deadline", -60, flavor="any", nodes=2, queues=["vip"])
    await cluster.configure(reserving(booking) | {"profiles": profiles})

    async def booked():
        [row] = (await cluster.status())["reservations"]
        return set(row["nodes"]) if len(row["nodes"]) == 2 else None

    nodes = await until(booked)
    assert len({cluster.observer.nodes[n]["metadata"]["labels"][RACK] for n in nodes}) == 1
    await cluster.create(*(pod(f"other-{n}", gpu=8) for n in range(3)))
    await cluster.running("other", 3)
    assert not nodes & cluster.nodes_of("other").keys()
    await cluster.restart_berth()
    assert await until(booked) == nodes
    metric = 'berth_reservation_nodes{reservation="deadline",state="active"} 2'
    assert metric in await cluster.read("/metrics")

    await cluster.lose_node(lost := min(nodes))

    async def replaced():
        return (found := await booked()) and lost not in found and found

    nodes = await until(replaced)
    await until(lambda: not nodes & cluster.nodes_of("other").keys())
    await cluster.create(*build.gang("own", 2, gpu=8, labels={"team": "vip"}))
    await cluster.running("own", 2)
    assert cluster.nodes_of("own").keys() == nodes


async def test_a_reservation_that_cannot_be_met_is_refused_by_apply_and_by_kubectl(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    given = reserving(reservation("big", 3600, flavor="any", nodes=3, queues=["vip"]))
    why = "reservation 'big' needs 3 nodes of flavor 'any', and the cluster has 2"

    ran = await apply(cluster, given)
    merged = await cluster.berth("config", "merge", "-f", "-", stdin=json.dumps(given).encode())
    direct = await cluster.kubectl("create", "-f-", stdin=merged.out)

    assert (ran.status, direct.status) == (1, 1)
    assert why in ran.err
    assert why in direct.err


async def test_a_rollback_is_not_refused_for_a_reservation_that_has_since_ended(cluster):
    await cluster.add_nodes()
    brief = reservation("brief", 0, flavor="any", duration="5s")
    number = await cluster.configure(reserving(brief))

    async def has_ended():
        return (await cluster.status())["reservations"][0]["state"] == "ended"

    await until(has_ended)
    await cluster.configure({})
    ran = await cluster.berth("config", "rollback", "--version", number)

    assert ran.status == 0, ran.err
    assert not (await cluster.data("config", "get"))["config"].get("reservations")
