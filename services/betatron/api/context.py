"""What every route needs: the backend, and the key check."""

import secrets

from apiflask import HTTPTokenAuth
from flask import current_app

from betatron.jobs.backend import Backend

auth = HTTPTokenAuth(scheme="Bearer")


def backend() -> Backend:
    return current_app.extensions["betatron"]


@auth.verify_token
def _is_the_key(token: str) -> bool:
    key = backend().settings.api_key
    return key is not None and secrets.compare_digest(token.encode(), key.get_secret_value().encode())
