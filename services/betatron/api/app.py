"""The Flask application."""

from apiflask import APIFlask

from betatron import __version__
from betatron.api import console, openapi, problems
from betatron.api.routes import history, inputs, jobs, keys, kinds, operations, resources, streams
from betatron.jobs.backend import Backend

MAX_BODY_BYTES = 1 << 20  # A route that takes more raises its own limit.


def create_app(backend: Backend) -> APIFlask:
    app = APIFlask(__name__, title="betatron", version=__version__, docs_path=None)
    app.extensions["betatron"] = backend
    app.config.update(MAX_CONTENT_LENGTH=MAX_BODY_BYTES)
    # Otherwise a path with two slashes gets a redirect, which is not JSON.
    app.url_map.merge_slashes = False
    app.json.sort_keys = False  # type: ignore[attr-defined]
    for module in (operations, kinds, jobs, resources, inputs, history, streams, keys):
        app.register_blueprint(module.routes)
    problems.register(app)
    console.register(app)
    openapi.register(app)
    return app
