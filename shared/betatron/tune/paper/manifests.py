"""How datasets and models of spectra describe themselves."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from betatron.manifest import Manifest


class Source(BaseModel):
    """Something that a model was made from."""

    role: str
    digest: str = Field(description="SHA-256 of its contents.")
    settings: dict[str, Any]


class ModelManifest(Manifest):
    format: Literal["tune-model"] = "tune-model"
    label: str = Field(description="What tables and figures call it.")
    architecture: str
    parameters: int
    scale: Literal["db", "linear"] = Field(description="The scale of the spectra that it was trained on.")
    settings: dict[str, Any] = Field(description="The options of the job that trained it.")
    lineage: list[Source]
    scores: dict[str, float] = Field(description="Errors are rms, in bins, on spectra not used in training.")
