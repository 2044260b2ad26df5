"""The tunes of several kicks: their mean, and their table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from betatron.kicks.single.kick import KickFacts
from betatron.kicks.summary import Motion


def natural_of(motion: Motion) -> tuple[float, float] | None:
    """The ring's own tune and its error, if the kick shows it."""
    if not motion.driven:
        return motion.tune, motion.sigma
    return (motion.natural_tune, motion.natural_sigma or 0.0) if motion.natural_tune else None


@dataclass(frozen=True)
class MeanTune:
    """Over the kicks that oscillate in one plane. `line` is the drive's tune, if there is a drive."""

    kicks: int
    line: float
    sigma: float
    driven: bool
    natural: float | None

    @classmethod
    def of(cls, kicks: Sequence[KickFacts], plane: int) -> Self | None:
        if not (motions := [motion for kick in kicks if (motion := kick.motions[plane])]):
            return None
        tunes, weights = np.array([(motion.tune, motion.sigma**-2) for motion in motions]).T
        scatter = tunes.var(ddof=1) / len(tunes) if len(tunes) > 1 else 0
        naturals = [natural[0] for motion in motions if (natural := natural_of(motion))]
        return cls(
            kicks=len(motions),
            line=float(np.average(tunes, weights=weights)),
            sigma=float(np.sqrt(max(1 / weights.sum(), scatter))),
            driven=all(motion.driven for motion in motions),
            natural=float(np.median(naturals)) if naturals else None,
        )


def tunes_table(kicks: Sequence[KickFacts], millimetres: float) -> pd.DataFrame:
    """A row for each kick. `millimetres` is the length of the files' unit."""

    def each(plane: int, field: str) -> Any:
        return np.array([getattr(kick.motions[plane], field, None) for kick in kicks], float)

    columns: dict[str, Any] = {"FILE": [kick.file for kick in kicks], "BUNCH": [kick.bunch for kick in kicks]}
    for plane in (0, 1):
        columns |= {f"Q{plane + 1}": each(plane, "tune"), f"ERRQ{plane + 1}": each(plane, "sigma")}
    for plane, letter in enumerate("XY"):
        columns |= {
            f"DRIVEN{letter}": (each(plane, "driven") == 1).astype(int),
            f"NATQ{plane + 1}": each(plane, "natural_tune"),
            f"ERRNATQ{plane + 1}": each(plane, "natural_sigma"),
            f"AMP{letter}": millimetres * each(plane, "amplitude"),
            f"DAMPING{letter}": each(plane, "damping_turns"),
        }
    columns |= dict(zip(("FIRST_TURN", "LAST_TURN"), np.array([kick.turns for kick in kicks]).T, strict=True))
    return pd.DataFrame(columns | {"TIME": np.array([kick.time for kick in kicks], float)})
