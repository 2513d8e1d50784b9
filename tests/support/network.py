"""Stands in for a cluster's network, as an HTTP CONNECT proxy that reaches only loopback.

The API server takes no loopback address for a pod. So each pod has an address from a range kept for
documentation, and a twin on loopback where its process listens. The API server comes here through
its egress selector, as it would to Konnectivity, and kube-scheduler through HTTPS_PROXY.
"""

import asyncio
import itertools
import random
from contextlib import asynccontextmanager, closing, suppress

import yaml

from berth import paths
from berth.tls.certificates import LOOPBACK
from extender.kube.watch import Watch
from profiles import keys

_PODS = "192.0.2."
_SLICES = f"/apis/discovery.k8s.io/v1/namespaces/{keys.OWN_NAMESPACE}/endpointslices"


class Network:
    def __init__(self):
        # Another sandbox's pods listen on the same ports.
        chance = random.SystemRandom()
        self._twins = f"127.{chance.randrange(1, 255)}.{chance.randrange(255)}."
        self._numbers = itertools.count(1)
        self._turns = itertools.count()
        self._services, self._slices = {}, {}
        self._connections = {}
        self.stranger = f"{self._twins}254"
        """An address to call from, as some other pod would."""
        self.closed_ports = set()
        """The ports of pods that a firewall keeps everyone from."""
        self.pinned = None
        """The twin that the Service's new connections go to, whether it is ready or not."""

    def watches(self, client):
        def mirror(path, into):
            def put(raw):
                into[raw["metadata"]["uid"]] = raw

            return Watch(client, path, put, into.pop)

        return [mirror(paths.SERVICES, self._services), mirror(_SLICES, self._slices)]

    def new_address(self):
        return f"{_PODS}{next(self._numbers)}"

    def twin(self, address):
        return address.replace(_PODS, self._twins)

    def endpoints(self):
        """The ready ones of Berth's Service, as the real EndpointSlice controller has them."""
        listed = (each for s in self._slices.values() for each in s.get("endpoints") or ())
        return [self.twin(e["addresses"][0]) for e in listed if e["conditions"]["ready"]]

    async def hang_up(self):
        """Ends every connection, and returns once each caller has closed its end too."""
        open_now = set(self._connections)
        for writer in open_now:
            self._connections[writer].close()
        while open_now & self._connections.keys():  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    def _resolve(self, host, port):
        if host.startswith(_PODS):
            return self.twin(host), port
        for service in self._services.values():
            name = f"{service['metadata']['name']}.{keys.OWN_NAMESPACE}.svc"
            if host in (name, service["spec"]["clusterIP"]):
                [name] = [each["name"] for each in service["spec"]["ports"] if each["port"] == port]
                ports = (each for s in self._slices.values() for each in s.get("ports") or ())
                targets = [each["port"] for each in ports if each["name"] == name]
                if targets and (ready := [self.pinned] if self.pinned else self.endpoints()):
                    return ready[next(self._turns) % len(ready)], targets[0]
        raise ConnectionRefusedError(host)

    async def _tunnel(self, reader, writer):
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            host, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().split(":")
            host, port = self._resolve(host, int(port))
            if port in self.closed_ports:
                raise ConnectionRefusedError(port)
            their_reader, their_writer = await asyncio.open_connection(
                host, port, local_addr=(self.stranger, 0)
            )
            self._connections[writer] = their_writer
            try:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await asyncio.gather(_pipe(reader, their_writer), _pipe(their_reader, writer))
            finally:
                self._connections.pop(writer).close()


async def _pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            if not writer.is_closing():
                writer.write(data)
    with suppress(OSError):
        writer.write_eof()


@asynccontextmanager
async def start(folder):
    network = Network()
    egress = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": f"{folder}/net"}}}
    selector = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": egress}],
    }
    (folder / "egress.yaml").write_text(yaml.safe_dump(selector))
    # With the second, it asks for the Service's cluster IP, and the replica is chosen here.
    network.api_server_flags = [
        "--egress-selector-config-file=egress.yaml",
        "--enable-aggregator-routing=false",
    ]
    servers = [
        await asyncio.start_unix_server(network._tunnel, folder / "net", backlog=1024),
        await asyncio.start_server(network._tunnel, LOOPBACK, 0, backlog=1024),
    ]
    url = f"http://{LOOPBACK}:{servers[1].sockets[0].getsockname()[1]}"
    network.proxy_variables = {"HTTPS_PROXY": url, "https_proxy": url}
    try:
        yield network
    finally:
        for server in servers:
            server.close()
        await network.hang_up()
