"""The magnets that a fit blames, and the readings that it leaves out."""

from pydantic import BaseModel, Field


class Suspect(BaseModel):
    name: str = Field(description="A magnet, or in lower case a circuit whose magnets are wrong together.")
    error: float = Field(description="The relative error that it has if it is the faulty one.")
    sigma: float
    probability: float = Field(description="That it is far outside its family's spread.")
    fault: int = Field(description="Suspects with one number are rival explanations of one fault.")


class Rejection(BaseModel):
    beam: int
    name: str
    quantity: str = Field(description="phase x, phase y, tune x, tune y, beta x, beta y or dispersion.")
    reason: str = Field(
        description="reversed, off by a turn, faulty, or jump (of the phase, just before it)."
    )
    miss: float = Field(description="From what the other readings predict: 2π, relative for beta, or √m.")
