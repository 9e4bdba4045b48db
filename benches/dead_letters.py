"""Searches dead letters beside `decode` piped into `grep` for as many messages, and prints a Markdown table.

It needs a release build and GNU time, and no broker:

    cargo build --release && "$(scripts/tools time)/bin/python" benches/dead_letters.py
"""

import argparse
import shlex
import subprocess
import tempfile
from itertools import chain
from pathlib import Path

import records
import rig
from rig import Contender, Cost, Rig

NEEDLE = "Needle-In-A-Haystack"
BASELINE = "`decode` piped into `grep`"


def write_records(path: Path, count: int, volume: object) -> Path:
    """The last record has the needle, so that a search must read them all."""
    changed = ({**record, "volume": volume} for record in records.aliquots(count - 1))
    last = {**next(iter(records.aliquots(1))), "volume": volume, "sample_name": NEEDLE}
    return records.write_lines(path, chain(changed, [last]))


def search(project: Rig, count: int) -> Contender:
    """The search is checked once, so that it cannot be fast by finding nothing."""
    command = [str(rig.AVROPUB), "dlq", "list", "--search", NEEDLE.lower()]
    found = subprocess.run(command, cwd=project.folder, capture_output=True, check=True).stdout
    if len(found.splitlines()) != 1:
        raise SystemExit(f"the search found {found[:1000]!r}")
    return Contender(count, command)


def dead_records(project: Rig, count: int) -> Contender:
    """One good record goes first, since a file that starts with only bad ones is refused."""
    bad = write_records(project.folder / "bad.jsonl", count, -1)
    good = records.write_lines(project.folder / "good.jsonl", records.aliquots(1))
    (project.folder / "all.jsonl").write_bytes(good.read_bytes() + bad.read_bytes())
    project.run([rig.AVROPUB, "publish", "volume_tracking", "all.jsonl"], exit_code=1)
    return search(project, count)


def dead_messages(project: Rig, count: int) -> Contender:
    """No queue takes them, so each is unroutable."""
    config = project.folder / "config/avropub.yml"
    config.write_text(config.read_text().split("  queues:")[0])
    write_records(project.folder / "all.jsonl", count, 1.5)
    project.run([rig.AVROPUB, "publish", "volume_tracking", "all.jsonl"], exit_code=1)
    return search(project, count)


def decode_and_grep(project: Rig, count: int) -> Contender:
    write_records(project.folder / "all.jsonl", count, 1.5)
    avropub = shlex.quote(str(rig.AVROPUB))
    project.run(["sh", "-c", f"{avropub} encode volume_tracking all.jsonl > messages.jsonl"])
    return Contender(count, ["sh", "-c", f"{avropub} decode messages.jsonl | grep -i {NEEDLE} | cat"])


def measure(folder: Path, count: int, rounds: int) -> dict[str, Cost]:
    costs = {}
    jobs = {BASELINE: decode_and_grep, "Search of dead records": dead_records, "Search of dead messages": dead_messages}
    for name, prepare in jobs.items():
        project = Rig(Path(tempfile.mkdtemp(dir=folder)), 0, rounds)
        costs.update(project.race({name: prepare(project, count)}))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200_000, help="how many dead letters there are")
    parser.add_argument("--rounds", type=int, default=5, help="how many times each search runs")
    parser.add_argument("--binary", type=Path, default=rig.AVROPUB, help="the avropub to measure")
    options = parser.parse_args()
    rig.AVROPUB = options.binary.resolve()
    with tempfile.TemporaryDirectory() as folder:
        tenth = measure(Path(folder), options.count // 10, 1)
        costs = measure(Path(folder), options.count, options.rounds)
    print(f"| {options.count:,} of them | Seconds | Of the pipe's time | Peak MiB | Peak MiB for a tenth |")
    print("|---|---:|---:|---:|---:|")
    for name, cost in costs.items():
        seconds, share = options.count / cost.rate, costs[BASELINE].rate / cost.rate
        print(f"| {name} | {seconds:.2f} | {share:.0%} | {cost.mib:.0f} | {tenth[name].mib:.0f} |")


if __name__ == "__main__":
    main()
