"""A search of dead letters beside `decode` piped into `grep` for as many messages, on both stores."""

import shlex
import subprocess
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import databases
import records
from rig import AVROPUB, Contender, Rig, show_rates

from history import NEEDLE, PIPE, PUBLISH

GOOD, BAD = 1.5, -1
# This config has no queue, so every message is unroutable.
UNROUTED = {"AVROPUB_CONFIG": "config/unrouted.yml"}


def haystack(rig: Rig, count: int, volume: float) -> Path:
    """The last record has the needle. The first is always valid, since a file of only bad ones is refused."""
    first = next(records.aliquots(1))
    middle = ({**record, "volume": volume} for record in records.aliquots(count - 2))
    last = {**first, "volume": volume, "sample_name": NEEDLE}
    return records.write_lines(rig.folder / f"{count}.{volume}.letters", chain([first], middle, [last]))


def search(rig: Rig, count: int, volume: float, store: Mapping[str, str]) -> Contender:
    """The search is checked once, so that it cannot be fast by finding nothing."""
    env = {**UNROUTED, **store}
    rig.run([*PUBLISH, haystack(rig, count, volume)], env, exit_code=1)
    command = [str(AVROPUB), "dlq", "list", "--search", NEEDLE.lower()]
    found = subprocess.run(command, cwd=rig.folder, env=env, capture_output=True, check=True)
    if len(found.stdout.splitlines()) != 1:
        raise SystemExit(f"the search found {found.stdout[:1000]!r}")
    return Contender(count, command, env)


def decode_and_grep(rig: Rig, count: int) -> Contender:
    avropub = shlex.quote(str(AVROPUB))
    rig.run(["sh", "-c", f"{avropub} encode volume_tracking {haystack(rig, count, GOOD).name} > letters.pmsg"])
    return Contender(count, ["sh", "-c", f"{avropub} decode letters.pmsg | grep -i {NEEDLE} | cat"])


def dead_letters(rig: Rig, count: int = 200_000) -> None:
    config = (rig.folder / "config/avropub.yml").read_text()
    (rig.folder / UNROUTED["AVROPUB_CONFIG"]).write_text(config.split("  queues:")[0])
    with databases.running("postgres") as database:
        contenders = {
            PIPE: decode_and_grep(rig, count),
            "search of dead records": search(rig, count, BAD, {"AVROPUB_STATE_DIR": "dead-records"}),
            "the same, a tenth of the letters": search(rig, count // 10, BAD, {"AVROPUB_STATE_DIR": "dead-tenth"}),
            "the same, all on PostgreSQL": search(rig, count, BAD, {"AVROPUB_STATE_URL": database.url}),
            "search of dead messages": search(rig, count, GOOD, {"AVROPUB_STATE_DIR": "dead-messages"}),
        }
        show_rates(rig.race(contenders))
