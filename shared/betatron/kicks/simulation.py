"""What BPMs record of a linear, uncoupled ring, for the examples. The benchmarks track with another code."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import Floats


def ramped_drive(tune: float, ramp: int, flat_top: int) -> Floats:
    """An AC dipole's kick on each turn, as it ramps up, holds and ramps down."""
    turns = np.arange(2 * ramp + flat_top)
    return np.minimum(np.minimum(turns, turns[::-1]) / ramp, 1) * np.sin(2 * np.pi * tune * turns)


def response(twiss: pd.DataFrame, bpms: list[str], plane: int, kicker: str, kicks: Floats) -> Floats:
    """(BPMs, turns): the position in m, when the `kicker` deflects by these angles in rad, one a turn.

    A kick κ adds κ·√(β·βₖ)·sin 2π(μ − μₖ + n·Q), n turns later. `twiss` has every element, by name.
    """
    beta, phase = (twiss[stem + "XY"[plane]] for stem in ("BET", "MU"))
    carrier = np.exp(2j * np.pi * phase.iloc[-1] * np.arange(len(kicks)))
    after = carrier * np.cumsum(kicks / carrier)
    is_before = twiss.index.get_indexer(pd.Index(bpms)) < twiss.index.get_loc(kicker)
    to_bpm = np.sqrt(beta[bpms] * beta[kicker]) * np.exp(2j * np.pi * (phase[bpms] - phase[kicker]))
    return (to_bpm.to_numpy()[:, None] * (after - np.outer(is_before, kicks))).imag


def write_sdds(path: Path, bpms: list[str], x: Floats, y: Floats, time: float) -> None:
    """As the LHC does. `time` is in seconds since 1970."""
    import turn_by_turn  # It takes a fifth of a second to import.

    planes = turn_by_turn.TransverseData(pd.DataFrame(x, bpms), pd.DataFrame(y, bpms))
    meta = {"date": datetime.fromtimestamp(time, UTC)}
    turn_by_turn.write_tbt(path, turn_by_turn.TbtData([planes], x.shape[1], meta=meta))
