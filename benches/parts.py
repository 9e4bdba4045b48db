"""Times the orders example against the flat path, and measures the memory of each, route and group_by."""

import json
import random
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import records
from records import Record
from rig import AVROPUB, ROOT, Contender, Rig, show

EXAMPLE = ROOT / "examples/orders"
WELLS = [f"{row}{column}" for row in "ABCDEFGH" for column in range(1, 13)]
WELL = records.record("Well", position="string", volume="double")
PLATE = records.record("Plate", barcode="string", wells={"type": "array", "items": WELL})
PLATE_CONFIG = {
    "amqp": {"broker": {"url": "local:"}, "schemas": {"subjects": {"plate": {"subject": "plate", "version": 1}}}}
}
PLATE_BUILDER = {
    "group_by": "{{plate}}",
    "fields": {
        "barcode": "{{plate}}",
        "wells": {"$each": "{{@rows}}", "$item": {"position": "{{well}}", "volume": "{{volume}}"}},
    },
}


def events(count: int) -> Iterator[Record]:
    """The example's own events over and over, with other ids and amounts."""
    rng = random.Random(3)
    samples = (EXAMPLE / "events.jsonl").read_text().splitlines()
    for number in range(count):
        event = json.loads(samples[number % len(samples)])
        for key in event.keys() & {"id", "payment_id"}:
            event[key] = f"{event[key]}-{number}"
        for line in event.get("lines", []):
            line.update(quantity=rng.randrange(1, 20), price=rng.randrange(1, 10000) / 100)
        yield event


def wells(count: int) -> Iterator[Record]:
    for number in range(count):
        plate, well = divmod(number, len(WELLS))
        yield {"plate": f"DN{plate:08}", "well": WELLS[well], "volume": number % 400 / 4}


def write_plate_project(folder: Path) -> Path:
    files = {
        "config/avropub.yml": {**PLATE_CONFIG, "pipelines_dir": "pipelines"},
        "config/pipelines/plates.yml": {"plate": {"any_version": PLATE_BUILDER}},
        "schemas/plate/1.avsc": PLATE,
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder / "config/avropub.yml"


def parts(rig: Rig, count: int = 100_000) -> None:
    shop = shutil.copytree(EXAMPLE, rig.folder / "orders", dirs_exist_ok=True) / "config/avropub.yml"
    plates = write_plate_project(rig.folder / "plates")
    jobs: dict[str, Contender] = {}
    bytes_a_record: dict[str, float] = {}

    def add(name: str, config: Path, key: str, rows: Iterable[Record]) -> None:
        file = records.write_lines(rig.folder / f"parts-{len(jobs)}.jsonl", rows)
        with file.open() as lines:
            written = sum(1 for _ in lines)
        jobs[name] = Contender(written, [AVROPUB, "--config", config, "encode", key, file])
        bytes_a_record[name] = file.stat().st_size / written

    add("the flat path", rig.folder / "config/avropub.yml", "volume_tracking", records.aliquots(count))
    for suffix, size in [("", count), (", ten times the records", 10 * count)]:
        add(f"the orders example (`route`){suffix}", shop, "events", events(size))
        add(f"its lines alone (`each`){suffix}", shop, "order_line", (e for e in events(size) if "lines" in e))
        add(f"plates of 96 rows (`group_by`){suffix}", plates, "plate", wells(size))

    costs = rig.race(jobs)
    per_byte = {name: cost.micros / bytes_a_record[name] for name, cost in costs.items()}
    show(costs, "CPU a byte, of the first", lambda name: per_byte[name] / per_byte["the flat path"])
