"""Reading the command line that each kind gives as its example."""

import shlex
from typing import Any

from pydantic import BaseModel

from betatron.jobs.kind import Kind


def example_of(kind: Kind) -> BaseModel:
    """The parameters of the command line in `kind.example`."""
    schemas, params = kind.params.model_json_schema()["properties"], {}
    for name, words in _options(kind).items():
        if name in schemas:
            several = any(
                option.get("type") == "array" for option in schemas[name].get("anyOf", [schemas[name]])
            )
            params[name] = words if several else words[0] if words else True
        elif name.removeprefix("no_") in schemas:
            params[name.removeprefix("no_")] = False
    return kind.params.model_validate(params)


def example_params(kind: Kind) -> dict[str, Any]:
    """Those that the command line gives, as JSON."""
    return example_of(kind).model_dump(mode="json", exclude_unset=True)


def example_folder(kind: Kind) -> str | None:
    """Where that command puts its results."""
    return next(iter(_options(kind).get("out", [])), None)


def _options(kind: Kind) -> dict[str, list[str]]:
    """The words that follow each flag of the example."""
    name, options = kind.positional or "", dict[str, list[str]]()
    for word in shlex.split(kind.example):
        if word.startswith("--"):
            options.setdefault(name := word[2:].replace("-", "_"), [])
        else:
            options.setdefault(name, []).append(word)
    return options
