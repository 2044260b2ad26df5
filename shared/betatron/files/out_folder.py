"""Putting a job's files into the user's folder, in place of an earlier run's and beside the user's own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from betatron.errors import InputError, reading
from betatron.manifest import MANIFEST_FILE

RECORD = ".betatron-files.json"


class Record(BaseModel):
    """What a job wrote into a folder: each file's size, and its time of last change in nanoseconds."""

    version: int = 1
    kind: str
    files: dict[str, tuple[int, int]]


def record_in(folder: Path) -> Record | None:
    if not (folder / RECORD).is_file():
        return None
    with reading(folder / RECORD, "the list of a job's files"):
        return Record.model_validate_json((folder / RECORD).read_bytes())


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)


def require_usable(out: Path, kind: str | None) -> None:
    """Every kind writes `summary.json`, so one would spoil another's result, dataset or model."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, not a folder for the results")
    earlier = record_in(out)
    if earlier and earlier.kind != kind and (out / MANIFEST_FILE).exists():
        raise InputError(f"{out}: holds what `{earlier.kind.replace('.', ' ')}` wrote; name another folder")


@contextmanager
def filling(out: Path, kind: str | None) -> Iterator[Path]:
    """Yields an empty folder, whose files go into `out` if the block succeeds. Its parent is scratch space.

    `kind` is None for an upload, whose files are the user's own.
    """
    require_usable(out, kind)
    # On the same disk as `out`, so that finishing is a rename.
    beside = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".betatron-", dir=beside) as scratch:
        (new := Path(scratch, "files")).mkdir()
        yield new
        written = {file.relative_to(new).as_posix(): _stamp(file) for file in files_in(new)}
        earlier = record_in(out)
        move_files(new, out)
        if earlier and earlier.kind == kind:
            for name in earlier.files.keys() - written.keys():
                _remove_if_unchanged(out, name, earlier.files[name])
        if kind:
            Path(scratch, RECORD).write_text(Record(kind=kind, files=written).model_dump_json())
            Path(scratch, RECORD).replace(out / RECORD)
        else:
            (out / RECORD).unlink(missing_ok=True)


def move_files(source: Path, target: Path) -> None:
    for file in files_in(source):
        destination = target / file.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.replace(destination)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _remove_if_unchanged(out: Path, name: str, stamp: tuple[int, int]) -> None:
    file = out / name
    if file.is_file() and _stamp(file) == stamp and file.resolve().is_relative_to(out.resolve()):
        file.unlink()
        with suppress(OSError):  # A folder that holds more stays.
            for folder in Path(name).parents[:-1]:
                (out / folder).rmdir()
