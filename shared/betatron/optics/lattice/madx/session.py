"""A MAD-X process that exchanges only plain data with its caller."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from betatron.errors import InputError

# Workers set this: they run other people's files.
REQUIRE_CONFINEMENT = "BETATRON_REQUIRE_CONFINEMENT"
# The LHC loads in about a second, and its whole twiss table is a few MB.
SECONDS_PER_REQUEST = 300.0
MAX_REPLY_BYTES = 256 << 20


class MadxError(InputError):
    """MAD-X stopped, or didn't produce what was asked."""


class UnstableError(MadxError):
    """The ring has no periodic optics. MAD-X is still running."""


class Madx:
    """A running MAD-X. It can read and write files in `folder`, and nowhere else."""

    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path, log: Path) -> None:
        assert process.stdin and process.stdout
        self._requests, self._replies, self._log = process.stdin, process.stdout, log
        self._process = process
        self.folder = folder
        # What the lattice's files assigned to the sequence in use, by element. `load_beam` sets it.
        self.own_errors = pd.DataFrame()
        self.confined: bool = self._receive()

    def run(self, script: str) -> None:
        """Run MAD-X statements. MAD-X ignores many mistakes, so check what they produce."""
        self._ask(run=script)

    def call(self, name: str) -> None:
        """Run a file. MAD-X would carry on without one that it calls and can't open, so that is checked."""
        seen = self._log.stat().st_size
        self.run(f'call, file="{name}";')
        with self._log.open(errors="replace") as log:
            log.seek(seen)
            if missing := next((line for line in log if "cannot open input file" in line), None):
                raise MadxError(
                    f"it calls {missing.rpartition(':')[2].strip()[:200]}, which isn't among its files"
                )

    def evaluate(self, *expressions: str) -> list[float]:
        return list(self._ask(evaluate=expressions))

    def sequences(self) -> dict[str, int | None]:
        """Each sequence's name in lower case, with its `bv` if it has a beam."""
        return dict(self._ask(sequences=True))

    def lengths(self, sequences: Sequence[str]) -> list[float]:
        return list(self._ask(lengths=sequences))

    def variables(self) -> list[str]:
        return list(self._ask(variables=True))

    def multipoles(self, names: Sequence[str]) -> list[list[float]]:
        """The `knl` of each of these elements."""
        return list(self._ask(multipoles=names))

    def errors(self, sequence: str) -> tuple[list[str], dict[int, list[float]]]:
        """The elements of a sequence as last used, and the errors of those that have some, by place."""
        names, errors = self._ask(errors=sequence)
        return names, dict(errors)

    def twiss(self, columns: Sequence[str], rows: Sequence[int] | None = None) -> pd.DataFrame:
        """The periodic optics of the sequence in use, at the exit of every element or of those `rows`."""
        self.run("delete, table=twiss; twiss;")
        found = self._ask(table="twiss", columns=columns, rows=rows)
        if not found:
            raise UnstableError(f"MAD-X found no stable optics: {self._complaint()}")
        table = pd.DataFrame(found)
        for column in {"NAME", "KEYWORD"} & set(columns):
            table[column] = [text.partition(":")[0].upper() for text in found[column]]
        return table

    def _ask(self, **request: Any) -> Any:
        started = time.monotonic()
        deadline = threading.Timer(SECONDS_PER_REQUEST, self._process.kill)
        deadline.start()
        try:
            with suppress(BrokenPipeError):
                self._requests.write(json.dumps(request).encode() + b"\n")
                self._requests.flush()
            return self._receive()
        except MadxError:
            if time.monotonic() - started >= SECONDS_PER_REQUEST:
                raise MadxError(f"MAD-X was stopped after {SECONDS_PER_REQUEST:g} s on one command") from None
            raise
        finally:
            deadline.cancel()

    def _receive(self) -> Any:
        reply = self._replies.readline(MAX_REPLY_BYTES)
        if len(reply) == MAX_REPLY_BYTES:
            raise MadxError(f"MAD-X answered with more than {MAX_REPLY_BYTES >> 20} MB")
        if not reply.endswith(b"\n"):
            with suppress(subprocess.TimeoutExpired):
                if self._process.wait(timeout=1) == -signal.SIGXFSZ:
                    raise MadxError("MAD-X was stopped for writing too much")
            raise MadxError(f"MAD-X stopped: {self._complaint()}")
        return json.loads(reply)

    def _complaint(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 4000))
            lines = log.read().decode(errors="replace").splitlines()
        complaints = [line.strip("+= ") for line in lines if re.search("fatal|error|warning", line, re.I)]
        return " ".join(complaints[-1].split())[:300] if complaints else "it gave no reason"


@contextmanager
def start_madx(trusted: bool = False) -> Iterator[Madx]:
    """Start MAD-X in an empty folder. `trusted` means that it will only read betatron's own files."""
    with tempfile.TemporaryDirectory(prefix="betatron-madx-") as scratch:
        folder, log = Path(scratch, "work"), Path(scratch, "log")
        folder.mkdir()
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=folder,
                env={"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            )
        try:
            madx = Madx(process, folder, log)
            if not (madx.confined or trusted) and os.environ.get(REQUIRE_CONFINEMENT):
                raise MadxError("this worker can't confine MAD-X (it needs Landlock): send twiss tables")
            madx.run("option, -echo, -info;")
            yield madx
        finally:
            process.kill()
            process.communicate()
