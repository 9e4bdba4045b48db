"""Times avropub beside its peers and the broker's limit, as whole processes, and prints Markdown tables.

`scripts/bench` runs it with a throwaway broker.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import records
from dead_letters import dead_letters
from interfaces import interfaces
from packed import packed
from parts import parts
from queries import queries
from replicas import replicas
from rig import AVROPUB, LIBRARY, ROOT, SCHEMA, Contender, Rig, no_broker, show, show_rates
from service import service
from workers import workers

from history import history
from relay import relay

NODE = ["node", ROOT / "benches/peers/avsc.js", SCHEMA]
PYTHON = [sys.executable, ROOT / "benches/peers/confluent.py", SCHEMA]
RUST = [ROOT / "target/peer/release/peer", SCHEMA]
ONE_CORE = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
CEILING = [sys.executable, ROOT / "benches/ceiling.py"]
ENCODE = [AVROPUB, "encode", "volume_tracking"]
PUBLISH = [AVROPUB, "publish-volumes"]


def aliquots(rig: Rig, count: int) -> Path:
    path = rig.folder / f"{count}.jsonl"
    return path if path.exists() else records.write_lines(path, records.aliquots(count))


def encode(rig: Rig) -> None:
    count = 600_000
    file = aliquots(rig, count)
    costs = rig.race(
        {
            "avropub": Contender(count, [*ENCODE, file]),
            "avropub, on one core": Contender(count, [*ONE_CORE, *ENCODE, file]),
            "avropub, ten times the records": Contender(10 * count, [*ENCODE, *[file] * 10]),
            "avropub, from a pipe": Contender(count, ENCODE, stdin=file),
            "Rust": Contender(count, [*RUST, file]),
            "Node": Contender(count, [*NODE, file]),
            "Python": Contender(count // 20, [*PYTHON, aliquots(rig, count // 20)]),
        }
    )
    show(costs, "Rate, of Rust's", lambda name: costs[name].rate / costs["Rust"].rate)


def shapes(rig: Rig) -> None:
    count, size = 200_000, 60_000_000
    pacbio = [json.loads(line) for line in (ROOT / "examples/pacbio-aliquots.jsonl").read_text().splitlines()]
    pretty = rig.folder / "array.json"
    pretty.write_text(json.dumps(list(records.aliquots(count)), indent=2))
    table = records.write_table(rig.folder / "table.csv", records.aliquots(count))
    nested = records.write_lines(rig.folder / "pacbio.jsonl", pacbio * (count // 5))
    jobs = {
        "flat JSON Lines": Contender(count, [*ENCODE, aliquots(rig, count)]),
        "indented JSON array": Contender(count, [*ENCODE, pretty]),
        "CSV": Contender(count, [*ENCODE, table]),
        "`pacbio` pipeline": Contender(count, [*ENCODE, "--pipeline", "pacbio", nested]),
    }
    for key, shape in records.SHAPES.items():
        rows = records.shaped(key, size)
        jobs[shape.title] = Contender(
            len(rows), [AVROPUB, "encode", key, records.write_lines(rig.folder / f"{key}.jsonl", rows)]
        )
    costs = rig.race(jobs)
    per_byte = {
        name: costs[name].micros * job.count / Path(str(job.command[-1])).stat().st_size for name, job in jobs.items()
    }
    show(costs, "CPU a byte, of the first", lambda name: per_byte[name] / per_byte["flat JSON Lines"])


def decode(rig: Rig) -> None:
    """The bytes are those of the records as JSON Lines, as in `shapes`."""
    inputs = {"flat": ("volume_tracking", list(records.aliquots(200_000)))}
    inputs |= {shape.title: (key, records.shaped(key, 60_000_000)) for key, shape in records.SHAPES.items()}
    jobs, bytes_a_record = {}, {}
    for title, (key, rows) in inputs.items():
        file = records.write_lines(rig.folder / f"{key}.jsonl", rows)
        rig.run(["sh", "-c", f'"$@" >{key}.pmsg', "sh", AVROPUB, "encode", key, file])
        jobs[title] = Contender(len(rows), [AVROPUB, "decode", f"{key}.pmsg"])
        bytes_a_record[title] = file.stat().st_size / len(rows)
    costs = rig.race(jobs)
    per_byte = {name: cost.micros / bytes_a_record[name] for name, cost in costs.items()}
    show(costs, "CPU a byte, of the first", lambda name: per_byte[name] / per_byte["flat"])


def amqp(rig: Rig) -> None:
    with no_broker() as down:
        show_rates(rig.race(senders(rig, down)))


def senders(rig: Rig, down: Mapping[str, str]) -> dict[str, Contender]:
    count = 60_000
    file, few = aliquots(rig, count), aliquots(rig, count // 10)

    def sending(count: int, *command: object, stdin: Path | None = None) -> Contender:
        return Contender(count, command, rig.amqp, rig.reset, stdin)

    def hold() -> None:
        rig.reset()
        rig.run([*PUBLISH, file, "--wait", 0], down, 75)
        rig.run([AVROPUB, "outbox", "retarget"], rig.amqp)

    def bury() -> None:
        rig.reset()
        pipeline = rig.folder / "config/pipelines/volumes.yml"
        text = pipeline.read_text()
        # The first record passes, so that the file is not taken for the wrong one.
        first = next(records.aliquots(1))["volume"]
        pipeline.write_text(text.replace("$min: 0", f"$min: {first}, $max: {first}"))
        rig.run([*PUBLISH, file], rig.amqp, 1)
        pipeline.write_text(text)

    return {
        "the broker's limit": sending(count, *CEILING, "amqp", rig.port, count),
        "avropub": sending(count, *PUBLISH, file),
        "Node": sending(count, *NODE, file, rig.port),
        "Python": sending(count // 10, *PYTHON, few, rig.port),
        "avropub, from a pipe": sending(count, *PUBLISH, stdin=file),
        "`publish_all`": sending(count, LIBRARY, "batch", count),
        "`publish_all`, blocking": sending(count, LIBRARY, "blocking", count),
        "`publish`, 500 callers": sending(count, LIBRARY, "callers", count, 500),
        "`publish`, one caller": sending(count // 30, LIBRARY, "callers", count // 30, 1),
        "`outbox flush`": Contender(count, [AVROPUB, "outbox", "flush"], rig.amqp, hold),
        "`dlq retry`": Contender(count, [AVROPUB, "dlq", "retry", "--all"], rig.amqp, bury),
        "to the local bus": Contender(count, [*PUBLISH, file], before=rig.reset),
        "holding a million": Contender(
            17 * count, [*PUBLISH, "--wait", 0, *[file] * 17], down, rig.reset, exit_code=75
        ),
    }


def stream(rig: Rig) -> None:
    count = 600_000
    file = aliquots(rig, count)
    costs = rig.race(
        {
            "the broker's limit": Contender(count, [*CEILING, "stream", rig.port, count], before=rig.reset),
            "avropub": Contender(count, [*PUBLISH, file], rig.stream, rig.reset),
            "avropub, on one core": Contender(count, [*ONE_CORE, *PUBLISH, file], rig.stream, rig.reset),
            "avropub, ten times the records": Contender(10 * count, [*PUBLISH, *[file] * 10], rig.stream, rig.reset),
            "Rust": Contender(count, [*RUST, file, rig.port + 10000], before=rig.reset),
            "Node, over AMQP": Contender(count // 10, [*NODE, aliquots(rig, count // 10), rig.port], before=rig.reset),
        }
    )
    show(costs, "Rate, of Rust's", lambda name: costs[name].rate / costs["Rust"].rate)


def receive(rig: Rig) -> None:
    count = 60_000
    file, packed = aliquots(rig, count), rig.folder / "aliquots.pmsg"
    rig.run(["sh", "-c", '"$@" >aliquots.pmsg', "sh", *ENCODE, file])

    def reading(count: int, env: Mapping[str, str], *command: object) -> Contender:
        def fill() -> None:
            rig.reset()
            rig.run([*PUBLISH, aliquots(rig, count)], env)

        return Contender(count, command, env, fill)

    consume = [AVROPUB, "consume", "volume-tracking", "--limit", count]
    work = [AVROPUB, "work", "volume-tracking", "--exec", "true", "--limit", 600]
    costs = rig.race(
        {
            "`consume`": reading(count, rig.amqp, *consume),
            "Node": reading(
                count, rig.amqp, "node", ROOT / "benches/peers/consume.js", SCHEMA, rig.port, "volume-tracking", count
            ),
            "`consume`, local bus": reading(count, {}, *consume),
            "`decode`": Contender(count, [AVROPUB, "decode", packed]),
            "`Worker`, 200 at once": reading(count, rig.amqp, LIBRARY, "worker", count, 200),
            "`Worker`, one at once": reading(count // 10, rig.amqp, LIBRARY, "worker", count // 10, 1),
            "`work --exec true`": reading(600, rig.amqp, *work),
        }
    )
    show(costs, "CPU, of Node's", lambda name: costs[name].micros / costs["Node"].micros)


def extremes(rig: Rig) -> None:
    one, large = aliquots(rig, 1), records.shaped("large", 100_000_000)
    publish_large = [AVROPUB, "publish", "large", records.write_lines(rig.folder / "large.jsonl", large)]
    rig.reset()
    costs = rig.race(
        {
            "one record, start to confirm": Contender(
                1, [*PUBLISH, one], rig.amqp, lambda: rig.run([*PUBLISH, one], rig.amqp)
            ),
            "the same in Node": Contender(1, [*NODE, one, rig.port]),
            "100 KB messages, AMQP": Contender(len(large), publish_large, rig.amqp, rig.reset),
            "100 KB messages, stream": Contender(len(large), publish_large, rig.stream, rig.reset),
            "600,000 aliquots, AMQP": Contender(600_000, [*PUBLISH, aliquots(rig, 600_000)], rig.amqp, rig.reset),
            "the broker's limit for as many": Contender(600_000, [*CEILING, "amqp", rig.port, 600_000], {}, rig.reset),
        }
    )
    show(costs, "Milliseconds a record", lambda name: 1000 / costs[name].rate)


JOBS: dict[str, Callable[[Rig], None]] = {
    "encode": encode,
    "shapes": shapes,
    "decode": decode,
    "parts": parts,
    "packed": packed,
    "amqp": amqp,
    "stream": stream,
    "extremes": extremes,
    "interfaces": interfaces,
    "receive": receive,
    "workers": workers,
    "service": service,
    "relay": relay,
    "queries": queries,
    "replicas": replicas,
    "history": history,
    "dead-letters": dead_letters,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.jobs or JOBS:
        print(f"### {name}\n")
        with tempfile.TemporaryDirectory() as scratch:
            JOBS[name](Rig(Path(scratch), arguments.port, arguments.rounds))
