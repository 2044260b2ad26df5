"""Two planes of one beam: coupling shows each plane's line in the other, where it may be the stronger."""

from typing import NamedTuple

from betatron.tune.coherent.interference import folded
from betatron.tune.coherent.oscillation import Oscillation

LEAKED = 0.5  # In amplitude. A lone line that is this much weaker in one plane has leaked from the other.


class Borrowed(NamedTuple):
    plane: int
    tune: float


def line_of_other_plane(first: list[Oscillation], second: list[Oscillation]) -> Borrowed | None:
    """If both planes report one line, the plane that has it only by coupling.

    Each plane's amplitude is measured against that of a second line which both show, so that the pickups'
    gains cancel.
    """
    if not (first and second and _are_one(first[0], second[0])):
        return None
    pairs = [(a, b) for a in first[0].fellows() for b in second[0].fellows() if _are_one(a, b)]
    ratio, tune = first[0].amplitude / second[0].amplitude, first[0].line.tune
    if pairs:
        other_ratio = pairs[0][0].amplitude / pairs[0][1].amplitude
        return Borrowed(int(ratio > other_ratio), tune)
    return None if LEAKED < ratio < 1 / LEAKED else Borrowed(int(ratio > 1), tune)


def _are_one(a: Oscillation, b: Oscillation) -> bool:
    sigmas = a.fit.tune_sigmas[a.number] + b.fit.tune_sigmas[b.number]
    return bool(abs(folded(a.line.tune) - folded(b.line.tune)) < 5 * sigmas + 0.1 / a.fit.turns)
