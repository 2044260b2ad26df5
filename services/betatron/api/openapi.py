"""The OpenAPI document's job kinds and examples, and its page."""

from apiflask import APIFlask
from flask_swagger_ui import get_swaggerui_blueprint


def register(app: APIFlask) -> None:
    # With no validator, the page asks nothing of the internet.
    options = {"app_name": "betatron HTTP API", "layout": "BaseLayout", "validatorUrl": None}
    page = get_swaggerui_blueprint("/docs", "/openapi.json", options)
    page.enable_openapi = False  # type: ignore[attr-defined]
    app.register_blueprint(page)
