"""Jobs and stored resources as the HTTP API shows them and the client reads them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Job(View):
    id: str
    kind: str
    name: str | None
    params: dict[str, Any]
    state: State
    steps_total: int
    steps_done: int
    progress: float = Field(0, description="From 0 to 1.")
    message: str = Field("", description="What a running step is doing.")
    error: str | None
    summary: dict[str, Any] | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class StoredFile(View):
    path: str
    size: int
    sha256: str


class Resource(View):
    id: str
    type: Literal["upload", "dataset", "model", "lattice", "result"]
    name: str | None
    summary: dict[str, Any] | None
    created_at: datetime
    files: list[StoredFile] = Field([], description="Listed when one resource is asked for.")


class JobPage(View):
    items: list[Job]
    next_cursor: str | None


class ResourcePage(View):
    items: list[Resource]
    next_cursor: str | None
