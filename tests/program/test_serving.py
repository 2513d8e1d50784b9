"""The parts of the server that need no cluster."""

import asyncio
import base64
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from berth import paths
from berth.errors import BerthError
from berth.tls import certificates, keyring
from extender.kube.runtime import Tasks
from tests.support.commands import berth, run

NOW = datetime.now(UTC)
IN_A_POD = "--pod-name=p", "--pod-ip=127.0.0.1"


def secret(ring, **changes):
    files = {"format": b"1", **ring._asdict(), **changes}
    return {"data": {name: base64.b64encode(text).decode() for name, text in files.items()}}


def test_whoever_trusts_any_one_of_the_authorities_takes_the_newest_certificate():
    rings = [keyring.new(NOW)]
    for _ in range(3):
        rings.append(rings[-1].rotated(NOW))
    newest = rings[-1].retired().server

    for ring in rings:
        certificates.check(newest._replace(authority=ring.retired().authorities), paths.SERVER_HOST)
    assert len({ring.lineage for ring in rings}) == 1
    with pytest.raises(ssl.SSLError):
        certificates.check(
            newest._replace(authority=keyring.new(NOW).authorities), paths.SERVER_HOST
        )


@pytest.mark.parametrize(
    ("days", "replaced"),
    [
        (59, set()),
        (61, {"server_certificate", "server_key"}),
        (2500, set(keyring.Keyring._fields) - {"lineage"}),
        (3651, set(keyring.Keyring._fields) - {"bridges"}),
    ],
)
def test_what_has_a_third_of_its_life_left_is_replaced(days, replaced):
    before = keyring.new(NOW - timedelta(days=days))

    after = before.renewed(NOW)

    assert {
        name for name, old in before._asdict().items() if getattr(after, name) != old
    } == replaced
    assert after.renewed(NOW) == after
    certificates.check(after.server, paths.SERVER_HOST)


def test_a_damaged_keyring_is_none_and_a_newer_one_is_left_alone():
    ring = keyring.new(NOW)

    assert keyring.read(secret(ring)) == ring
    assert keyring.read({}) is None
    for name in ("authorities", "authority_key", "server_key", "scheduler_certificate"):
        assert keyring.read(secret(ring, **{name: b"junk"})) is None
    with pytest.raises(BerthError, match="newer Berth"):
        keyring.read(secret(ring, format=b"2"))


async def test_work_that_is_started_after_its_owner_has_ended_never_runs():
    tasks, ran = Tasks(), asyncio.Event()
    await tasks.cancel()

    async def work():
        ran.set()

    await asyncio.wait([tasks.start(work())])

    assert not ran.is_set()


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ((), "outside a cluster, add --standalone"),
        (("--standalone", "--bind-address=127.0.0.2"), "listens on loopback alone"),
        (("--pod-name=p", "--pod-ip=$(POD_IP)"), "--pod-ip '$(POD_IP)' is not an IP address"),
        ((*IN_A_POD, "--extender-url=http://berth"), "must begin with https://"),
    ],
)
async def test_serve_refuses_flags_that_do_not_go_together(flags, told, tmp_path):
    ran = await berth("serve", *flags, "--kubeconfig", tmp_path / "none")

    assert (ran.status, ran.err.count("\n")) == (1, 1)
    assert told in ran.err


async def test_render_gives_both_extender_entries_the_schedulers_certificate():
    render = "config", "render", "-f", "-", "--tls-dir=/pki/"

    ran = await berth(*render, "--extender-url=https://berth:8888", stdin=b"{}")

    files = {"caFile": "/pki/ca.crt", "certFile": "/pki/tls.crt", "keyFile": "/pki/tls.key"}
    entries = [each["tlsConfig"] for each in yaml.safe_load(ran.out)["extenders"]]
    assert entries == [files | {"serverName": paths.SERVER_HOST}] * 2
    assert "https://" in (await berth(*render, "--extender-url=http://berth:8888")).err


async def test_in_the_image_the_sandbox_says_what_it_lacks(tmp_path):
    (tmp_path / "rattler.py").write_text("raise ImportError(name=__name__)")

    ran = await run(sys.executable, "-m", "berth", "demo", env={"PYTHONPATH": str(tmp_path)})

    assert (ran.status, ran.err[:45]) == (1, "error: the sandbox needs the package rattler,")
