"""Putting a job's files into the user's folder, in place of an earlier run's and beside the user's own.

A file is replaced or removed only if betatron wrote it, nobody has changed it, and the job didn't read it.
"""

import filecmp
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from betatron.errors import InputError, reading
from betatron.manifest import MANIFEST_FILE

RECORD = ".betatron-files.json"
_NOT_WRITTEN = (-1, -1)  # The stamp of a user's file that happened to equal the job's.
_CHECKED_BYTES = 4 << 20  # Reading a dataset's shards again would slow its job by a tenth.
_WRITING_SECONDS = 60  # Within which the files of one run, or of one copy of it, are dated.


class Record(BaseModel):
    """What a job wrote into a folder.

    Attributes:
        files: each one's size, and its time of last change in nanoseconds.
        checksums: the smaller ones' CRC-32, by which they are known after a copy has changed those times.
    """

    version: int = 1
    kind: str
    files: dict[str, tuple[int, int]]
    checksums: dict[str, int] = {}

    def unchanged_in(self, folder: Path) -> set[str]:
        stamps = {name: _stamp(folder / name) for name in self.files if _is_plain_file(folder, name)}
        same = {name for name, stamp in stamps.items() if stamp == self.files[name]}
        touched = {name for name in stamps.keys() - same if stamps[name][0] == self.files[name][0]}
        known = touched & self.checksums.keys()
        checked = {name for name in known if _checksum(folder / name) == self.checksums[name]}
        # If no file kept its time, the folder is a copy, and a size must do where there is no checksum.
        return checked | (same or touched - known)


def record_in(folder: Path) -> Record | None:
    if not (folder / RECORD).is_file():
        return None
    with reading(folder / RECORD, "the list of a job's files"):
        return Record.model_validate_json((folder / RECORD).read_bytes())


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)


def paths_among(*given: Any) -> tuple[Path, ...]:
    """The files and folders that a library call's arguments name, for `filling` to spare."""
    items = [item for value in given for item in (value if isinstance(value, list | tuple) else [value])]
    named = [item for item in items if isinstance(item, str | os.PathLike) and os.path.exists(item)]  # noqa: PTH110
    return tuple(Path(item).resolve() for item in named)


def require_usable(out: Path, kind: str | None) -> None:
    """What can be refused before the work: every kind writes `summary.json`."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, not a folder for the results")
    if not (out / MANIFEST_FILE).exists():
        return
    earlier = record_in(out)
    if earlier and earlier.kind != kind:
        raise InputError(f"{out}: holds what `{earlier.kind.replace('.', ' ')}` wrote; name another folder")
    if kind and not earlier and not _is_our_summary(out):
        raise _refusal(out / MANIFEST_FILE, "betatron didn't write it")


@contextmanager
def filling(out: Path, kind: str | None, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields an empty folder, whose files go into `out` if the block succeeds. Its parent is scratch space.

    `kind` is None for an upload, whose files are the user's own. `inputs` are the files and folders that
    the job read. If one of them, or a file of the user's, is in the way, `out` stays as it was.
    """
    require_usable(out, kind)
    # On the same disk as `out`, so that finishing is a rename.
    beside = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".betatron-", dir=beside) as scratch:
        (new := Path(scratch, "files")).mkdir()
        yield new
        names = [file.relative_to(new).as_posix() for file in files_in(new)]
        # An input that holds `out` is read for its other files.
        spared = [path for path in map(Path.resolve, inputs) if not out.resolve().is_relative_to(path)]
        ours = _written_earlier(out, kind, new, names)
        read = {name for name in {*names, *ours} if any(map((out / name).resolve().is_relative_to, spared))}
        kept = {name for name in names if _stays(out, new, name, name in ours, name in read)}
        small = [name for name in names if name not in kept and _stamp(new / name)[0] < _CHECKED_BYTES]
        record = Record(
            kind=kind or "",
            files={name: _NOT_WRITTEN if name in kept else _stamp(new / name) for name in names},
            checksums={name: _checksum(new / name) for name in small},
        )
        for name in kept:
            (new / name).unlink()
        move_files(new, out)
        for name in ours - read - set(names):
            _remove(out, name)
        if kind:
            Path(scratch, RECORD).write_text(record.model_dump_json(), "utf-8")
            Path(scratch, RECORD).replace(out / RECORD)


def move_files(source: Path, target: Path) -> None:
    for file in files_in(source):
        destination = target / file.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.replace(destination)


def _stays(out: Path, new: Path, name: str, is_ours: bool, is_input: bool) -> bool:
    """Whether an equal file is there that mustn't be replaced. One that differs is an error."""
    target = out / name
    for folder in (out / parent for parent in Path(name).parents[:-1]):
        if os.path.lexists(folder) and not folder.is_dir():
            raise _refusal(folder, "the results need a folder of this name")
    if not os.path.lexists(target) or (is_ours and not is_input):
        return False
    if target.is_file() and filecmp.cmp(target, new / name, shallow=False):
        return True
    why = "it is an input of this job" if is_input else "betatron didn't write it, or it has been edited"
    raise _refusal(target, why)


def _refusal(path: Path, why: str) -> InputError:
    return InputError(f"{path}: won't be replaced, since {why}; name another folder, or move it away")


def _written_earlier(out: Path, kind: str | None, new: Path, names: list[str]) -> set[str]:
    if earlier := record_in(out):
        return earlier.unchanged_in(out) if earlier.kind == kind else set()
    # The first releases kept no record. Their folder is known by a summary like the new one.
    old, fresh = _fields(out / MANIFEST_FILE), _fields(new / MANIFEST_FILE)
    alike = old.get("format") == fresh.get("format") and 2 * len(old.keys() & fresh.keys()) > len(old)
    if not (kind and alike and _is_our_summary(out)):
        return set()
    latest = (out / MANIFEST_FILE).stat().st_mtime + _WRITING_SECONDS
    return {name for name in names if _is_plain_file(out, name) and (out / name).stat().st_mtime < latest}


def _is_our_summary(folder: Path) -> bool:
    """A dataset's, a model's or a lattice's; a result's, beside its report; or a list of channels."""
    fields = _fields(folder / MANIFEST_FILE).keys()
    has_report = _fields(folder / "report.json").keys() >= {"title", "facts", "sections", "version"}
    return fields >= {"format", "version"} or has_report or fields == {"channels"}


def _fields(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _is_plain_file(folder: Path, name: str) -> bool:
    file = folder / name
    return file.is_file() and not file.is_symlink() and file.resolve().is_relative_to(folder.resolve())


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def _remove(out: Path, name: str) -> None:
    (out / name).unlink()
    with suppress(OSError):  # A folder that holds more stays.
        for folder in Path(name).parents[:-1]:
            (out / folder).rmdir()
