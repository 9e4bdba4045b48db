"""The rate and memory of reading gzip, workbooks and Avro container files, beside the same records as text."""

import gzip
import shutil
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import fastavro
import records
import xlsxwriter
from rig import AVROPUB, Contender, Rig, show_rates

ENCODE = [AVROPUB, "encode", "volume_tracking", "--timezone", "UTC"]
TYPES = {
    "volume": "double",
    "concentration": ["null", "double"],
    "insert_size": ["null", "int"],
    "recorded_at": {"type": "long", "logicalType": "timestamp-millis"},
}


def write_lines(path: Path, count: int) -> None:
    records.write_lines(path, records.aliquots(count))


def write_gzip(path: Path, count: int) -> None:
    text = records.write_lines(path.with_suffix(".text"), records.aliquots(count))
    with text.open("rb") as source, gzip.open(path, "wb", compresslevel=6) as out:
        shutil.copyfileobj(source, out)
    text.unlink()


def with_time(record: records.Record) -> records.Record:
    return {**record, "recorded_at": datetime.fromisoformat(record["recorded_at"])}


def container(codec: str) -> Callable[[Path, int], None]:
    def write(path: Path, count: int) -> None:
        schema = records.record("Aliquot", **{name: TYPES.get(name, "string") for name in next(records.aliquots(1))})
        with path.open("wb") as out:
            fastavro.writer(out, schema, map(with_time, records.aliquots(count)), codec=codec)

    return write


def workbook(has_inline_strings: bool) -> Callable[[Path, int], None]:
    def write(path: Path, count: int) -> None:
        options = {
            "constant_memory": has_inline_strings,
            "remove_timezone": True,
            "default_date_format": "dd/mm/yyyy hh:mm:ss",
        }
        with xlsxwriter.Workbook(path, options) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, next(records.aliquots(1)).keys())
            for row, record in enumerate(records.aliquots(count), start=1):
                sheet.write_row(row, 0, with_time(record).values())

    return write


WRITERS = {
    "JSON Lines": write_lines,
    "JSON Lines in gzip": write_gzip,
    "Avro container, deflate": container("deflate"),
    "Avro container, snappy": container("snappy"),
    "workbook, inline strings": workbook(has_inline_strings=True),
    "workbook, shared strings": workbook(has_inline_strings=False),
}


def packed(rig: Rig, count: int = 40_000) -> None:
    """Each format with `count` aliquots, and with ten times as many."""
    contenders = {}
    for number, (name, write) in enumerate(WRITERS.items()):
        for label, size in [(name, count), (f"{name}, ten times the records", 10 * count)]:
            path = rig.folder / f"packed-{number}-{size}.data"
            write(path, size)
            contenders[label] = Contender(size, [*ENCODE, path])
    show_rates(rig.race(contenders))
