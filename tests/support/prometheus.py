"""Reads a scrape, and has a real Prometheus judge rules and queries on made-up history."""

import asyncio
import itertools
import json
import shutil
import struct
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from berth.sandbox import binaries
from berth.sandbox.processes import free_ports
from tests.support.cluster import until
from tests.support.installation import CHART

ALERTS, DASHBOARD = CHART / "monitoring/alerts.yaml", CHART / "monitoring/dashboard.json"
MINUTES = range(61)


class Scrape:
    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    async def of(cls, url):
        async with aiohttp.request("GET", f"{url}/metrics", raise_for_status=True) as response:
            return cls(await response.text())

    def __call__(self, name, **labels):
        """The sum of the matching samples, or None if there are none."""
        found = [
            sample.value
            for sample in self.samples
            if sample.name == f"berth_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None


class Prometheus:
    def __init__(self, session):
        self._session, self._end = session, 0
        self._hours = itertools.count(1_700_000_000, 3 * 3600)

    async def is_ready(self):
        with suppress(aiohttp.ClientError):
            async with self._session.get("/-/ready") as response:
                return response.ok

    async def live_through(self, series):
        """An hour of its own. Each series, as a scrape names it, has a value a minute."""
        start = next(self._hours)
        self._end = start + 3600
        body = b"".join(_field(1, _series(*each, start)) for each in series.items())
        # Snappy, with all of it as one literal.
        packed = _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body
        async with self._session.post("/api/v1/write", data=packed) as response:
            assert response.ok, await response.text()

    async def holds(self, query, minutes=0):
        """Whether some series of the query is there throughout the hour's last minutes."""
        span = {"query": query, "start": self._end - 60 * minutes, "end": self._end, "step": 60}
        async with self._session.get("/api/v1/query_range", params=span) as response:
            assert response.ok, await response.text()
            found = (await response.json())["data"]["result"]
        return any(len(each["values"]) == minutes + 1 for each in found)


@asynccontextmanager
async def start(folder):
    """It loads the alert rules, and would not start on a faulty one, but never runs them."""
    pins = Path(__file__).with_name("prometheus.txt")
    program = shutil.which("prometheus") or await binaries.install(pins) / "prometheus"
    config = {"global": {"evaluation_interval": "10y"}, "rule_files": [str(ALERTS)]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"
    web = f"--web.listen-address={address}", "--web.enable-remote-write-receiver"
    process = await asyncio.create_subprocess_exec(program, *flags, *web, cwd=folder)
    try:
        async with aiohttp.ClientSession(f"http://{address}") as session:
            server = Prometheus(session)
            await until(server.is_ready)
            yield server
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _series(name, values, start):
    """A TimeSeries of the remote write protocol."""
    [sample] = Scrape(f"{name} 0").samples
    labels = sorted((sample.labels | {"__name__": sample.name}).items())
    parts = [_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in labels if v]
    for minute, value in enumerate(values):
        at = _varint(1000 * (start + 60 * minute))
        parts.append(_field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + at))
    return b"".join(parts)


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
