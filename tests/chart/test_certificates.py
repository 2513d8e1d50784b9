"""Who the extender answers, and certificates that change under steady traffic.

A Secret that the test writes stands in for cert-manager.
"""

import asyncio
import base64
import ssl
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from cryptography import x509

from berth import paths
from berth.tls import certificates, keyring
from tests.support import installation, traffic
from tests.support.build import one_queue
from tests.support.cluster import until

SUPPLIED = "from-cert-manager"
REGISTRATION = f"{paths.WEBHOOKS}/{paths.SERVER}"


@pytest.fixture(scope="module")
async def cluster():
    values = {
        "config": one_queue(),
        "scheduler": {"replicas": 1},
        "certificates": {"existingSecret": SUPPLIED},
    }
    async with installation.site() as site, installation.observed(site, "team") as cluster:
        await site.release("install", values)
        await cluster.add_namespace("team")
        await cluster.add_nodes()
        everyone = [*site.servers, *site.containers.of("scheduler")]
        yield cluster
        assert [(each.exits, each.is_deleted) for each in everyone] == [([], False)] * 3


async def stored(cluster):
    secret = await cluster.client.find(f"{paths.SECRETS}/{paths.KEYRING}")
    return secret and keyring.read(secret)


def unverified(identity=None):
    context = identity.client_context() if identity else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def all_show(cluster, port, certificate, identity=None):
    async def shows(server):
        tls = unverified(identity)
        _, writer = await asyncio.open_connection(server.twin, server.port(port), ssl=tls)
        shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.transport.abort()
        return shown == ssl.PEM_cert_to_DER_cert(certificate.decode())

    for server in cluster.box.servers:
        await until(lambda: shows(server))  # noqa: B023


async def is_answered(server, tls, scheme="https"):
    url = f"{scheme}://{server.twin}:{server.port('extender')}/bind"
    try:
        async with aiohttp.ClientSession() as session, session.post(url, ssl=tls) as response:
            return "not JSON" in await response.text()
    except aiohttp.ClientError:
        return False


async def taken_up(cluster):
    ring, [scheduler] = await stored(cluster), cluster.box.containers.of("scheduler")
    await all_show(cluster, "extender", ring.server_certificate, ring.scheduler)
    await until(lambda: scheduler.files["tls"]["tls.crt"] == ring.scheduler.certificate)
    return ring


async def test_the_extender_answers_only_the_schedulers_certificate(cluster):
    ring, stranger = await stored(cluster), keyring.new(datetime.now(UTC))

    for server in cluster.box.servers:
        assert await is_answered(server, unverified(ring.scheduler))
        assert not await is_answered(server, False, "http")
        for identity in (None, stranger.scheduler, ring.server):
            assert not await is_answered(server, unverified(identity))


async def test_a_certificate_near_its_end_is_renewed(cluster):
    ring = await stored(cluster)
    authority = certificates.Authority.load(ring.authorities, ring.authority_key)
    issued = datetime.now(UTC) - timedelta(days=61)
    _, old, key = authority.for_server(x509.DNSName(paths.SERVER_HOST), issued, timedelta(days=90))

    async with traffic.steady(cluster) as calls:
        aged = ring._replace(server_certificate=old, server_key=key)
        await keyring.change(cluster.client, lambda *_: aged)

        async def is_renewed():
            return await stored(cluster) != aged

        await until(is_renewed)
        renewed = await taken_up(cluster)
        await all_show(cluster, "webhook", renewed.server_certificate)
        await calls.shake_hands()

    assert renewed.authorities == ring.authorities


async def test_a_new_authority_fails_no_call_and_the_old_one_can_be_retired(cluster):
    before = await stored(cluster)

    async with traffic.steady(cluster) as calls:
        await keyring.change(cluster.client, keyring.Keyring.rotated)
        rotated = await taken_up(cluster)
        # Losing the Secret is one more rotation.
        await cluster.client.delete(f"{paths.SECRETS}/{paths.KEYRING}")
        assert (await until(lambda: stored(cluster))).authority_key != rotated.authority_key
        await taken_up(cluster)
        for server in cluster.box.servers:
            assert await is_answered(server, unverified(before.scheduler))
        await calls.shake_hands()

        assert (await cluster.berth("certs", "retire")).status == 0

        async def is_shut_out():
            old = unverified(before.scheduler)
            return not any([await is_answered(each, old) for each in cluster.box.servers])

        await until(is_shut_out)
        await calls.shake_hands()


async def test_a_supplied_certificate_is_served_only_once_it_is_trusted(cluster):
    async def supply(host):
        now = datetime.now(UTC)
        identity = certificates.Authority.new(now).for_server(
            x509.DNSName(host), now, timedelta(days=1)
        )
        files = dict(zip(("ca.crt", "tls.crt", "tls.key"), identity, strict=True))
        secret = await cluster.client.find(f"{paths.SECRETS}/{SUPPLIED}")
        await keyring.put_secret(cluster.client, SUPPLIED, files, secret)
        return identity

    async with traffic.steady(cluster) as calls:
        for _ in range(2):
            identity = await supply(paths.SERVER_HOST)
            shown = asyncio.create_task(all_show(cluster, "webhook", identity.certificate))
            # The calls keep coming on new connections, so a moment of distrust would show.
            while not (await asyncio.wait([shown], timeout=0.05))[0]:
                async with calls.pause:
                    await cluster.box.network.hang_up()
            await shown
        await supply("elsewhere.example")
        await until(lambda: len(cluster.log("certificates not loaded")) >= 2)
        await all_show(cluster, "webhook", identity.certificate)
        await calls.shake_hands()


async def test_what_an_installer_wipes_from_the_registration_is_written_again(cluster):
    wiped = await cluster.client.get(REGISTRATION)
    for hook in wiped["webhooks"]:
        del hook["clientConfig"]["caBundle"]

    await cluster.client.request("PUT", REGISTRATION, wiped)

    async def bundles():
        hooks = (await cluster.client.get(REGISTRATION))["webhooks"]
        return {hook["clientConfig"].get("caBundle") for hook in hooks} - {None}

    [bundle] = await until(bundles)
    assert (await stored(cluster)).retired().authorities in base64.b64decode(bundle)
