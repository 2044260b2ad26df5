"""Finding resonances anywhere in the window."""

from collections.abc import Callable
from functools import lru_cache
from math import log
from typing import NamedTuple

import numpy as np

from betatron.tune.tracking.kernels.scoring import FLOOR, SHARED
from betatron.tune.tracking.spectrum.band import FALSE_ALARM, Band, Spectrum, running_mean
from betatron.tune.tracking.spectrum.lines import NARROW, Line, usable_beside
from betatron.tune.tracking.spectrum.peak import Fit, Shape, fit

TRIES = 4  # Candidates that are fitted in one search.
WORTH_FITTING = 3.2  # Standard deviations.
LOWEST = 0.5  # A peak's height over its floor.
WIDEST = 0.016  # Half-width, in tune units. Anything wider is the pickup's own response.
FAINTEST_WINGS = 0.25  # `Shape.wings` of a resonance 0.3 bins in half-width. With less, a peak is a line.
LINE_ON_TOP = 8.0  # The log likelihood that a peak must gain by a separate line on its top.
LOW_HANDICAP = 5.0  # In merit: any clear peak in the usual range of tunes beats one below it.
BUMP_SLACK = 0.5  # How much more merit a fitted peak may have than its bump.
HIDDEN_TOP = 3.0  # Bins. A peak needs some that aren't masked this near to its centre, or within its width.
HIDDEN_FLOOR = 4.0  # A floor this far below the height, in logarithms, is hidden by the peak's tails.
WIDE_WINDOW = 0.15  # In tune units. Across more than this, a real pickup's floor has humps of its own.
# The height over the floor that most such humps stay under, and that all do: tops 5 and 8 dB above it.
USUAL_HUMP, HIGHEST_HUMP = 2.2, 5.3
CLEARANCE = 0.5  # The log of how far a low peak must rise above the floor anywhere else: 2 dB.
LEAST_FALL = 0.25  # Of the log power, from a peak's top to each flank.


class Bump(NamedTuple):
    """A first guess at a peak, and by how many standard deviations it stands out."""

    significance: float
    centre: float
    width: float
    height: float
    floor: float


class Finding(NamedTuple):
    """`has_hint` says that a broad bump failed the test, which may be a resonance that needs more frames."""

    best: Fit | None
    has_hint: bool


def evidence_needed(band: Band) -> float:
    """The log likelihood ratio over a bare floor that noise reaches only by a false alarm."""
    return log(max(band.high - band.low, 100) * 2 / FALSE_ALARM)


def merit(shape: Shape, band: Band) -> float:
    """ln(height) − ln(floor) / 2: halfway between ranking peaks by height and by signal-to-noise ratio."""
    return _merit(log(shape.heights.max()), shape.values[FLOOR]) - LOW_HANDICAP * (
        shape.middle < band.usual_low
    )


def _merit(log_height: float, log_floor: float) -> float:
    return log_height - max(log_floor, log_height - HIDDEN_FLOOR) / 2


def search(
    spectrum: Spectrum,
    lines: list[Line],
    band: Band,
    is_wanted: Callable[[Shape], bool],
    skipped: slice = slice(0),
    least_merit: float = -np.inf,
) -> Finding:
    """The significant resonance of the highest `merit`, of those wanted and not in the `skipped` bins.

    The candidates are the bumps that the lines leave, and those lines that may be a narrow resonance's top.
    """
    masked = spectrum.only(usable_beside(lines, band))
    tops = [line for line in lines if not line.is_pure and band.holds(line.position)]
    bumps = find_bumps(masked, band, skipped)
    bumps += [Bump(0, line.position, 1.5, line.power, line.noise) for line in tops if line.is_significant][:2]
    best, has_hint, tried = None, False, np.zeros(band.size, bool)
    tried[skipped] = True
    for bump in bumps:
        highest = masked.power[band.around(bump.centre, 1)].max(initial=bump.height)
        if tried[int(bump.centre)] or _merit(log(highest), log(bump.floor)) + BUMP_SLACK < least_merit:
            continue
        one, usable = _fit_bump(bump, spectrum, masked, lines, band)
        if tried[min(max(int(one.shape.middle), 0), band.size - 1)] or merit(one.shape, band) < least_merit:
            continue
        if is_resonance(one, usable, band):
            tried[band.around(one.shape.middle, 3 * one.shape.width)] = True
            if is_wanted(one.shape):
                best, least_merit = one, merit(one.shape, band)
        else:
            is_broad = min(bump.width, one.shape.width) > NARROW and one.shape.middle > band.usual_low
            has_hint |= is_broad and is_plausible(one.shape, band) and not is_a_hump(one.shape, usable, band)
    return Finding(best, has_hint)


def _fit_bump(
    bump: Bump, spectrum: Spectrum, masked: Spectrum, lines: list[Line], band: Band
) -> tuple[Fit, Spectrum]:
    """The fit, and the bins that it used. A line is this peak's own top if one shape explains both."""
    alone = fit(Shape.guess(band, *bump[1:]), masked, band)
    if alone.shape.width > 2 * bump.width and is_plausible(alone.shape, band):
        alone = fit(alone.shape, masked, band)  # Over its wider span.
    reach = max(2.0, min(alone.shape.width, 2 * bump.width))
    near = [
        line for line in lines if abs(line.position - alone.shape.centres[0]) < reach and not line.is_pure
    ]
    if not near:
        return alone, masked
    top, others = near[0], [line for line in lines if line is not near[0]]
    guess = Shape.guess(band, top.position, 1.5, top.power, min(bump.floor, top.noise))
    usable = spectrum.only(usable_beside(others, band))
    whole = fit(guess, usable, band, alone.span)
    is_its_top = (alone.log_posterior - whole.log_posterior) / alone.dispersion < LINE_ON_TOP
    return (whole, usable) if is_its_top else (alone, masked)


def is_plausible(shape: Shape, band: Band) -> bool:
    main = shape.heights.argmax()
    is_high = shape.heights[main] > LOWEST * shape.floor(np.log(max(shape.centres[main] + band.origin, 1)))
    return bool(is_high and shape.width < max(WIDEST * band.turns, 4.0))


def is_resonance(found: Fit, spectrum: Spectrum, band: Band) -> bool:
    """Whether a fitted peak is significant, and is neither a line, a shoulder nor a hump of the floor."""
    shape = found.shape
    if not is_plausible(shape, band) or is_a_line(shape):
        return False
    power, worth = spectrum.power[found.span], spectrum.worth[found.span]
    if not spectrum.worth[band.around(shape.middle, max(shape.width, HIDDEN_TOP))].any():
        return False
    values = shape.values[:SHARED].copy()
    values[FLOOR] = log(worth @ power / (worth.sum() + 1e-9) + 1e-12)
    bare = fit(Shape(values, shape.pivot), spectrum, band, found.span)
    evidence = (found.log_posterior - bare.log_posterior) / found.dispersion
    is_shoulder = shape.width > 2 * NARROW and not _falls_on_both_sides(shape, spectrum, band)
    return evidence > evidence_needed(band) and not is_shoulder and not is_a_hump(shape, spectrum, band)


def is_a_line(shape: Shape) -> bool:
    return shape.width < NARROW / 2 and shape.wings < FAINTEST_WINGS and not shape.has_sidebands


def _falls_on_both_sides(shape: Shape, spectrum: Spectrum, band: Band) -> bool:
    """The shoulder where a floor rolls off fits a peak too, but falls on one side only."""
    widths, level = (band.bins - shape.centres[0]) / shape.width, np.log(spectrum.power)
    top, *flanks = (
        spectrum.worth * (np.abs(widths - at) < reach)
        for at, reach in ((0, 0.7), (-2.75, 1.25), (2.75, 1.25))
    )
    return top.any() and all(
        top @ level / top.sum() > flank @ level / flank.sum() + LEAST_FALL for flank in flanks if flank.any()
    )


def is_a_hump(shape: Shape, spectrum: Spectrum, band: Band) -> bool:
    """In a wide window, a peak must stand clear of its floor, and a low one above the rest of the window."""
    height, prominence = shape.heights.max(), shape.prominence
    if band.high - band.low <= WIDE_WINDOW * band.turns or prominence > HIGHEST_HUMP:
        return False
    reach = max(int(WIDEST * band.turns), 4)
    counts = running_mean(spectrum.worth, reach)
    level = running_mean(spectrum.worth * np.log(spectrum.power), reach) / (counts + 1e-30)
    elsewhere = (
        band.holds(band.bins)
        & (band.bins > band.usual_low)
        & (np.abs(band.bins - shape.centres[0]) > 3 * reach)
        & (counts > 0)
    )
    is_low = prominence < USUAL_HUMP or shape.width < NARROW / 2
    return is_low or level[elsewhere].max(initial=-np.inf) + CLEARANCE > log(height)


@lru_cache(16)
def _boxes(band: Band) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres and half-widths in factors of 2, and the edges of a box on each and of one on either side."""
    halves = 2 ** np.arange(1, int(np.log2(max(WIDEST * band.turns, 4))) + 1)
    grids = [np.arange(int(band.low), int(band.high) + 1, half // 2) for half in halves]
    centres, halves = np.concatenate(grids), np.repeat(halves, [len(grid) for grid in grids])
    edges = (
        centres + halves * np.array([-5, -2, -1, 1, 2, 5])[:, None] + np.array([0, 0, 0, 1, 1, 1])[:, None]
    )
    first, last = np.flatnonzero(band.inside)[[0, -1]]
    # At the band's ends, a side moves in to keep a few bins.
    edges[1] = np.maximum(edges[1], np.minimum(edges[2], first + 6))
    edges[4] = np.minimum(edges[4], np.maximum(edges[3], last - 5))
    return centres, halves, edges.clip(0, band.size)


def find_bumps(spectrum: Spectrum, band: Band, skipped: slice = slice(0)) -> list[Bump]:
    """The places where the mean log power most exceeds that on both sides, at any width:

        z = (centre − sides) / sqrt(1.3 (1 / n_centre + 1 / n_sides)),

    for boxes that are worth n samples. 1.3 is about the variance of an exponential sample's logarithm.
    """
    centres, halves, edges = _boxes(band)
    sums = np.zeros((2, band.size + 1))
    np.cumsum([spectrum.worth, spectrum.worth * np.log(spectrum.power)], axis=1, out=sums[:, 1:])
    at_edges = sums.take(edges, axis=1)
    counts, levels = at_edges[:, 1::2] - at_edges[:, ::2]
    is_seen = counts.min(axis=0) > 0.1
    counts += 1e-9
    (left, top, right), beside = levels / counts, counts[0] + counts[2]
    scores = (top - (levels[0] + levels[2]) / beside) / np.sqrt(1.3 * np.abs(1 / counts[1] + 1 / beside))
    scores *= (
        is_seen
        & (top > np.maximum(left, right))
        & ((centres < (skipped.start or 0)) | (centres >= skipped.stop))
    )
    bumps: list[Bump] = []
    while len(bumps) < TRIES and scores[at := scores.argmax()] > WORTH_FITTING:
        height, floor = np.exp([top[at] + 0.5, min(left[at], right[at])])
        bumps.append(Bump(scores[at], centres[at], 0.8 * halves[at], height, floor))
        scores[np.abs(centres - centres[at]) <= 2.5 * halves[at]] = 0
    return bumps
