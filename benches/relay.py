"""Times the relay on both databases: a backlog beside `publish` from a file, and one row beside a direct call."""

import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import databases
import records
from databases import Database
from rig import AVROPUB, ROOT, Contender, Cost, Rig, show

LATENCY = ROOT / "target/release/examples/latency"
FILE = "`publish`, from a file"
SNAPSHOTS = {
    "postgres": "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'open';\n",
    "mariadb": "START TRANSACTION WITH CONSISTENT SNAPSHOT; SELECT 'open';\n",
}


@contextmanager
def configured(rig: Rig, database: Database) -> Iterator[None]:
    """Gives the project this database, and the database its outbox table."""
    config = rig.folder / "config/avropub.yml"
    text = config.read_text()
    config.write_text(f"{text}relay: {{url: '{database.url}'}}\n")
    try:
        database.sql(subprocess.check_output([AVROPUB, "relay", "--sql"], cwd=rig.folder, text=True))
        yield
    finally:
        config.write_text(text)


def stage(database: Database, count: int) -> None:
    """Puts the records in the table `staged`, from which each round copies them."""
    texts = (json.dumps(record, separators=(",", ":")) for record in records.aliquots(count))
    statements = ["CREATE TABLE staged (record text);"]
    while page := list(itertools.islice(texts, 1000)):
        statements.append("INSERT INTO staged VALUES " + ",".join(f"('{text}')" for text in page) + ";")
    database.sql("\n".join(statements))


class Backlog:
    """Fills the table before each round. A snapshot, such as a backup's, keeps deleted rows from being cleared away."""

    def __init__(self, rig: Rig, database: Database) -> None:
        self.rig, self.database = rig, database
        self.snapshot: subprocess.Popen[str] | None = None

    def fill(self, times: int, *, with_snapshot: bool = False) -> None:
        self.reset()
        self.database.sql(
            "INSERT INTO avropub_outbox (schema_key, record) SELECT 'volume_tracking', record FROM staged;" * times
        )
        if with_snapshot:
            self.open_snapshot()

    def open_snapshot(self) -> None:
        options = ["--unbuffered"] if self.database.kind == "mariadb" else []
        command = [*self.database.client, *options]
        self.snapshot = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.snapshot.stdin and self.snapshot.stdout
        print(SNAPSHOTS[self.database.kind], file=self.snapshot.stdin, flush=True)
        next(line for line in self.snapshot.stdout if "open" in line)

    def reset(self) -> None:
        """Leaves the database nothing to clear away in another contender's time."""
        if self.snapshot:
            self.snapshot.communicate()
            self.snapshot = None
        self.database.sql("TRUNCATE avropub_outbox")
        self.rig.reset()


def drain(rig: Rig, database: Database, count: int) -> dict[str, Cost]:
    stage(database, count)
    backlog = Backlog(rig, database)
    file = records.write_lines(rig.folder / "relay.jsonl", records.aliquots(count))
    publish = [AVROPUB, "publish-volumes"]
    command = [AVROPUB, "relay", "--timeout", 0]
    costs = rig.race(
        {
            FILE: Contender(count, [*publish, file], rig.amqp, backlog.reset),
            "`relay`": Contender(count, command, rig.amqp, lambda: backlog.fill(1)),
            f"{FILE}, ten times the records": Contender(10 * count, [*publish, *[file] * 10], rig.amqp, backlog.reset),
            "`relay`, ten times the rows": Contender(10 * count, command, rig.amqp, lambda: backlog.fill(10)),
            "the same, under an old snapshot": Contender(
                10 * count, command, rig.amqp, lambda: backlog.fill(10, with_snapshot=True)
            ),
        }
    )
    backlog.reset()
    return costs


def show_latency(rig: Rig, database: Database, count: int) -> None:
    command = [str(LATENCY), str(count), database.url]
    printed = subprocess.check_output(command, cwd=rig.folder, env={**os.environ, **rig.amqp}, text=True)
    direct, relayed = map(float, printed.split())
    print("| postgres, 100 a second | Median ms | Of a direct call |\n|---|--:|--:|")
    print(f"| `publish`, call to confirm | {direct:.2f} | 1.0 |")
    print(f"| `relay`, commit to confirm | {relayed:.2f} | {relayed / direct:.1f} |\n", flush=True)


def show_beside_files(kind: str, costs: dict[str, Cost]) -> None:
    """Each relay is compared with the file above it."""
    shares, of_file = {}, costs[FILE].rate
    for name, cost in costs.items():
        if name.startswith(FILE):
            of_file = cost.rate
        shares[name] = cost.rate / of_file
    show(costs, "Rate, of the file's", lambda name: shares[name], kind)


def relay(rig: Rig, count: int = 60_000) -> None:
    for kind in databases.KINDS:
        with databases.running(kind) as database, configured(rig, database):
            show_beside_files(kind, drain(rig, database, count))
            if kind == "postgres":
                show_latency(rig, database, count // 60)
