"""Throwaway PostgreSQL and MariaDB servers for the benchmarks."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import ROOT

SCRIPT = ROOT / "scripts/database"
KINDS = ["postgres", "mariadb"]


@dataclass
class Database:
    kind: str
    folder: Path
    port: int

    @property
    def url(self) -> str:
        return f"{self.kind}://test:test@127.0.0.1:{self.port}/test"

    @property
    def client(self) -> list[str]:
        """The command that runs `psql` or `mariadb` on it."""
        return [str(SCRIPT), "client", self.kind, str(self.folder)]

    def sql(self, statements: str) -> None:
        subprocess.run(self.client, input=statements, text=True, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def running(kind: str) -> Iterator[Database]:
    """A new server, which is killed at the end."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            port = subprocess.check_output([SCRIPT, "start", kind, folder], text=True)
            yield Database(kind, Path(folder), int(port))
        finally:
            subprocess.run([SCRIPT, "kill", kind, folder], check=True)
