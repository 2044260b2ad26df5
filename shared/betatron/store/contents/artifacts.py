"""File contents, in a folder or on S3. SQL says which file is whose, and a stored file never changes."""

import errno
import hashlib
import math
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from betatron.errors import BetatronError, NotFoundError
from betatron.store.space import room_in

T = TypeVar("T")

CHUNK_BYTES = 1 << 20
TRANSFERS = 4  # At once: each mostly waits for a disk or a network.


class StoreError(BetatronError):
    """The artifact store can't be reached or written, perhaps only for now."""


class StoreFullError(StoreError):
    def __init__(self) -> None:
        super().__init__("the artifact store is full")


@dataclass(frozen=True)
class Stored:
    """A file: its `path` among its owner's files, and its `key` in the store.

    One that has `parts` is those, one after another, and nothing is stored under its own key.
    """

    path: str
    key: str
    size: int
    sha256: str
    parts: tuple["Stored", ...] = ()

    @classmethod
    def of_row(cls, row: Mapping[Any, Any]) -> "Stored":
        parts = tuple(cls(row["path"], *part) for part in row["parts"] or ())
        return cls(row["path"], row["key"], row["size"], row["sha256"], parts)

    def as_row(self) -> dict[str, Any]:
        return vars(self) | {"parts": [(part.key, part.size, part.sha256) for part in self.parts] or None}

    def pieces(self) -> tuple["Stored", ...]:
        return self.parts or (self,)


class Artifacts(ABC):
    def put(self, key: str, path: str, chunks: Iterable[bytes]) -> Stored:
        digest, size = hashlib.sha256(), 0

        def measured() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        self._write(key, measured())
        return Stored(path, key, size, digest.hexdigest())

    @abstractmethod
    def _write(self, key: str, chunks: Iterator[bytes]) -> None: ...

    @abstractmethod
    def seal(self, key: str) -> None:
        """After this, the files that were put directly below a key would survive a power cut."""

    def read(self, file: Stored) -> Iterator[bytes]:
        for piece in file.pieces():
            yield from self._read(piece)

    @abstractmethod
    def _read(self, file: Stored) -> Iterator[bytes]: ...

    def room(self) -> float:
        """How many more bytes it takes, as far as can be known."""
        return math.inf

    @abstractmethod
    def place(self, files: Mapping[Path, Stored], cache: Path) -> None:
        """Make files readable at these paths. `cache` is a folder on that disk, for downloads to stay in."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete a file, or every file below a key. Finding none is no error."""


class FolderArtifacts(Artifacts):
    def __init__(self, root: Path) -> None:
        self.root = root

    def _write(self, key: str, chunks: Iterator[bytes]) -> None:
        target = self.root / key
        with _folder_errors():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with target.open("wb") as output:
                    for chunk in chunks:
                        if len(chunk) > self.room():
                            raise StoreFullError
                        output.write(chunk)
                    output.flush()
                    os.fsync(output.fileno())
            except BaseException:
                target.unlink(missing_ok=True)
                raise

    def room(self) -> float:
        return room_in(self.root)

    def holds(self, file: Stored) -> bool:
        return (self.root / file.key).is_file() and (self.root / file.key).stat().st_size == file.size

    def seal(self, key: str) -> None:
        # A new name is durable only once the folder that lists it has been synced too.
        with _folder_errors():
            for inside in (Path(key), *Path(key).parents):
                folder = os.open(self.root / inside, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

    def _read(self, file: Stored) -> Iterator[bytes]:
        with _folder_errors(), self._existing(file).open("rb") as source:
            yield from chunks_of(source)

    def place(self, files: Mapping[Path, Stored], cache: Path) -> None:
        for target, file in files.items():
            if file.parts:
                target.write_bytes(b"".join(self.read(file)))
            else:
                target.symlink_to(self._existing(file))

    def delete(self, key: str) -> None:
        path = self.root / key
        with _folder_errors(), suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()

    def _existing(self, file: Stored) -> Path:
        if not (self.root / file.key).is_file():
            raise missing(file)
        return self.root / file.key


def concurrently(transfer: Callable[..., T], arguments: Iterable[tuple[Any, ...]]) -> list[T]:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        return list(pool.map(lambda given: transfer(*given), arguments))


def chunks_of(source: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: source.read(CHUNK_BYTES), b"")


def missing(file: Stored) -> NotFoundError:
    return NotFoundError(f"{file.path} is not in the artifact store; do all processes have the same one?")


@contextmanager
def _folder_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StoreFullError from error
        raise StoreError(f"the artifact store failed: {error.strerror}") from error
