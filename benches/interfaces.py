"""Each shape of record through each interface, to a stream, where the broker hides no difference."""

import csv
import json
import shlex
from pathlib import Path

import databases
import records
from databases import Database
from records import SHAPES, Record
from rig import AVROPUB, LIBRARY, Contender, Cost, Rig

from relay import configured

BODY_BYTES = 1_000_000
# $0 is avropub, and $1 has curl's options for each call, with URL for the service's address.
POSTING = """
coproc SERVICE { exec "$0" serve --listen 127.0.0.1:0 --json; }
trap 'kill "$SERVICE_PID"; wait' EXIT
read -r started <&"${SERVICE[0]}"
[[ $started =~ http://[0-9.:]+ ]]
sed "s|URL|${BASH_REMATCH[0]}|" "$1" | curl --silent --fail-early --parallel --parallel-max 4 --config - >statuses
[[ $(sort -u statuses) == 200 ]]
"""


def write_calls(folder: Path, key: str, rows: list[Record], size: int) -> Path:
    """Splits rows of `size` bytes in all into bodies, and returns the file of curl's options."""
    rows_a_call = max(1, len(rows) * BODY_BYTES // size)
    calls = []
    for start in range(0, len(rows), rows_a_call):
        body = records.write_lines(folder / f"body-{start}.jsonl", rows[start : start + rows_a_call])
        options = [f"url URL/v1/publish/{key}", f"data-binary @{body}", "header Content-Type:application/json"]
        options += ["noproxy *", "output /dev/null", r'write-out "%{http_code}\n"']
        calls.append("\n".join(options))
    (folder / "calls").write_text("\nnext\n".join(calls))
    return folder / "calls"


def race(rig: Rig, database: Database, key: str, rows: list[Record]) -> dict[str, Cost]:
    file = records.write_lines(rig.folder / "rows.jsonl", rows)
    calls = write_calls(rig.folder, key, rows, file.stat().st_size)
    table = rig.folder / "rows.csv"
    with table.open("w", newline="") as out:
        csv.writer(out).writerows([key, line] for line in file.read_text().splitlines())

    def fill() -> None:
        rig.reset()
        copy = f"\\copy avropub_outbox (schema_key, record) FROM {shlex.quote(str(table))} CSV"
        database.sql(f"TRUNCATE avropub_outbox;\n{copy}\nCHECKPOINT")

    count = len(rows)
    return rig.race(
        {
            "command": Contender(count, [AVROPUB, "publish", key, file], rig.stream, rig.reset),
            "library": Contender(count, [LIBRARY, "lines", key, file], rig.stream, rig.reset),
            "HTTP": Contender(count, ["bash", "-ec", POSTING, AVROPUB, calls], rig.stream, rig.reset),
            "relay": Contender(count, [AVROPUB, "relay", "--timeout", 0], rig.stream, fill),
        }
    )


def interfaces(rig: Rig, size: int = 40_000_000) -> None:
    aliquot_bytes = len(json.dumps(next(records.aliquots(1))))
    inputs = {
        "ten aliquots": ("volume_tracking", list(records.aliquots(10))),
        "aliquots": ("volume_tracking", list(records.aliquots(size // aliquot_bytes))),
        **{shape.title: (key, records.shaped(key, size)) for key, shape in SHAPES.items()},
    }
    print("| CPU µs a record, and peak MiB | Command | Library | HTTP | Relay |\n|---|--:|--:|--:|--:|")
    with databases.running("postgres") as database, configured(rig, database):
        for title, (key, rows) in inputs.items():
            cells = [f"{cost.micros:,.1f}; {cost.mib:.0f}" for cost in race(rig, database, key, rows).values()]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
    print()
