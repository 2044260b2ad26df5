"""The published files of built-in lattices, and the cache that keeps them."""

import hashlib
import os
import uuid
from pathlib import Path

from platformdirs import user_cache_path

from betatron.errors import BetatronError, InputError
from betatron.files.fingerprint import sha256_of

FILES_VARIABLE = "BETATRON_LATTICE_FILES"


def published_file(name: str, url: str, sha256: str, named_folder: Path | None = None) -> Path:
    """A file with this hash: from the named folder if there is one, else from the cache or the address."""
    if folder := named_folder or os.environ.get(FILES_VARIABLE):
        path = Path(folder, name)
        if not path.is_file():
            raise InputError(f"{path}: no such file; it is published at {url}")
        if sha256_of(path) != sha256:
            raise InputError(f"{path}: differs from the file published at {url}")
        return path
    path = cache_folder() / sha256
    if not (path.is_file() and sha256_of(path) == sha256):
        write_whole(path, _download(url, sha256))
    return path


def cache_folder() -> Path:
    return user_cache_path("betatron") / "lattices"


def write_whole(path: Path, content: bytes) -> None:
    """Write a file that other processes see complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4()}")
    partial.write_bytes(content)
    partial.replace(path)


def _download(url: str, sha256: str) -> bytes:
    import httpx

    advice = f"put a copy in a folder, and name that in {FILES_VARIABLE}"
    try:
        content = httpx.get(url, follow_redirects=True, timeout=30).raise_for_status().content
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0]
        raise BetatronError(f"can't download {url} ({cause}): {advice}") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise BetatronError(f"the download of {url} has the wrong hash: {advice}")
    return content
