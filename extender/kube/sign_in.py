"""Finds the cluster in a kubeconfig and signs in to it, as kubectl does.

kubernetes-asyncio reads the file. But it runs a credential plugin only once, and hides its prompts.
"""

import asyncio
import base64
import math
import os
import sys
import time
from datetime import datetime
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import orjson
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import kube_config

from profiles.keys import Json

_MARGIN = 10
"""Seconds before its expiry at which a credential is renewed."""
_CREDENTIALS: dict[bytes, Json] = {}
"""By what a plugin was asked, its answer. One command connects several times, and prompts once."""


class SignInFailed(Exception):
    """A credential plugin gave no credential."""


class SignIn(kube_config.KubeConfigLoader):
    """One context of a kubeconfig, with a token that can be renewed."""

    # The library's stubs leave out what a subclass needs.
    _user: Any
    _cluster: Any
    cert_file: Any
    key_file: Any

    def __init__(self, paths: str, context: str | None) -> None:
        merged: Any = kube_config.KubeConfigMerger(paths)
        super().__init__(
            merged.config, context, config_base_path=None, config_persister=merged.save_changes
        )
        self._expires, self._is_refused, self._turn = math.inf, False, asyncio.Lock()

    @property
    def has_expired(self) -> bool:
        return time.time() + _MARGIN >= self._expires

    async def renew(self, settings: Configuration, *, refused: str | None = None) -> bool:
        """Gets a new token, if the last has expired or was `refused`. Returns whether it is new."""
        async with self._turn:
            before = refused or settings.api_key.get("BearerToken")
            # Of many calls that were refused at once, only the first need sign in again.
            self._is_refused = refused is not None and refused == settings.api_key.get(
                "BearerToken"
            )
            if self._is_refused or self.has_expired:
                await self.load_and_set(settings)
            return settings.api_key.get("BearerToken") != before

    async def load_from_exec_plugin(self) -> bool:
        plugin = self._user["exec"].value
        request = self._request(plugin)
        asked = orjson.dumps([plugin, request, self._cluster["server"], self._user.path])
        status = None if self._is_refused else _CREDENTIALS.get(asked)
        if status is None or time.time() + _MARGIN >= _expiry(status):
            status = _CREDENTIALS[asked] = await self._run(plugin, request)
        self._expires = _expiry(status)
        if "token" in status:
            self.token = f"Bearer {status['token']}"
        if "clientCertificateData" in status:
            self.cert_file, self.key_file = (
                kube_config.FileOrData(status, None, key, base64_file_content=False).as_file()
                for key in ("clientCertificateData", "clientKeyData")
            )
        return True

    def _request(self, plugin: Json) -> Json:
        mode = plugin.get("interactiveMode") or "IfAvailable"
        is_interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
        if mode == "Always" and not is_interactive:
            raise SignInFailed(f"the credential plugin {plugin['command']} needs a terminal")
        spec: Json = {"interactive": is_interactive}
        if plugin.get("provideClusterInfo"):
            cluster = dict(self._cluster.value)
            if file := cluster.pop("certificate-authority", None):
                authority = (Path(self._cluster.path).parent / file).read_bytes()
                cluster["certificate-authority-data"] = base64.b64encode(authority).decode()
            own = (
                each["extension"]
                for each in cluster.pop("extensions", None) or ()
                if each["name"] == "client.authentication.k8s.io/exec"
            )
            spec["cluster"] = cluster | {"config": next(own, None)}
        return {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}

    async def _run(self, plugin: Json, request: Json) -> Json:
        """Runs the plugin with this program's stderr, on which it may tell a person what to do."""
        name = command = plugin["command"]
        if os.sep in command:
            command = Path(self._user.path).parent / command
        variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
        variables["KUBERNETES_EXEC_INFO"] = orjson.dumps(request).decode()
        try:
            process = await asyncio.create_subprocess_exec(
                command,
                *(plugin.get("args") or ()),
                env=os.environ | variables,
                stdin=None if request["spec"]["interactive"] else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            hint = plugin.get("installHint") or "Install it"
            raise SignInFailed(
                f"cannot run the credential plugin {name}: {error.strerror}. {hint}"
            ) from None
        output, _ = await process.communicate()
        if process.returncode:
            raise SignInFailed(f"the credential plugin {name} ended with {process.returncode}")
        try:
            status: Json = orjson.loads(output)["status"]
            if status.get("token") or (status["clientCertificateData"] and status["clientKeyData"]):
                _expiry(status)
                return status
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise SignInFailed(f"the credential plugin {name} printed no ExecCredential")


def proxy_for(server: str) -> str | None:
    """Returns the proxy for a server. As for kubectl, loopback has none, and NO_PROXY has CIDRs."""
    url, proxies = urlsplit(server), getproxies()
    if url.hostname == "localhost" or proxy_bypass(url.netloc):
        return None
    exempt = ("127.0.0.0/8", "::1", *proxies.get("no", "").split(","))
    return (
        None if any(_has(each, url.hostname or "") for each in exempt) else proxies.get(url.scheme)
    )


def _has(network: str, host: str) -> bool:
    try:
        return ip_address(host) in ip_network(network.strip(), strict=False)
    except ValueError:
        return False


def _expiry(status: Json) -> float:
    text = status.get("expirationTimestamp")
    return datetime.fromisoformat(text).timestamp() if text else math.inf
