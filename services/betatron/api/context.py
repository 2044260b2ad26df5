"""What every route needs: the backend, and the key check."""

import secrets

from apiflask import HTTPTokenAuth, abort
from flask import current_app, request

from betatron.jobs.backend import Backend
from betatron.jobs.views import Caller
from betatron.store.keys import ADMIN, find_key

auth = HTTPTokenAuth(scheme="Bearer")


def backend() -> Backend:
    return current_app.extensions["betatron"]


def caller() -> Caller:
    assert isinstance(auth.current_user, Caller)
    return auth.current_user


@auth.verify_token
def _identify(token: str) -> Caller | None:
    if not token:
        return None
    admin_key = backend().settings.api_key
    if admin_key and secrets.compare_digest(token.encode(), admin_key.get_secret_value().encode()):
        return Caller.model_validate({"name": ADMIN, "access": ADMIN})
    with backend().autocommit.connect() as sql:
        if not (key := find_key(sql, token)):
            return None
    name, access = key
    if access == "read" and request.method not in ("GET", "HEAD"):
        abort(403, f"the key {name!r} is read-only")
    return Caller.model_validate({"name": name, "access": access})
