"""Applying, reading and rolling back the configuration."""

import asyncio
import json
import sys

import pytest
import yaml

import berth
from berth import paths
from berth.config import apply as configuring
from berth.config import versions
from extender.kube.client import ApiError
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from tests.support.build import config, flavor, one_queue, pod, queue, rule
from tests.support.cluster import until
from tests.support.commands import run
from tests.support.observer import notes_of


def resource(spec):
    kind = {"apiVersion": keys.API_VERSION, "kind": keys.CONFIG_KIND}
    return json.dumps(kind | {"metadata": {"name": "berth"}, "spec": spec})


def quota_in(version):
    return version["config"]["resource_queues"][0]["resource_groups"][0]["flavors"][0]["resources"][
        0
    ]["nominal_quota"]


async def apply(cluster, document, *flags):
    text = document if isinstance(document, str) else yaml.safe_dump(document)
    return await cluster.berth("config", "apply", "-f", "-", *flags, stdin=text.encode())


async def as_json(cluster, *arguments):
    ran = await cluster.berth("config", *arguments, "-o", "json")
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


async def observed(cluster):
    """The resource's status, once it is about the resource as it now is."""

    async def status():
        current = await cluster.client.get(paths.CONFIG)
        is_current = (
            current.get("status", {}).get("observedGeneration") == current["metadata"]["generation"]
        )
        return is_current and current["status"]

    return await until(status)


async def test_apply_get_list_diff_and_rollback(cluster):
    await cluster.add_nodes(nodes=2, gpus=8)
    first = await cluster.configure(one_queue(gpu=4))

    applied = await apply(cluster, one_queue(gpu=8))

    lines = applied.out.splitlines()
    assert lines[-2:] == [
        "Flavor any: 2 nodes, 16 GPUs",
        f"Applied scheduler config (version {first + 1}).",
    ]
    changes = ["-        nominal_quota: 4", "+        nominal_quota: 8"]
    assert [line for line in lines[2:] if line[0] in "+-"] == changes
    assert (await cluster.status())["queues"][0]["quota"] == {"any": {"gpu": 8}}

    active, older = await as_json(cluster, "get"), await as_json(cluster, "get", "--version", first)
    assert list(active) == ["version", "is_active", "created_at", "creator_id", "config"]
    assert (active["version"], active["is_active"], quota_in(active)) == (first + 1, True, 8)
    assert (older["version"], older["is_active"], quota_in(older)) == (first, False, 4)
    assert active["creator_id"] == "sandbox-admin"
    for arguments in ((), (first,), (first, first + 1), ("--version", first)):
        assert set(changes) < set((await as_json(cluster, "diff", *arguments))["diff"])

    rolled = await cluster.berth("config", "rollback", "--version", first)
    assert rolled.out.endswith(f"Applied scheduler config (version {first + 2}).\n")
    listed = await as_json(cluster, "list")
    assert [(v["version"] - first, v["is_active"]) for v in listed[:3]] == [
        (2, True),
        (1, False),
        (0, False),
    ]

    printed = (await cluster.berth("config", "get")).out
    assert quota_in(yaml.safe_load(printed)) == 4
    assert "No differences" in (await apply(cluster, printed)).out
    missing = await cluster.berth("config", "rollback", "--version", 99_999)
    assert missing == (
        1,
        "",
        "error: there is no version 99999. `berth config list` shows them all.\n",
    )


async def test_a_version_cannot_be_changed(cluster):
    number = await cluster.configure(one_queue())

    with pytest.raises(ApiError, match="immutable"):
        await cluster.client.patch(
            f"{paths.CONFIG_MAPS}/berth-config-{number}", {"data": {"a": "b"}}
        )


async def test_a_version_in_the_first_format_is_read_whole(cluster):
    record = (
        '{"format":1,"version":90001,"created_at":"2026-12-25T10:00:00Z","creator_id":"ci",'
        '"resource_uid":"u","apply_id":"","config":{"resource_queues":[{"name":"team-a:v2"}],'
        '"profiles":[{"schedulerName":"p"}],"podMaxBackoffSeconds":8}}'
    )
    stored = {"metadata": {"name": "berth-config-90001"}, "data": {"version.json": record}}
    await cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap"} | stored, namespace=keys.OWN_NAMESPACE
    )

    version = await configuring.get(cluster.client, 90001)

    assert (version.created_at, version.creator_id) == ("2026-12-25T10:00:00Z", "ci")
    assert version.config.to_dict() == json.loads(record)["config"]


async def test_apply_warns_of_a_lost_section_and_a_dry_run_changes_nothing(cluster):
    number = await cluster.configure(one_queue(profiles=[{"schedulerName": "training"}]))
    narrow = config(
        [flavor("a100", {"pool": "a100"})], [queue("q", {})], [rule("q", {"team": "a"})]
    )

    ran = await apply(cluster, narrow, "--dry-run")

    assert "warning: profiles is in the active configuration and not in this one" in ran.err
    assert "warning: no rule is a catch-all" in ran.err
    assert "warning: flavor 'a100' matches no node" in ran.err
    assert ran.out.endswith("Dry run: nothing was applied.\n")
    assert (await configuring.newest_first(cluster.client))[0].version == number


async def test_applies_at_once_lose_none(cluster):
    configs = [SchedulerConfig.from_dict(one_queue(gpu=count)) for count in range(6)]

    numbers = await asyncio.gather(*(configuring.apply(cluster.client, each) for each in configs))

    assert sorted(numbers) == list(range(min(numbers), min(numbers) + 6))
    assert [(await configuring.get(cluster.client, n)).config for n in numbers] == configs
    assert (await configuring.get(cluster.client)).version == max(numbers)


async def test_kubectl_apply_makes_a_version_and_syncing_it_again_makes_none(cluster):
    as_bot = "--as=gitops", "--as-group=system:masters"
    await cluster.kubectl("apply", "-f", "-", *as_bot, stdin=resource(one_queue(gpu=1)))
    number = (await observed(cluster))["activeVersion"]

    for command in (["apply"], ["apply", "--server-side", "--force-conflicts"], ["replace"]):
        assert (
            await cluster.kubectl(*command, "-f", "-", stdin=resource(one_queue(gpu=1)))
        ).status == 0
    await cluster.kubectl("label", "schedulerconfiguration", "berth", "synced=yes")
    await cluster.restart_berth()
    for count in (2, 3):
        await cluster.client.patch(paths.CONFIG, {"spec": one_queue(gpu=count)})

    assert (await observed(cluster))["activeVersion"] == number + 2
    history = (await versions.history(cluster.client))[-3:]
    assert [quota_in(each.to_dict()) for each in history] == [1, 2, 3]
    assert [each.creator_id for each in history] == ["gitops", "sandbox-admin", "sandbox-admin"]
    exported = await cluster.kubectl("get", "schedulerconfigurations", "-o", "yaml")
    assert "No differences" in (await apply(cluster, exported.out, "--dry-run")).out


async def test_an_invalid_resource_is_refused_and_one_that_gets_in_changes_nothing(cluster):
    number = await cluster.configure(one_queue(gpu=4))
    invalid = resource(one_queue(gpu=4) | {"scheduling_rules": [rule("mian")]})
    why = "spec.scheduling_rules[0].resource_queue: there is no queue 'mian'. Did you mean 'main'?"

    assert why in (await cluster.kubectl("replace", "-f", "-", stdin=invalid)).err

    await cluster.box.stop_berth()
    assert (await cluster.kubectl("replace", "-f", "-", stdin=invalid)).status == 0
    for _ in range(2):
        await cluster.restart_berth()
        status = await observed(cluster)
        assert (status["phase"], status["message"], status["activeVersion"]) == (
            "Failed",
            why,
            number,
        )
        assert notes_of(await cluster.dry_run(pod("p")))[keys.QUEUE] == "main"

    assert await cluster.configure(one_queue(gpu=5)) == number + 1
    assert (await observed(cluster)).keys().isdisjoint({"message"})


async def test_a_change_made_while_berth_is_down_is_a_version_with_no_proven_author(cluster):
    number = await cluster.configure(one_queue(gpu=4))
    await cluster.box.stop_berth()
    refused = await apply(cluster, one_queue(gpu=6))
    await cluster.client.patch(
        paths.CONFIG, {"spec": SchedulerConfig.from_dict(one_queue(gpu=5)).dump()}
    )

    await cluster.restart_berth()

    assert (refused.status, refused.err[:27]) == (1, "error: Berth is not running")
    active = await configuring.get(cluster.client)
    assert (active.version, active.creator_id) == (number + 1, "unknown (berth)")


async def test_the_sdk_works_in_a_script_and_under_a_running_event_loop(cluster, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(one_queue(gpu=3)))
    script = (
        "import berth\n"
        "version = berth.scheduler.apply_config(berth.SchedulerConfig.from_yaml('config.yaml'))\n"
        "assert berth.scheduler.get_config().version == version\n"
        "print(berth.scheduler.list_config_versions()[0].version)"
    )
    env = {"KUBECONFIG": str(cluster.box.kubeconfig)}
    ran = await run(sys.executable, "-c", script, env=env, cwd=tmp_path)
    number = int(ran.out)

    # This test is itself inside an event loop, as a notebook's cell is.
    client = berth.Client(cluster.box.kubeconfig, context="sandbox")
    assert client.apply_config(one_queue(gpu=4)) == number + 1
    assert client.get_config(number).config == SchedulerConfig.from_dict(one_queue(gpu=3))
    assert [each.is_active for each in client.list_config_versions(max_items=2)] == [True, False]
    with pytest.raises(berth.ConfigError, match="there is no queue"):
        client.apply_config(SchedulerConfig(scheduling_rules=[rule("nowhere")]))
    with pytest.raises(berth.BerthError, match="no version 99999"):
        client.get_config(99_999)
