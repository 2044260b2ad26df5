"""Finding the BPMs that are reversed or whole turns off, from the phase that their neighbours predict.

Away from strong errors, the machine's phase departs from the model's by a constant and a wave at twice the
betatron phase. A reversed BPM adds 0.5 to that, and one that is k turns ahead adds k·Q.
"""

from dataclasses import dataclass

import numpy as np

from betatron.arrays import Floats, Indices, Mask, robust_rms, wrap

_NEIGHBOURS = 6  # On each side.
_MOST_TURNS = 3
_TURNS, _REVERSED = (one.ravel() for one in np.mgrid[-_MOST_TURNS : _MOST_TURNS + 1, :2])
_SOUND = int(np.flatnonzero((_TURNS == 0) & (_REVERSED == 0))[0])
_COST = 6.0  # In χ², of each further thing that would have to be wrong with a BPM: odds of 1 to 20.
# In 2π: how well neighbours predict at best, the miss that real optics can explain, and one that they can't.
_BEST_PREDICTION, _OPTICS, _HOPELESS = 0.008, 0.06, 0.12


@dataclass(frozen=True)
class Wiring:
    """By plane and BPM: −1 if reversed, the turns by which it is ahead, and whether it fits nothing."""

    signs: Indices
    turns: Indices
    unexplained: Mask


def find_wiring(departures: Floats, errors: Floats, model: Floats, tunes: Floats) -> Wiring:
    """From (planes, BPMs) of measured minus `model` phase, with their `errors`, all in 2π. NaN is unknown."""
    chosen, unexplained = np.full(departures.shape, _SOUND), np.zeros(departures.shape, bool)
    planes = {plane: seen for plane in (0, 1) if (seen := np.isfinite(departures[plane])).any()}
    expected = {plane: _consensus(departures[plane, seen]) for plane, seen in planes.items()}
    # For each plane and BPM: the offsets in turns that would explain its miss.
    fitting = np.zeros((*departures.shape, len(_TURNS)), bool)
    for _ in range(4):
        for plane, seen in planes.items():
            shifted = departures[plane, seen, None] - _TURNS * tunes[plane] - _REVERSED / 2
            misses, rows = wrap(shifted - expected[plane][:, None]), np.arange(seen.sum())
            spread = max(robust_rms(misses[rows, chosen[plane, seen]]), _BEST_PREDICTION)
            sigma = np.hypot(errors[plane, seen], spread)
            fits = np.abs(misses) < 3.5 * sigma[:, None]
            fitting[plane, seen] = (fits & ~fits[:, [_SOUND]]) @ (_TURNS[:, None] == _TURNS)
            costs = (misses / sigma[:, None]) ** 2 + _prior(
                fitting[1 - plane, seen], np.isnan(departures[1 - plane, seen])
            )
            best, second = np.argsort(costs, axis=1)[:, :2].T
            is_off = np.abs(misses[:, _SOUND]) > np.maximum(_OPTICS, 4 * sigma)
            is_off |= (_TURNS[best] != 0) & (_TURNS[best] == _TURNS[chosen[1 - plane, seen]])
            is_clear = fits[rows, best] & (costs[rows, second] > costs[rows, best] + 2)
            chosen[plane, seen] = np.where(is_off & is_clear, best, _SOUND)
            left = misses[rows, chosen[plane, seen]]
            unexplained[plane, seen] = np.abs(left) > np.maximum(_HOPELESS, 5 * sigma)
            weights = 1 / (sigma**2 * (1 + (left / _OPTICS) ** 4))
            expected[plane] = _from_neighbours(
                expected[plane] + left, weights, model[plane, seen], expected[plane]
            )
    return Wiring(1 - 2 * _REVERSED[chosen], _TURNS[chosen], unexplained)


def _prior(fits_other_plane: Mask, has_one_plane: Mask) -> Floats:
    """In χ², for each BPM and fault. Some mix of faults fits any phase, so the other plane must agree."""
    faults = _REVERSED + np.abs(_TURNS)
    is_plain = (faults <= 1) | (has_one_plane[:, None] & (faults == 2) & (_REVERSED == 0))
    is_confirmed = fits_other_plane & (_TURNS != 0)
    return np.where(
        is_confirmed, _COST * (_REVERSED + np.abs(_TURNS) / 3), np.where(is_plain, _COST * faults, np.inf)
    )


def neighbourhoods(count: int, side: int) -> Indices:
    """For each BPM, the nearest ones and itself."""
    width = min(2 * side + 1, count)
    return np.clip(np.arange(count) - side, 0, count - width)[:, None] + np.arange(width)


def _consensus(departures: Floats) -> Floats:
    """Around each BPM, the value that most agree on. The window outvotes a crate of faulty BPMs."""
    near = departures[neighbourhoods(len(departures), 2 * _NEIGHBOURS)]
    others = wrap(near[:, None, :] - near[:, :, None])
    support, rows = np.clip(1 - (others / _OPTICS) ** 2, 0, None), np.arange(len(near))
    best = support.sum(axis=2).argmax(axis=1)
    return near[rows, best] + np.average(others[rows, best], axis=1, weights=support[rows, best])


def _from_neighbours(departures: Floats, weights: Floats, model: Floats, rough: Floats) -> Floats:
    """What a constant and a beating wave through the neighbours predict at each BPM, without it."""
    near = neighbourhoods(len(departures), _NEIGHBOURS)
    steps = near - np.arange(len(near))[:, None]
    weight = weights[near] * (steps != 0) / (1 + (steps / 3) ** 2)
    return rough + wave_through(wrap(departures[near] - rough[:, None]), weight, model[near] - model[:, None])


def wave_through(departures: Floats, weights: Floats, phases: Floats) -> Floats:
    """Fit a constant and a beating wave along the last axis, and give their sum where `phases` is zero."""
    basis = np.stack([np.ones_like(phases), np.cos(4 * np.pi * phases), np.sin(4 * np.pi * phases)], axis=-2)
    weighted = basis * weights[..., None, :]
    normal = weighted @ basis.swapaxes(-1, -2) + np.diag([1, _OPTICS**-2, _OPTICS**-2])
    terms = np.linalg.solve(normal, weighted @ departures[..., None])
    return terms[..., 0, 0] + terms[..., 1, 0]
