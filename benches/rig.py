"""What a side-by-side run needs: a project, a queue, and a timer for whole processes."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pika
from records import SHAPES

ROOT = Path(__file__).resolve().parents[1]
AVROPUB = ROOT / "target/release/avropub"
LIBRARY = ROOT / "target/release/examples/timings"
SUBJECT = "create-aliquot-in-mlwh"
SCHEMA = ROOT / "schemas" / SUBJECT / "2.avsc"


class Cost(NamedTuple):
    rate: float
    micros: float
    mib: float


@dataclass
class Contender:
    """A command that handles `count` records. `before` is not timed."""

    count: int
    command: Sequence[object]
    env: Mapping[str, str] = field(default_factory=dict)
    before: Callable[[], object] = lambda: None
    stdin: Path | None = None
    exit_code: int = 0


def show(costs: Mapping[str, Cost], heading: str, ratio: Callable[[str], float], title: str = "") -> None:
    """Prints a table whose last column, under `heading`, has each contender's `ratio`."""
    print(f"| {title} | Records a second | CPU µs a record | Peak MiB | {heading} |\n|---|--:|--:|--:|--:|")
    for name, cost in costs.items():
        print(f"| {name} | {cost.rate:,.0f} | {cost.micros:,.2f} | {cost.mib:.0f} | {ratio(name):.2f} |")
    print(flush=True)


def show_rates(costs: Mapping[str, Cost], title: str = "") -> None:
    """Prints a table that compares each contender's rate with the first one's."""
    first = next(iter(costs.values()))
    show(costs, "Rate, of the first", lambda name: costs[name].rate / first.rate, title)


@contextmanager
def no_broker() -> Iterator[dict[str, str]]:
    """The variables that name a broker whose port refuses every connection."""
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        yield {"RABBITMQ_URL": f"amqp://127.0.0.1:{nobody.getsockname()[1]}"}


class Rig:
    """The shipped project in a scratch folder, with a key for each shape, and a broker that it may empty."""

    def __init__(self, folder: Path, port: int, rounds: int) -> None:
        self.folder, self.port, self.rounds = folder, port, rounds
        self.amqp = {"RABBITMQ_URL": f"amqp://127.0.0.1:{port}"}
        self.stream = {"RABBITMQ_URL": f"rabbitmq-stream://127.0.0.1:{port + 10000}?stream=volumes-stream"}
        self.run([AVROPUB, "init"])
        (folder / "schemas" / SUBJECT / "2.json").write_text('{"id": 15}')
        keys = ""
        for name, shape in SHAPES.items():
            (folder / "schemas" / name).mkdir()
            (folder / "schemas" / name / "1.avsc").write_text(json.dumps(shape.schema))
            (folder / "schemas" / name / "1.json").write_text('{"id": 1}')
            (folder / f"config/pipelines/{name}.yml").write_text(name + ': {any_version: {fields: "{{this}}"}}')
            keys += f"      {name}: {{subject: {name}, version: 1}}\n"
        config = folder / "config/avropub.yml"
        config.write_text(config.read_text().replace("    subjects:\n", "    subjects:\n" + keys))

    def reset(self) -> None:
        """Leaves no state, an empty queue that takes everything sent to the exchange, and an empty stream."""
        shutil.rmtree(self.folder / "config/.avropub", ignore_errors=True)
        with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", self.port)) as connection:
            channel = connection.channel()
            channel.exchange_declare("traction", "headers", durable=True)
            for name, kind in [("volume-tracking", "classic"), ("volumes-stream", "stream")]:
                channel.queue_delete(name)
                channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
            channel.queue_bind("volume-tracking", "traction", "", {"encoder_type": "binary"})

    def run(self, command: Sequence[object], env: Mapping[str, str] = {}, exit_code: int = 0) -> None:
        self.measure(Contender(1, command, env, exit_code=exit_code))

    def measure(self, contender: Contender) -> Cost:
        """Peak memory comes from GNU time, since a child of Python starts with Python's own."""
        contender.before()
        log, peak = self.folder / "stderr.log", self.folder / "peak.txt"
        command = ["time", "--quiet", "--format=%M", f"--output={peak}", *map(str, contender.command)]
        feeder = contender.stdin and subprocess.Popen(["cat", contender.stdin], stdout=subprocess.PIPE)
        with log.open("w") as errors:
            start, env = time.perf_counter(), {**os.environ, **contender.env}
            stdin = feeder.stdout if feeder else subprocess.DEVNULL
            child = subprocess.Popen(
                command, cwd=self.folder, env=env, stdin=stdin, stdout=subprocess.DEVNULL, stderr=errors
            )
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != contender.exit_code:
            raise SystemExit(f"{contender.command} failed:\n{log.read_text()[-2000:]}")
        cpu = usage.ru_utime + usage.ru_stime
        return Cost(contender.count / wall, cpu * 1e6 / contender.count, int(peak.read_text()) / 1024)

    def race(self, contenders: Mapping[str, Contender]) -> dict[str, Cost]:
        """Runs them in turns, and gives each one's medians."""
        turns = [{name: self.measure(contender) for name, contender in contenders.items()} for _ in range(self.rounds)]
        columns = {name: zip(*(turn[name] for turn in turns), strict=True) for name in contenders}
        return {name: Cost(*map(statistics.median, column)) for name, column in columns.items()}
