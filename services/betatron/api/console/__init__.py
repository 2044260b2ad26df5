"""The web console: static files that call the HTTP API with the user's key.

The page sends the key in the Authorization header and the server sets no cookie, so a request
that another site forges carries no credentials.
"""

from flask import Blueprint, Flask, Response, send_file, send_from_directory

from betatron.reports.assets import PLOTLY_SCRIPT, STATIC

# plotly.js styles its elements inline, and makes its images as data and blob URLs.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

pages = Blueprint("console", __name__, static_folder="static", static_url_path="/console")


def register(app: Flask) -> None:
    app.register_blueprint(pages)


@pages.get("/")
def index() -> Response:
    return pages.send_static_file("index.html")


@pages.get("/console/report/<name>")
def report_asset(name: str) -> Response:
    return send_file(PLOTLY_SCRIPT) if name == PLOTLY_SCRIPT.name else send_from_directory(STATIC, name)


@pages.after_request
def confine(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response
