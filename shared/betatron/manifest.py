"""Every job's `summary.json`. That of a dataset, a model or a lattice also states its format and version."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from betatron.errors import InputError, reading

MANIFEST_FILE = "summary.json"


def write_summary(folder: Path, summary: BaseModel) -> None:
    (folder / MANIFEST_FILE).write_text(summary.model_dump_json(indent=2), "utf-8")


class Manifest(BaseModel):
    """Subclasses give `format` a default, such as "optics-dataset", and raise `version` when it changes."""

    format: str
    version: int = 1

    def write(self, folder: Path) -> None:
        write_summary(folder, self)

    @classmethod
    def read(cls, folder: Path) -> Self:
        wanted, newest = (cls.model_fields[name].default for name in ("format", "version"))
        path = folder / MANIFEST_FILE
        if not path.is_file():
            raise InputError(f"{folder}: not a betatron {wanted}: it has no {MANIFEST_FILE}")
        with reading(path, f"the description of a betatron {wanted}"):
            stored = json.loads(path.read_bytes())
            if stored.get("format") != wanted:
                raise InputError(f"{folder}: not a betatron {wanted}, but {stored.get('format', 'a result')}")
            if stored["version"] > newest:
                raise InputError(f"{folder}: written by a newer betatron; upgrade to open it")
            return cls.model_validate(stored)
