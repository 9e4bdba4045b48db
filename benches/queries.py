"""Times `--query` against each database's own client piping an export into avropub."""

import shlex

import databases
import records
from databases import Database
from rig import AVROPUB, Contender, Cost, Rig, show

ENCODE: list[object] = [AVROPUB, "encode", "volume_tracking"]
PUBLISH: list[object] = [AVROPUB, "publish-volumes"]
COLUMNS = """aliquot_uuid uuid, aliquot_type varchar(20), source_type varchar(20), source_barcode varchar(40),
    sample_name varchar(40), used_by_type varchar(20), used_by_barcode varchar(40), volume float8,
    concentration float8, insert_size int, recorded_at {time}"""
TIME_TYPES = {"postgres": "timestamptz", "mariadb": "datetime(3)"}
ALL = "SELECT * FROM aliquots"
TEN_TIMES = " UNION ALL ".join([ALL] * 10)


def literal(value: object) -> str:
    """The aliquots' texts hold no quote. A time loses its `Z`, which MariaDB does not read."""
    return "NULL" if value is None else f"'{str(value).removesuffix('Z')}'"


def fill(database: Database, count: int) -> None:
    rows = [f"({', '.join(map(literal, aliquot.values()))})" for aliquot in records.aliquots(count)]
    statements = [f"CREATE TABLE aliquots ({COLUMNS.format(time=TIME_TYPES[database.kind])});"]
    for start in range(0, count, 5000):
        statements.append(f"INSERT INTO aliquots VALUES {', '.join(rows[start : start + 5000])};")
    database.sql("\n".join(statements))


def export(database: Database, sql: str) -> list[str]:
    """The client's fastest export that avropub reads exactly, streamed and not buffered."""
    if database.kind == "postgres":
        return [*database.client, "--command", f"COPY ({sql}) TO STDOUT WITH (FORMAT csv, HEADER)"]
    return [*database.client, "--batch", "--quick", "--execute", sql]


def race(rig: Rig, database: Database, count: int) -> dict[str, Cost]:
    def queried(command: list[object], sql: str) -> list[object]:
        return [*command, "--from", database.url, "--query", sql]

    def piped(command: list[object], sql: str) -> list[object]:
        pipeline = f"{shlex.join(export(database, sql))} | {shlex.join(map(str, command))}"
        return ["bash", "-o", "pipefail", "-c", pipeline]

    few = f"{ALL} LIMIT {count // 5}"
    return rig.race(
        {
            "`encode`, piped": Contender(count, piped(ENCODE, ALL)),
            "`encode`, `--query`": Contender(count, queried(ENCODE, ALL)),
            "`encode`, ten times the rows, piped": Contender(10 * count, piped(ENCODE, TEN_TIMES)),
            "`encode`, ten times the rows, `--query`": Contender(10 * count, queried(ENCODE, TEN_TIMES)),
            "to a queue, piped": Contender(count // 5, piped(PUBLISH, few), rig.amqp, rig.reset),
            "to a queue, `--query`": Contender(count // 5, queried(PUBLISH, few), rig.amqp, rig.reset),
            "to a stream, piped": Contender(count, piped(PUBLISH, ALL), rig.stream, rig.reset),
            "to a stream, `--query`": Contender(count, queried(PUBLISH, ALL), rig.stream, rig.reset),
        }
    )


def show_beside_pipes(kind: str, costs: dict[str, Cost]) -> None:
    def of_pipe(name: str) -> float:
        return costs[name].rate / costs[name.replace("`--query`", "piped")].rate

    show(costs, "Rate, of the pipe's", of_pipe, kind)


def queries(rig: Rig, count: int = 300_000) -> None:
    """CPU is that of avropub and the client, without the server's."""
    for kind in databases.KINDS:
        with databases.running(kind) as database:
            fill(database, count)
            show_beside_pipes(kind, race(rig, database, count))
