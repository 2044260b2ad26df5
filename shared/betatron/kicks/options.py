"""How kicks are to be analysed. The library, the command and the API share these."""

from typing import Literal

from pydantic import Field

from betatron.options import Options

Unit = Literal["m", "mm", "um"]
NO_EXCITER = "none"


class KickOptions(Options):
    exciter: list[str] = Field(
        [],
        max_length=2,
        description="The element that drove the beam, or one for x and one for y; none if it was free.",
    )
    unit: Unit | None = Field(
        None, description="Of the files' positions. By default, that in which a kick is 0.02 to 20 mm."
    )
