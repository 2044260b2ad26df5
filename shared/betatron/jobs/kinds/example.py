from pydantic import Field

from betatron.jobs.kind import Kind, Params, Stage
from betatron.manifest import Manifest


class ExampleParams(Params):
    """Write simulated recordings and optics measurements whose answers are known, for a first try."""

    seed: int = Field(0, ge=0, description="Seed of the noise and of the hidden errors.")


class ExampleSummary(Manifest):
    format: str = "example"
    contents: dict[str, str] = Field(description="What each file or folder is.")


EXAMPLE = Kind(
    "example",
    ExampleParams,
    ExampleSummary,
    lambda _: [Stage("simulate", "madx", "betatron.simulation.example:simulate")],
    example="--out example",
    product="dataset",
)
