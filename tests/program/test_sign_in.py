"""Signing in with a credential plugin, against a server that takes only the newest token."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from berth.tls.certificates import LOOPBACK
from extender.kube.client import ApiError, Client, NoCluster
from extender.kube.sign_in import proxy_for
from tests.support import relays

PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
calls = pathlib.Path(__file__).with_name("calls")
with calls.open("a") as file:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=file)
print("To sign in, open the page and enter ABC", file=sys.stderr)
if pathlib.Path(__file__).with_name("fails").exists():
    sys.exit(3)
status = {{"token": str(len(calls.read_text().splitlines())), **json.loads(sys.argv[1])}}
print(json.dumps({{"kind": "ExecCredential", "status": status}}))
"""


@asynccontextmanager
async def cluster_with(folder, status=None, **plugin):
    (folder / "plugin").write_text(PLUGIN)
    (folder / "plugin").chmod(0o755)
    site = SimpleNamespace(oldest=1, kubeconfig=folder / "config")
    site.calls = lambda: list(map(json.loads, (folder / "calls").read_text().splitlines()))

    async def handle(request):
        token = int(request.headers["Authorization"].removeprefix("Bearer "))
        return web.json_response({"message": token}, status=200 if token >= site.oldest else 401)

    async with relays.serving(handle) as port:
        site.url = f"http://{LOOPBACK}:{port}"
        given = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}
        given |= {"args": [json.dumps(status or {})], **plugin}
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": site.url}}],
            "users": [{"name": "u", "user": {"exec": given}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        site.kubeconfig.write_text(json.dumps(kubeconfig))
        yield site


async def test_a_plugin_prompts_once_and_runs_again_when_its_token_is_refused(tmp_path, capfd):
    async with cluster_with(tmp_path, provideClusterInfo=True) as site:
        await (await Client.connect(site.kubeconfig)).close()
        async with await Client.connect(site.kubeconfig) as client:
            assert await client.get("/") == {"message": 1}
            assert capfd.readouterr().err.count("enter ABC") == 1

            site.oldest = 2
            answers = await asyncio.gather(*(client.get("/") for _ in range(5)))

            assert answers == [{"message": 2}] * 5
            assert [call["spec"]["cluster"]["server"] for call in site.calls()] == [site.url] * 2
            site.oldest = 99
            with pytest.raises(ApiError) as refusal:
                await client.get("/")
            assert (refusal.value.status, len(site.calls())) == (401, 3)


async def test_a_token_that_has_expired_is_renewed_before_it_is_used(tmp_path):
    expired = {"expirationTimestamp": "2020-01-01T00:00:00Z"}
    async with (
        cluster_with(tmp_path, expired) as site,
        await Client.connect(site.kubeconfig) as client,
    ):
        assert await client.get("/") == {"message": 2}

        (tmp_path / "fails").touch()
        with pytest.raises(ApiError, match=r"cannot sign in: .*plugin ended with 3"):
            await client.get("/")


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (
            {"command": "./absent", "installHint": "Ask your admin."},
            r"No such file.*Ask your admin",
        ),
        ({"interactiveMode": "Always"}, "needs a terminal"),
        ({"args": ['{"token": ""}']}, "printed no ExecCredential"),
    ],
)
async def test_a_plugin_that_gives_no_credential_is_named(tmp_path, plugin, message):
    async with cluster_with(tmp_path, **plugin) as site:
        with pytest.raises(NoCluster, match=message):
            await Client.connect(site.kubeconfig)


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *(("10.0.0.1:443", True), ("10.1.0.1", False), ("[fd00::1]:6443", True)),
        *(("api.example.com", True), ("api.example.org", False), ("127.0.0.9", True)),
    ],
)
def test_no_proxy_may_have_names_and_networks(monkeypatch, host, is_direct):
    monkeypatch.setenv("https_proxy", "http://proxy.invalid")
    monkeypatch.setenv("no_proxy", ".example.com, 10.0.0.0/16,fd00::/8")

    assert proxy_for(f"https://{host}") == (None if is_direct else "http://proxy.invalid")
