"""The magnets that a fit blames, the readings that it leaves out, and what it says of each IP."""

from pydantic import BaseModel, Field


class Suspect(BaseModel):
    name: str = Field(description="A magnet, or in lower case a circuit whose magnets are wrong together.")
    error: float = Field(description="Its relative error, or its roll in rad, if it is the faulty one.")
    sigma: float
    probability: float = Field(description="That it is far outside its family's spread.")
    fault: int = Field(description="Suspects with one number are rival explanations of one fault.")


class Rejection(BaseModel):
    beam: int
    name: str
    quantity: str = Field(description="Such as phase x, tune y, beta x, dispersion or f1001 real.")
    reason: str = Field(
        description="reversed, off by a turn, faulty, or jump (of the phase, just before it)."
    )
    miss: float = Field(description="From what the other readings predict: 2π, relative for beta, or √m.")


class BetaStar(BaseModel):
    beam: int
    name: str
    plane: str
    nominal: float = Field(description="In m, as are the others.")
    beta: float = Field(
        description="The value to expect. An uncertain waist puts it above the fitted model's."
    )
    sigma: float | None
    low: float | None = Field(None, description="With `high`, the range that holds it with 95% probability.")
    high: float | None = None
    waist: float | None = Field(None, description="Where beta is least, from the IP towards larger S.")
    waist_sigma: float | None = None
    nominal_waist: float | None = None


class BeamCoupling(BaseModel):
    beam: int
    c_minus: float = Field(description="|C⁻|, the closest approach of the tunes.")
    c_minus_sigma: float
    phase: float = Field(description="Of C⁻ at the model's start, in 2π and signed as f1001.")
    phase_sigma: float
    f1001: float = Field(description="rms of |f1001| at the BPMs.")
    measured: str | None = Field(description="f1001, or coupling lines. Null if only the model is coupled.")
    residual_held_out: float | None = Field(description="Robust rms of their real and imaginary parts.")
    c_minus_corrected: float | None = Field(None, description="Includes the error of the fitted C⁻.")
    f1001_corrected: float | None = None
