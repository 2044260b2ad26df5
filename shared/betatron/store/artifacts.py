"""File contents, in a folder or on S3. SQL says which file is whose; keys here mean nothing."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from obstore.store import LocalStore, from_url

from betatron.store.tables import FileRow, new_id

CHUNK_BYTES = 1 << 20


class Artifacts:
    def __init__(self, url: str) -> None:
        self._store = from_url(url, mkdir=True) if url.startswith("file:") else from_url(url)

    def put(self, owner_id: str, path: str, source: IO[bytes]) -> FileRow:
        """Store a file under a new key, so that a stale attempt can never overwrite a result."""
        key, digest, size = f"{owner_id}/{new_id()}", hashlib.sha256(), 0

        def chunks() -> Iterator[bytes]:
            nonlocal size
            while chunk := source.read(CHUNK_BYTES):
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        self._store.put(key, chunks(), max_concurrency=2)
        return FileRow(owner_id=owner_id, path=path, key=key, size=size, sha256=digest.hexdigest())

    def stream(self, key: str) -> Iterator[bytes]:
        return (bytes(chunk) for chunk in self._store.get(key).stream(min_chunk_size=CHUNK_BYTES))

    def fetch(self, files: Iterable[FileRow], folder: Path) -> None:
        """Make the files readable under `folder`, by their paths."""
        for file in files:
            target = folder / file.path
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(self._store, LocalStore):
                target.symlink_to(Path(self._store.prefix or "/", file.key))
            else:
                with target.open("wb") as output:
                    output.writelines(self.stream(file.key))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self._store.delete(key)
