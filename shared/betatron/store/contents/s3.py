"""The artifact store on S3, and the cache that saves a worker from downloading a file for every step."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import uuid4

from obstore import open_writer
from obstore.exceptions import BaseError
from obstore.store import S3Store

from betatron.store.contents.artifacts import Artifacts, Stored, StoreError, concurrently, missing

# S3 takes at most 10,000 parts of at least 5 MiB, so this allows files of 78 GiB.
PART_BYTES = 8 << 20
CACHE_BYTES = 10 << 30


class S3Artifacts(Artifacts):
    """`s3://KEY:SECRET@BUCKET/PREFIX?endpoint=URL&region=NAME`. `AWS_*` variables give what it leaves out."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        config: Any = dict(parse_qsl(parts.query))
        if parts.username and parts.password:
            config |= {"access_key_id": unquote(parts.username), "secret_access_key": unquote(parts.password)}
        named = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")]
        endpoint = next(filter(None, [config.get("endpoint"), *named]), "")
        config |= {"endpoint": endpoint} if endpoint else {}
        plain_http: Any = {"allow_http": True} if endpoint.lower().startswith("http:") else None
        with _s3_errors():
            self._store = S3Store(
                parts.hostname,
                prefix=unquote(parts.path).strip("/") or None,
                config=config,
                client_options=plain_http,
                # The default keeps a request waiting for three minutes. Workers and clients retry anyway.
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
            )

    def _write(self, key: str, chunks: Iterator[bytes]) -> None:
        with _s3_errors(), open_writer(self._store, key, buffer_size=PART_BYTES, max_concurrency=2) as output:
            for chunk in chunks:
                output.write(chunk)

    def seal(self, key: str) -> None:
        """S3 acknowledges only what is durable."""

    def _read(self, file: Stored) -> Iterator[bytes]:
        # By ranges, because the client's time limit covers a whole response, however slowly it is read.
        for start in range(0, file.size, PART_BYTES):
            try:
                with _s3_errors():
                    part = self._store.get_range(
                        file.key, start=start, end=min(file.size, start + PART_BYTES)
                    )
            except FileNotFoundError:
                raise missing(file) from None
            yield bytes(part)

    def place(self, files: Mapping[Path, Stored], cache: Path) -> None:
        if any(concurrently(partial(self._place, cache), files.items())):
            _trim(cache)

    def _place(self, cache: Path, target: Path, file: Stored) -> bool:
        """Put a file at `target`, from the cache if it is there. True if it had to be downloaded."""
        # Hard links, so that trimming the cache takes nothing from a running step.
        cached = cache / file.sha256
        with suppress(FileNotFoundError):
            target.hardlink_to(cached)
            os.utime(target)
            return False
        arriving = target.with_name(uuid4().hex)
        with arriving.open("wb") as output:
            output.writelines(self.read(file))
        arriving.rename(target)
        with suppress(FileExistsError):
            cached.hardlink_to(target)
        return True

    def delete(self, key: str) -> None:
        with _s3_errors(), suppress(FileNotFoundError):
            below = [entry["path"] for entry in self._store.list(key).collect()]
            self._store.delete(below or key)


def _trim(cache: Path) -> None:
    """Drop the files used longest ago, down to `CACHE_BYTES`."""
    with suppress(FileNotFoundError):  # Another step is trimming it.
        kept = 0
        for entry in sorted(os.scandir(cache), key=lambda entry: -entry.stat().st_mtime):
            kept += entry.stat().st_size
            if kept > CACHE_BYTES:
                Path(entry).unlink()


@contextmanager
def _s3_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        raise StoreError(f"the artifact store failed: {str(error).splitlines()[0][:300]}") from error
