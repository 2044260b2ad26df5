"""Storing plotly.js once. It is most of every `report.html`, which is still downloaded as one file."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import cache

from sqlalchemy import Engine
from sqlalchemy.exc import IntegrityError

from betatron.store.contents.artifacts import Artifacts, Stored
from betatron.store.resources import add_files, files_of
from betatron.store.tables import new_id

OWNER = "shared"  # Of one file for each version of the script, named by its hash. They are never deleted.


def put_page(engine: Engine, artifacts: Artifacts, key: str, path: str, page: bytes) -> Stored:
    """Store a page in three parts: what comes before the script, the shared script, and the rest."""
    start = page.find(_script()[:1000])  # A search for all its megabytes takes twenty times as long.
    if start < 0 or not page.startswith(_script(), start):
        return artifacts.put(key, path, [page])
    before, after = page[:start], page[start + len(_script()) :]
    parts = [
        artifacts.put(f"{key}/before", path, [before]),
        replace(_stored_script(engine, artifacts), path=path),
        artifacts.put(f"{key}/after", path, [after]),
    ]
    artifacts.seal(key)
    return Stored(path, key, len(page), hashlib.sha256(page).hexdigest(), tuple(parts))


def _stored_script(engine: Engine, artifacts: Artifacts) -> Stored:
    with engine.connect() as sql:
        if found := files_of(sql, OWNER, _script_hash()):
            return found[0]
    script = artifacts.put(f"{OWNER}/{new_id()}", _script_hash(), [_script()])
    artifacts.seal(OWNER)
    # If another worker was first, this copy serves one page.
    with suppress(IntegrityError), engine.begin() as sql:
        add_files(sql, OWNER, [script])
    return script


@cache
def _script() -> bytes:
    from betatron.reports.assets import PLOTLY_SCRIPT  # It loads NumPy, which an idle worker doesn't hold.

    return PLOTLY_SCRIPT.read_bytes()


@cache
def _script_hash() -> str:
    return hashlib.sha256(_script()).hexdigest()
