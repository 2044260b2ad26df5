"""What the routes' declarations leave out of the OpenAPI document, and the page that shows it."""

from collections.abc import Iterator
from inspect import getdoc
from math import cos, tau
from typing import Any

from apiflask import APIFlask
from flask_swagger_ui import get_swaggerui_blueprint
from pydantic.json_schema import models_json_schema

from betatron.jobs.examples import example_folder, example_params
from betatron.jobs.kinds import all_kinds
from betatron.jobs.streams import Frames, StreamFrames

Json = dict[str, Any]

_DESCRIPTION = """What is the tune, and which magnets are wrong?

1. Press **Authorize** and give your API key. A program sends it as `Authorization: Bearer KEY`.
2. Upload a file to `/api/v1/uploads`, and give its `id` as a job's input.
3. Post the job to `/api/v1/jobs`. With `?wait=60`, the answer comes when the job ends.
4. Download its files from `/api/v1/results/ID/archive`, or one by one.

The examples' inputs exist once the job `{"kind": "example", "params": {}, "name": "example"}` has run.
"""
_TAGS = {
    "Jobs": "Start, follow and find jobs.",
    "Kinds": "What jobs there are, and their parameters.",
    "Uploads": "Your files and folders.",
    "Inputs": "What is stored and fits a job's parameter.",
    "Results": "The files of tune, magnet and evaluation jobs.",
    "History": "Tunes and magnet errors across jobs.",
    "Streams": "The tune of each frame, as it arrives.",
    "Datasets": "Simulated training data.",
    "Models": "Trained networks and regressions.",
    "Lattices": "Registered rings.",
    "Keys": "Named keys. Only the server's own key may manage them.",
    "Operations": "Health, workers and metrics.",
}
_PATH_PARAMETERS = {
    "job_id": "The job's id.",
    "stream_id": "The stream's id.",
    "reference": "Its id, or the name of the job that made it.",
    "path": "The file's path, as listed in `files`.",
    "name": "The key's name.",
}
_FRAMES = {"frames": [[round(cos(tau * 0.28 * turn), 2) for turn in range(256)]]}
_BODY_EXAMPLES: dict[tuple[str, str], Json] = {
    ("patch", "/api/v1/jobs/{job_id}"): {"name": "ramp", "tags": ["md"], "labels": {"fill": 9000, "beam": 1}},
    ("post", "/api/v1/jobs/{job_id}/rerun"): {"params": {"method": "bq"}},
    ("post", "/api/v1/streams/{stream_id}/frames"): _FRAMES,
    ("post", "/api/v1/streams/frames"): {"streams": {"ID": _FRAMES}},
    ("post", "/api/v1/streams/{stream_id}/trim"): {"older_than_days": 7},
    ("patch", "/api/v1/streams/{stream_id}"): {"keep_days": 30},
    ("post", "/api/v1/keys"): {"name": "control-room", "access": "read"},
    ("post", "/api/v1/streams"): {"name": "B1 H", "labels": {"beam": 1}, "options": {"window": [0.26, 0.31]}},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any text that is new for each request. Repeating the request with it does nothing twice.",
    "schema": {"type": "string", "maxLength": 200},
}
_BINARY = {"type": "string", "format": "binary"}


def register(app: APIFlask) -> None:
    app.config.update(AUTO_OPERATION_ID=True, DESCRIPTION=_DESCRIPTION)
    app.spec_processor(_completed)
    # With no validator, the page asks nothing of the internet.
    options = {"app_name": "betatron HTTP API", "layout": "BaseLayout", "validatorUrl": None}
    app.register_blueprint(get_swaggerui_blueprint("/docs", "/openapi.json", options))

    @app.get("/docs")
    @app.doc(hide=True)
    def docs() -> Any:
        """The page itself, where Flask would answer with a redirect to /docs/."""
        return app.view_functions["swagger_ui.show"]()


def _completed(spec: Any) -> Json:
    spec["servers"] = [{"url": "/"}]
    spec["paths"] = dict(sorted(spec["paths"].items()))
    upload = spec["paths"]["/api/v1/uploads"]["post"]
    files = {
        "type": "object",
        "required": ["file"],
        "properties": {"file": {"type": "array", "items": _BINARY}},
    }
    upload |= {
        "tags": ["Uploads"],
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": files}}},
    }
    several = StreamFrames.model_json_schema(ref_template="#/components/schemas/{model}")
    spec["components"]["schemas"].update(several.pop("$defs"))
    for path, schema in (("{stream_id}/frames", Frames.model_json_schema()), ("frames", several)):
        content = {"application/json": {"schema": schema}, "application/octet-stream": {"schema": _BINARY}}
        spec["paths"][f"/api/v1/streams/{path}"]["post"]["requestBody"] = {
            "required": True,
            "content": content,
        }
    for method, path, operation in _operations(spec):
        _describe(method, path, operation)
    _add_kinds(spec)
    used = {tag for _, _, operation in _operations(spec) for tag in operation["tags"]}
    spec["tags"] = [{"name": tag, "description": text} for tag, text in _TAGS.items() if tag in used]
    return spec


def _operations(spec: Json) -> Iterator[tuple[str, str, Json]]:
    return (
        (method, path, operation)
        for path, item in spec["paths"].items()
        for method, operation in item.items()
    )


def _describe(method: str, path: str, operation: Json) -> None:
    for parameter in operation["parameters"]:
        text = _PATH_PARAMETERS if parameter["in"] == "path" else {}
        if description := text.get(parameter["name"], parameter["schema"].get("description")):
            parameter.setdefault("description", description)
    if method == "post" and path.endswith(("/jobs", "/rerun", "/frames")):
        operation["parameters"].append(_IDEMPOTENCY_KEY)
    if (method, path) in _BODY_EXAMPLES:
        operation["requestBody"]["content"]["application/json"]["example"] = _BODY_EXAMPLES[method, path]
    operation["responses"]["default"] = {
        "description": "403: the key may not do this. 409: the current state doesn't allow it. "
        "413: too large. 429: the queue is full. 503: try again. 507: the disk is full.",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/HTTPError"}}},
    }


def _add_kinds(spec: Json) -> None:
    """Give `params` and `summary` the schema of each kind, and the submission an example of each."""
    kinds, schemas = all_kinds().values(), spec["components"]["schemas"]
    models: Any = [(kind.params, "validation") for kind in kinds]
    models += [(kind.summary, "serialization") for kind in kinds]
    references, document = models_json_schema(models, ref_template="#/components/schemas/kinds.{model}")
    schemas.update({f"kinds.{name}": schema for name, schema in document["$defs"].items()})
    schemas["Submission"]["oneOf"] = [
        {
            "title": kind.name,
            "properties": {"kind": {"const": kind.name}, "params": references[kind.params, "validation"]},
        }
        for kind in kinds
    ]
    summaries = [
        references[summary, "serialization"] for summary in dict.fromkeys(kind.summary for kind in kinds)
    ]
    # Older results keep the summary of their time, so any object stays valid.
    schemas["Job"]["properties"]["summary"]["anyOf"][:0] = summaries
    spec["paths"]["/api/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]["examples"] = {
        kind.name: {
            "summary": kind.name,
            "description": getdoc(kind.params),
            "value": {"kind": kind.name, "params": example_params(kind)}
            | ({"name": example_folder(kind)} if kind.product != "result" else {}),
        }
        for kind in sorted(kinds, key=lambda kind: kind.name != "example")
    }
