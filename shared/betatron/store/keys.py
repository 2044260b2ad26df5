"""Named API keys. Only their hashes are kept: a key is 256 random bits, so a fast hash is enough."""

import hashlib
import secrets

from sqlalchemy import Connection, bindparam, func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from betatron.errors import ConflictError, NotFoundError
from betatron.store.database import Now
from betatron.store.prepared import Prepared
from betatron.store.tables import KeyRow

# The name and the access of BETATRON_API_KEY.
ADMIN = "admin"
_VALID = Prepared(select(KeyRow.name, KeyRow.access).filter_by(sha256=bindparam("sha256"), revoked_at=None))


def create_key(session: Session, name: str, access: str) -> tuple[KeyRow, str]:
    # Names are never reused, since jobs record the name of the key that submitted them.
    taken = ConflictError(f"the name {name!r} is taken; a revoked key keeps its name")
    if name == ADMIN:
        raise taken
    key = secrets.token_hex(32)
    row = KeyRow(name=name, sha256=_hashed(key), access=access, created_at=Now())
    session.add(row)
    try:
        session.flush()
    except IntegrityError:
        raise taken from None
    return row, key


def find_key(sql: Connection, key: str) -> tuple[str, str] | None:
    """Its name and its access, unless it is unknown or revoked."""
    return _VALID.first(sql, sha256=_hashed(key))


def revoke_key(session: Session, name: str) -> None:
    revoked = update(KeyRow).filter_by(name=name).values(revoked_at=func.coalesce(KeyRow.revoked_at, Now()))
    if session.scalar(revoked.returning(KeyRow.name)) is None:
        raise NotFoundError(f"no key is named {name!r}")


def _hashed(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
