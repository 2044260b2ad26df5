"""What `summary.json` holds for a lattice."""

from pydantic import BaseModel, Field

from betatron.manifest import Manifest


class BeamSummary(BaseModel):
    length: float = Field(description="In m.")
    tune_x: float
    tune_y: float
    magnets: int
    bpms: int


class LatticeManifest(Manifest):
    format: str = "lattice"
    has_madx: bool = Field(description="False if it is only twiss tables, which MAD-X can't run.")
    beams: list[BeamSummary]
