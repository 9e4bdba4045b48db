"""What history costs a publisher, and its search beside `decode` piped into `grep`, on both stores."""

import shlex
import subprocess
from collections.abc import Mapping
from itertools import chain

import databases
import records
from rig import AVROPUB, Contender, Cost, Rig, show_rates

NEEDLE = "Needle-In-A-Haystack"
PIPE = "`decode` piped into `grep`"
PUBLISH = [AVROPUB, "publish-volumes"]
KEEPING = {"AVROPUB_CONFIG": "config/history.yml"}


def publishing(rig: Rig, database: databases.Database, count: int) -> dict[str, Cost]:
    file = records.write_lines(rig.folder / "recorded.jsonl", records.aliquots(count))
    on_postgres = {"AVROPUB_STATE_URL": database.url}
    return rig.race(
        {
            "without history": Contender(count, [*PUBLISH, file], rig.amqp, rig.reset),
            "history in a state directory": Contender(count, [*PUBLISH, file], rig.amqp | KEEPING, rig.reset),
            "history on PostgreSQL": Contender(
                count, [*PUBLISH, file, "--restart"], rig.amqp | KEEPING | on_postgres, rig.reset
            ),
        }
    )


def searching(rig: Rig, database: databases.Database, count: int) -> dict[str, Cost]:
    """The oldest message has the needle, so that a search must read them all."""
    needle = {**next(records.aliquots(1)), "sample_name": NEEDLE}
    database.sql("SET client_min_messages = warning; DROP SCHEMA IF EXISTS avropub_state CASCADE")
    rig.reset()

    def search(size: int, store: Mapping[str, str]) -> Contender:
        file = records.write_lines(rig.folder / f"{size}.haystack", chain([needle], records.aliquots(size - 1)))
        env = {**rig.stream, **KEEPING, **store}
        rig.run([*PUBLISH, file], env)
        command = [str(AVROPUB), "history", "--search", NEEDLE.lower()]
        found = subprocess.run(command, cwd=rig.folder, env=env, capture_output=True, check=True)
        if len(found.stdout.splitlines()) != 1 or b"lacks" in found.stderr:
            raise SystemExit(f"the search found {found.stdout[:1000]!r} and said {found.stderr!r}")
        return Contender(size, command, env)

    avropub = shlex.quote(str(AVROPUB))
    contenders = {
        PIPE: Contender(count, ["sh", "-c", f"{avropub} decode haystack.pmsg | grep -i {NEEDLE} | cat"]),
        "search in a state directory": search(count, {"AVROPUB_STATE_DIR": "searched"}),
        "the same, a tenth of the messages": search(count // 10, {"AVROPUB_STATE_DIR": "searched-tenth"}),
        "search on PostgreSQL": search(count, {"AVROPUB_STATE_URL": database.url}),
    }
    rig.run(["sh", "-c", f"{avropub} encode volume_tracking {count}.haystack > haystack.pmsg"])
    return rig.race(contenders)


def history(rig: Rig, count: int = 1_000_000) -> None:
    config = (rig.folder / "config/avropub.yml").read_text()
    (rig.folder / KEEPING["AVROPUB_CONFIG"]).write_text(config + "history: {keep: 14d}\n")
    with databases.running("postgres") as database:
        show_rates(publishing(rig, database, count // 8))
        show_rates(searching(rig, database, count))
