"""The Flask application."""

from typing import Any

from apiflask import APIFlask
from pydantic import ValidationError
from redis import RedisError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from betatron import __version__
from betatron.api import jobs, resources
from betatron.errors import BetatronError, ConflictError, NotFoundError, describe
from betatron.jobs.backend import Backend

_STATUS = {NotFoundError: 404, ConflictError: 409}


def create_app(backend: Backend) -> APIFlask:
    app = APIFlask(__name__, title="betatron", version=__version__)
    app.extensions["betatron"] = backend
    app.config.update(MAX_CONTENT_LENGTH=backend.settings.max_upload_bytes)
    app.register_blueprint(jobs.routes)
    app.register_blueprint(resources.routes)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        """200 when the database and the broker answer."""
        with backend.engine.connect() as connection:
            connection.execute(select(1))
        backend.broker.redis.ping()
        return {"status": "ok"}

    @app.errorhandler(BetatronError)
    def refuse(error: BetatronError) -> tuple[dict[str, Any], int]:
        return {"message": str(error), "detail": {}}, _STATUS.get(type(error), 422)

    @app.errorhandler(ValidationError)
    def refuse_params(error: ValidationError) -> tuple[dict[str, Any], int]:
        return {"message": describe(error), "detail": {}}, 422

    @app.errorhandler(OperationalError)
    @app.errorhandler(RedisError)
    def unavailable(error: Exception) -> tuple[dict[str, Any], int]:
        part = "broker" if isinstance(error, RedisError) else "database"
        return {"message": f"the {part} is unavailable; try again", "detail": {}}, 503

    return app
