"""Loads `avropub serve` with wrk, beside the broker's own limit."""

import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import records
from rig import AVROPUB, ROOT, Contender, Rig, no_broker


class Load(NamedTuple):
    callers: int
    size: int
    keyed: bool = False
    broker_is_down: bool = False


class Result(NamedTuple):
    rate: float
    p50: float
    p99: float
    held: float


SINGLE, BATCHES, OPEN = "64 callers, single records", "4 callers, batches of 500", "64 callers, circuit open"
KEYED = "64 callers, single records with idempotency keys"
LOADS = {
    SINGLE: Load(64, 1),
    KEYED: Load(64, 1, keyed=True),
    "256 callers, single records with idempotency keys": Load(256, 1, keyed=True),
    BATCHES: Load(4, 500),
    OPEN: Load(64, 1, broker_is_down=True),
}


@contextmanager
def serving(rig: Rig, env: Mapping[str, str]) -> Iterator[str]:
    command = [str(AVROPUB), "serve", "--listen", "127.0.0.1:0", "--json"]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, cwd=rig.folder, env={**os.environ, **env}, stdout=pipe, stderr=quiet) as process:
        try:
            assert process.stdout
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def status_when(url: str, holds: Callable[[Any], bool]) -> Any:
    client, deadline = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic() + 60
    while not holds(status := json.load(client.open(f"{url}/v1/status"))):
        if time.monotonic() > deadline:
            raise SystemExit(f"the service is stuck at {status}")
        time.sleep(0.05)
    return status


def run(rig: Rig, load: Load, seconds: int) -> Result:
    """With a broker, the rate counts only the records that were answered as confirmed."""
    rig.reset()
    body = records.write_lines(rig.folder / "body.jsonl", records.aliquots(load.size))
    with no_broker() as down, serving(rig, down if load.broker_is_down else rig.amqp) as url:
        status_when(url, lambda now: now["circuit"] == "open" if load.broker_is_down else now["connected"])
        command = ["wrk", "-t1", f"-c{load.callers}", f"-d{seconds}", "--timeout", "30"]
        command += ["-s", str(ROOT / "benches/service.lua"), f"{url}/v1/publish/volume_tracking"]
        output = subprocess.check_output([*command, "--", str(body), "keyed" if load.keyed else "plain"])
        seen = json.loads(output.splitlines()[-1])
        answered = status_when(url, lambda _: True)["answered"]
    accepted = seen["calls"] * load.size
    if seen["failures"] or answered["confirmed"] + answered["held"] < accepted:
        raise SystemExit(f"some calls failed or published nothing: {seen} {answered}")
    counted = accepted if load.broker_is_down else accepted - answered["held"]
    return Result(counted / seen["seconds"], seen["p50"], seen["p99"], answered["held"] / answered["read"])


def report(limits: list[float], results: Mapping[str, list[Result]]) -> None:
    """Each ratio is taken within a round, so that a change in the machine's speed cancels out."""
    print("| Load | Records a second | Of the broker's limit | Median ms | 99th percentile ms | Held |")
    print("|---|---:|---:|---:|---:|---:|")
    print(f"| The broker's limit | {statistics.median(limits):,.0f} | 100% | | | |")
    shares = {}
    for name, rounds in results.items():
        rate, p50, p99, held = map(statistics.median, zip(*rounds, strict=True))
        shares[name] = statistics.median(result.rate / limit for result, limit in zip(rounds, limits, strict=True))
        print(f"| {name} | {rate:,.0f} | {shares[name]:.0%} | {p50:.1f} | {p99:.1f} | {held:.0%} |")
    tail = statistics.median(down.p99 / up.p99 for down, up in zip(results[OPEN], results[SINGLE], strict=True))
    print(f"\nSingle records reach {shares[SINGLE]:.0%} of the limit (the aim is 50%),", end=" ")
    print(f"{shares[KEYED]:.0%} with idempotency keys (75%),", end=" ")
    print(f"and batches {shares[BATCHES]:.0%} (85%).")
    print(f"With the circuit open, the 99th percentile is {tail:.2f} times the healthy one (at most 3).\n", flush=True)


def service(rig: Rig, seconds: int = 4, count: int = 75_000) -> None:
    """Each load lasts `seconds`, and `count` messages measure the broker's limit."""
    command = [sys.executable, ROOT / "benches/ceiling.py", "amqp", rig.port, count]
    ceiling = Contender(count, command, before=rig.reset)
    rig.measure(ceiling)  # A new broker is slower, which would flatter the service.
    limits: list[float] = []
    results: dict[str, list[Result]] = {name: [] for name in LOADS}
    for _ in range(rig.rounds):
        limits.append(rig.measure(ceiling).rate)
        for name, load in LOADS.items():
            results[name].append(run(rig, load, seconds))
    report(limits, results)
