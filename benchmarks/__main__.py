"""The benchmark runner. Each runs in its own process, so that none inherits another's heap."""

import argparse
import asyncio
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import uvloop

from benchmarks import (
    burst,
    failover,
    fidelity,
    full_cluster,
    knavigator,
    kueue_baseline,
    mix,
    month,
    organisation,
    planning,
    readings,
    stalls,
    throughput,
    trace,
)
from benchmarks.server import STANDALONE, Setup

_PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "throughput": lambda given: uvloop.run(throughput.compare(given.rounds)),
    "knavigator": lambda given: uvloop.run(knavigator.compare(given.rounds, _sides(given))),
    "kueue-baseline": lambda given: uvloop.run(kueue_baseline.compare(_sides(given))),
    "full-cluster": lambda _: uvloop.run(full_cluster.measure()),
    "large-gangs": lambda _: planning.large_gangs(),
    "growth": lambda _: planning.growth(),
    "stalls": lambda _: stalls.measure(),
    "churn": lambda _: planning.churn(),
    "trace": lambda given: uvloop.run(trace.compare(given.trace)),
    "mix": lambda _: mix.compare(),
    "simulate": lambda _: month.measure(),
    "fidelity": lambda given: uvloop.run(fidelity.compare(given.rounds)),
    "shares": lambda _: organisation.shares(),
    "many-queues": lambda _: organisation.events(),
    "failover": lambda given: asyncio.run(failover.measure(given.rounds)),
    "burst": lambda _: asyncio.run(burst.measure()),
    "readings": lambda _: uvloop.run(readings.measure()),
}


def _sides(given: argparse.Namespace) -> dict[str, Setup]:
    other = {given.against.name: Setup(checkout=given.against)} if given.against else {}
    return {"This checkout": STANDALONE, **other}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(_PARTS)}; by default all")
    parser.add_argument(
        "--rounds", type=int, default=3, help="for throughput, knavigator, fidelity and failover"
    )
    parser.add_argument(
        "--against",
        type=lambda text: Path(text).resolve(),
        metavar="CHECKOUT",
        help="for knavigator and kueue-baseline: another checkout of Berth, to run in turn",
    )
    parser.add_argument("--trace", type=Path, help=f"the folder with {' and '.join(trace.FILES)}")
    given = parser.parse_args()
    if unknown := set(given.parts) - _PARTS.keys():
        parser.error(f"there is no part {min(unknown)}. Choose from {', '.join(_PARTS)}.")
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if given.against and not (given.against / "berth" / "__main__.py").is_file():
        parser.error(f"--against {given.against} is not a checkout of Berth")
    wants_trace = given.trace or "trace" in given.parts
    if wants_trace and not (given.trace and all((given.trace / n).is_file() for n in trace.FILES)):
        parser.error(f"give --trace the folder that has {' and '.join(trace.FILES)}")
    if len(given.parts) == 1:
        _PARTS[given.parts[0]](given)
        return
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}")
    options = [f"--{k}={v}" for k, v in vars(given).items() if v and k != "parts"]
    for part in given.parts or _PARTS:
        print(f"\n## {part}", flush=True)
        if part == "trace" and not given.trace:
            print("Left out. docs/performance.md says where the trace is from: give --trace.")
        elif status := subprocess.call([sys.executable, "-m", "benchmarks", part, *options]):
            sys.exit(status)


if __name__ == "__main__":
    main()
