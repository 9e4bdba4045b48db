"""The records that the benchmarks read, and schemas for those that are not aliquots."""

import csv
import json
import random
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

Record = dict[str, Any]


def aliquots(count: int) -> Iterator[Record]:
    rng = random.Random(1)
    for _ in range(count):
        day, second, milli = rng.randrange(1, 29), rng.randrange(60), rng.randrange(1000)
        yield {
            "aliquot_uuid": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            "aliquot_type": rng.choice(["primary", "derived"]),
            "source_type": rng.choice(["library", "pool", "request"]),
            "source_barcode": f"TRAC-2-{rng.randrange(99999)}",
            "sample_name": f"DTOL{rng.randrange(10**8)}",
            "used_by_type": rng.choice(["none", "pool", "run"]),
            "used_by_barcode": f"TRAC-2-{rng.randrange(99999)}",
            "volume": round(rng.uniform(0, 100), 2),
            "concentration": rng.choice([None, round(rng.uniform(0, 50), 1)]),
            "insert_size": rng.choice([None, rng.randrange(30000)]),
            "recorded_at": f"2026-07-{day:02}T15:16:{second:02}.{milli:03}Z",
        }


def write_lines(path: Path, records: Iterable[Record]) -> Path:
    with path.open("w") as out:
        out.writelines(json.dumps(record, separators=(",", ":"), ensure_ascii=False) + "\n" for record in records)
    return path


def write_table(path: Path, records: Iterable[Record]) -> Path:
    with path.open("w", newline="") as out:
        writer = csv.writer(out)
        for number, record in enumerate(records):
            writer.writerows([record.keys(), record.values()] if number == 0 else [record.values()])
    return path


class Shape(NamedTuple):
    """A schema that records are passed through to, and a maker of such records."""

    title: str
    schema: Record
    make: Callable[[random.Random], Record]


def record(name: str, **fields: Any) -> Record:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def wide(rng: random.Random) -> Record:
    values: list[Callable[[], Any]] = [
        lambda: f"word{rng.randrange(10**6)}",
        lambda: rng.randrange(10**9),
        lambda: round(rng.uniform(0, 1000), 3),
        lambda: rng.choice([None, "some text"]),
    ]
    return {f"column_{number}": values[number % 4]() for number in range(200)}


def nested(rng: random.Random, depth: int = 30) -> Record:
    return {"label": f"level {depth}", "size": rng.randrange(1000), "inner": nested(rng, depth - 1) if depth else None}


def events(rng: random.Random) -> Record:
    def event() -> Record:
        return {"id": rng.randrange(10**6), f"detail_{rng.randrange(8)}": rng.choice([None, 7, 0.25, "text", True])}

    return {"events": [event() for _ in range(12)]}


def text(size: int) -> Callable[[random.Random], Record]:
    words = ["sequencing", "run", "Müller", "of", "the", 'said "pool"', "library", "volume,", "sample", "end.\n"]
    return lambda rng: {"id": rng.randrange(10**9), "text": " ".join(rng.choices(words, k=size // 7))}


WIDE_KINDS = ["string", "long", "double", ["null", "string"]]
DETAIL = ["null", "long", "double", "string", "boolean"]
EVENTS = [record(f"Event{number}", id="long", **{f"detail_{number}": DETAIL}) for number in range(8)]
NOTE = record("Note", id="long", text="string")

SHAPES = {
    "wide": Shape(
        "200 fields", record("Wide", **{f"column_{number}": WIDE_KINDS[number % 4] for number in range(200)}), wide
    ),
    "nested": Shape("30 levels", record("Level", label="string", size="int", inner=["null", "Level"]), nested),
    "unions": Shape("unions of records", record("Log", events={"type": "array", "items": EVENTS}), events),
    "text": Shape("4 KB of text", NOTE, text(4000)),
    "large": Shape("100 KB of text", NOTE, text(100_000)),
}


def shaped(name: str, size: int) -> list[Record]:
    """About `size` bytes of a shape's records, among them 200 different ones."""
    rng = random.Random(2)
    different = [SHAPES[name].make(rng) for _ in range(200)]
    return different * max(1, size // len(json.dumps(different)))
