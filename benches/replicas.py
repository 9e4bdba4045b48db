"""The store on PostgreSQL: holding beside the rate at which the broker takes messages, and draining."""

import sys

import databases
import records
from rig import AVROPUB, ROOT, Contender, Cost, Rig, no_broker, show_rates

HOLD = [AVROPUB, "publish-volumes", "--wait", 0]
FLUSH = [AVROPUB, "outbox", "flush"]


def race(rig: Rig, database: databases.Database, down: dict[str, str], count: int) -> dict[str, Cost]:
    file = records.write_lines(rig.folder / "held.jsonl", records.aliquots(count))
    store = {"AVROPUB_STATE_URL": database.url}

    def reset() -> None:
        rig.reset()
        database.sql("SET client_min_messages = warning; DROP SCHEMA IF EXISTS avropub_state CASCADE; CHECKPOINT")

    def holding(times: int) -> Contender:
        return Contender(times * count, [*HOLD, *[file] * times], down | store, reset, exit_code=75)

    def draining(times: int) -> Contender:
        def fill() -> None:
            rig.measure(holding(times))
            rig.run([AVROPUB, "outbox", "retarget"], rig.amqp | store)

        return Contender(times * count, FLUSH, rig.amqp | store, fill)

    ceiling = [sys.executable, ROOT / "benches/ceiling.py", "amqp", rig.port, count]
    return rig.race(
        {
            "the broker's limit": Contender(count, ceiling, before=reset),
            "holding": holding(1),
            "holding, ten times the rows": holding(10),
            "holding in a state directory": Contender(count, [*HOLD, file], down, reset, exit_code=75),
            "`outbox flush`": draining(1),
            "`outbox flush`, ten times the rows": draining(10),
        }
    )


def replicas(rig: Rig, count: int = 60_000) -> None:
    with databases.running("postgres") as database, no_broker() as down:
        show_rates(race(rig, database, down, count))
