"""Every error leaves the API as JSON in one shape, `betatron.jobs.views.Problem`."""

import logging
from collections import defaultdict
from typing import Any

from apiflask import APIFlask, HTTPError, abort
from flask import request
from pydantic import ValidationError
from redis import RedisError
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.exceptions import HTTPException

from betatron.errors import BetatronError, ConflictError, NotFoundError, describe
from betatron.jobs.lifecycle import QueueFullError
from betatron.jobs.views import Problem
from betatron.store.contents.artifacts import StoreError, StoreFullError
from betatron.store.database import is_outage
from betatron.store.space import is_full

log = logging.getLogger(__name__)

_STATUS = {NotFoundError: 404, ConflictError: 409, QueueFullError: 429, StoreFullError: 507, StoreError: 503}
Answer = tuple[dict[str, Any], int, dict[str, str]]


def register(app: APIFlask) -> None:
    shape = Problem.model_json_schema()
    app.config.update(HTTP_ERROR_SCHEMA=shape, VALIDATION_ERROR_SCHEMA=shape)
    app.before_request(_refuse_nul)
    app.error_processor(_from_apiflask)
    app.register_error_handler(HTTPException, _from_werkzeug)
    app.register_error_handler(BetatronError, _from_library)
    app.register_error_handler(ValidationError, _from_params)
    app.register_error_handler(RecursionError, lambda _: _problem(422, "the request is nested too deeply"))
    app.register_error_handler(RedisError, lambda _: _problem(503, "the broker is unavailable; try again"))
    app.register_error_handler(Exception, _from_anything)


def disk_full() -> Answer:
    return _problem(507, "the disk is full; delete something")


def _problem(status: int, message: str, detail: Any = None, headers: Any = ()) -> Answer:
    again = {"Retry-After": "1"} if status in (429, 503) else {}
    return {"message": message, "detail": detail or {}}, status, dict(headers) | again


def _refuse_nul() -> None:
    if "\0" in request.path or b"%00" in request.query_string:  # PostgreSQL can't compare with one.
        abort(400, "the address holds a NUL character")


def _from_apiflask(error: HTTPError) -> Answer:
    if error.status_code == 401:
        message = "the API key is missing, wrong or revoked"
        return _problem(401, message, headers={"WWW-Authenticate": "Bearer"})
    places: Any = error.detail or {}
    fields = {name: whys for place in places.values() for name, whys in place.items()}
    if fields:
        return _rejected(fields)
    return _problem(error.status_code, str(error.message), headers=error.headers)


def _from_werkzeug(error: HTTPException) -> Answer:
    status = error.code or 500
    if status == 400 and request.content_length is None and getattr(request.stream, "is_exhausted", False):
        status = 413  # Werkzeug cuts a chunked body off at the limit, and then finds it malformed.
    messages = {
        400: "the request is malformed or cut short; its body must be valid JSON, but for an upload",
        404: f"nothing is served at {request.path}",
        413: f"the request is larger than the limit of {request.max_content_length:,} bytes",
    }
    headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    return _problem(status, messages.get(status, error.name), headers=headers)


def _from_library(error: BetatronError) -> Answer:
    status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 422)
    return _problem(status, str(error))


def _from_params(error: ValidationError) -> Answer:
    fields = defaultdict(list)
    for problem in error.errors():
        fields[".".join(map(str, ("params", *problem["loc"])))].append(problem["msg"])
    return _rejected(fields, describe(error))


def _rejected(fields: dict[str, list[str]], message: str = "") -> Answer:
    detail = {name: [why.removeprefix("Value error, ") for why in whys] for name, whys in fields.items()}
    listed = "; ".join(f"{name}: {why}" for name, whys in detail.items() for why in whys)
    return _problem(422, message or listed.replace(".[key]", ""), detail)


def _from_anything(error: Exception) -> Answer:
    if is_full(error):
        return disk_full()
    if isinstance(error, SQLAlchemyError) and is_outage(error):
        log.warning("the database is unavailable: %s", getattr(error, "orig", error))
        return _problem(503, "the database is unavailable; try again")
    log.error("%s %s crashed", request.method, request.path, exc_info=error)
    return _problem(500, "the server failed; its log says why")
