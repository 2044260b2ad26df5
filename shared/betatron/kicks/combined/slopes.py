"""How the natural tunes change from kick to kick: with momentum, and with amplitude."""

import numpy as np

from betatron.arrays import Floats
from betatron.kicks.combined.optics import MeasuredOptics
from betatron.kicks.summary import PLANES, Slope
from betatron.kicks.tunes import natural_of

_VARIED = 0.2  # The least range of an action, over its largest.
# The BPMs' common error of gain, which is that of each momentum and amplitude. No kick can show it.
_CALIBRATION = 0.02
_TOGETHER = 0.95  # A correlation of the two actions above which their effects can't be told apart.


def chromaticity(optics: MeasuredOptics) -> list[Slope]:
    found = []
    for plane in (0, 1):
        rows, tunes, sigmas, _ = _natural_tunes(optics, plane)
        if len(set(optics.orbits.on_momentum[rows])) == 2:
            found += _slopes(plane, {"dp/p": optics.orbits.momenta[rows]}, tunes, sigmas)
    return found


def detuning(optics: MeasuredOptics) -> list[Slope]:
    """A drive moves the natural tune of its own plane twice as far as a free oscillation of the same size."""
    found = []
    for plane in (0, 1):
        rows, tunes, sigmas, driven = _natural_tunes(optics, plane)
        central = optics.orbits.on_momentum[rows]
        actions = optics.actions[rows[central]]
        if len(actions) < 2:
            continue
        actions[:, plane] *= 1 + driven[central]
        varied = {
            f"2J{PLANES[n]}": one for n, one in enumerate(actions.T) if np.ptp(one) > _VARIED * one.max()
        }
        if len(varied) == 2 and abs(np.corrcoef(*varied.values())[0, 1]) > _TOGETHER:
            varied = {f"2J{PLANES[plane]}, with 2J{PLANES[1 - plane]} changing too": actions[:, plane]}
        found += _slopes(plane, varied, tunes[central], sigmas[central])
    return found


def _natural_tunes(optics: MeasuredOptics, plane: int) -> tuple[np.ndarray, Floats, Floats, Floats]:
    """The kicks that show it, the tunes, their errors, and 1 for each that was driven."""
    motions = enumerate(kick.facts.motions[plane] for kick in optics.kicks)
    rows = [(n, *natural, one.driven) for n, one in motions if one and (natural := natural_of(one))]
    numbers, tunes, sigmas, driven = np.reshape(rows, (-1, 4)).T
    return numbers.astype(int), tunes, sigmas, driven


def _slopes(plane: int, causes: dict[str, Floats], tunes: Floats, sigmas: Floats) -> list[Slope]:
    """By weighted least squares. The errors grow if the tunes scatter more than theirs allow."""
    if not causes:
        return []
    scales = np.array([np.ptp(cause) for cause in causes.values()])
    design = (
        np.column_stack([np.transpose(list(causes.values())) / scales, np.ones(len(tunes))]) / sigmas[:, None]
    )
    values, squares, *_ = np.linalg.lstsq(design, (tunes - tunes.mean()) / sigmas)
    excess = max(squares.sum() / max(len(tunes) - len(values), 1), 1)
    errors = np.sqrt(excess * np.diag(np.linalg.inv(design.T @ design)))
    errors = np.hypot(errors, (1 if "dp/p" in causes else 2) * _CALIBRATION * values)
    return [
        Slope(plane=PLANES[plane], against=name, value=value / scale, sigma=error / scale)
        for name, value, error, scale in zip(causes, values, errors, scales, strict=False)
    ]
