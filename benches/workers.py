"""Times `work --persistent` with a Python handler beside a worker written on pika and fastavro."""

import shlex
import sys

import pika
import records
from rig import AVROPUB, ROOT, SCHEMA, SUBJECT, Contender, Rig, show_rates

QUEUE = "volume-tracking"
PEERS = ROOT / "benches/peers"


def add_copy_key(rig: Rig) -> None:
    """The key `copy` publishes an aliquot as it is, to an exchange of its own."""
    config = rig.folder / "config/avropub.yml"
    key = f"      copy: {{subject: {SUBJECT}, version: 2, exchange: copies}}\n"
    config.write_text(config.read_text().replace("    subjects:\n", "    subjects:\n" + key))
    (rig.folder / "config/pipelines/copy.yml").write_text('copy: {any_version: {fields: "{{this}}"}}')


def empty_copies(rig: Rig) -> None:
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", rig.port)) as connection:
        channel = connection.channel()
        channel.exchange_declare("copies", "fanout", durable=True)
        channel.queue_delete("copies")
        channel.queue_declare("copies", durable=True)
        channel.queue_bind("copies", "copies")


def contenders(rig: Rig, job: str, count: int) -> dict[str, Contender]:
    """The first is the one that the others are compared with."""
    file = records.write_lines(rig.folder / f"{job}-input.jsonl", records.aliquots(count))

    def fill() -> None:
        rig.reset()
        empty_copies(rig)
        rig.run([AVROPUB, "publish-volumes", file], rig.amqp)

    peer = [sys.executable, PEERS / "pika_worker.py", SCHEMA, rig.port, QUEUE, count, job]
    handler = shlex.join([sys.executable, str(PEERS / "handler.py"), job])
    work = [AVROPUB, "work", QUEUE, "--limit", count, *(["--to", "copy"] if job == "copy" else [])]
    persistent = [*work, "--exec", handler, "--persistent"]
    found = {
        "pika and fastavro": Contender(count, [*peer, 1], {}, fill),
        "pika and fastavro, one ack for 250": Contender(count, [*peer, 250], {}, fill),
        "`work --persistent`": Contender(count, persistent, rig.amqp, fill),
    }
    if job == "copy":
        found["`work --to`, with no handler"] = Contender(count, work, rig.amqp, fill)
    return found


def workers(rig: Rig, count: int = 30_000) -> None:
    """avropub's CPU includes its handler's."""
    add_copy_key(rig)
    show_rates(rig.race(contenders(rig, "check", count)), "With no output")
    show_rates(rig.race(contenders(rig, "copy", count // 3)), "With one output each")
