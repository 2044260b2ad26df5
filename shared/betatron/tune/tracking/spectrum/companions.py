"""Peaks beside the tune's, such as synchrotron sidebands or the other plane's tune, and which is which."""

from collections.abc import Iterator, Sequence
from math import erfc, sqrt
from typing import NamedTuple

import numpy as np

from betatron.tune.tracking.spectrum.band import Band, Spectrum, running_mean
from betatron.tune.tracking.spectrum.interference import may_be_a_harmonic
from betatron.tune.tracking.spectrum.lines import Line, usable_beside
from betatron.tune.tracking.spectrum.peak import CENTRES, HEIGHTS, ORDERS, Fit, Shape, fit
from betatron.tune.tracking.spectrum.search import is_resonance

MOST_NEIGHBOURS = 2
# The log likelihood that must be gained by a further peak, by a pattern of sidebands, and by masking a line.
# Noise does each about once in 200 tries.
PEAK_COST, SIDEBANDS_COST, LINE_COST = 7.0, 7.5, 6.0
HELD = 6.0  # What tops that were interference before must gain beyond that, to count as peaks.
# What two peaks in one must gain beyond that to be followed, and not only to widen sigma. A flat top looks
# like them now and then, and the step to either would trip a feedback.
TO_SPLIT = 5.0
CAUTION_A_STRAY = 1.0  # What each stray line nearby adds to the factor on the first two.
HARMONIC_COST = 2.0  # The same for a line that lies where a harmonic of the mains would.
# And for shapes that a beam seldom has: two peaks alike within so many half-widths, which are rather one flat
# top; and sidebands above their carrier without a second pair within so many times their height.
RARE_COST, UNRESOLVED, ALIKE, SECOND_PAIR = 6.0, 3.0, 0.45, 12.0
# A neighbour on a peak's flank leaves no bump, and yet pulls the peak's centre. So it is always tried, from
# this guess at the two: in the single peak's width and height, and the factor on that width.
HIDDEN_CENTRES, HIDDEN_HEIGHTS, HIDDEN_NARROWING = np.array([-0.25, 1.3]), np.array([1, 0.25]), 0.85
WORTH_TRYING = 2.3  # Standard deviations of what a fit leaves, over about half a width.
LARGEST_SYNCHROTRON_TUNE = 0.012
# The logs of the factors within which two peaks may be equally high, and by which another must be higher to
# take over from the one that is followed.
EQUAL, TO_TAKE_OVER = 0.2, 0.4
TEMPERED = 2.0  # None of the shapes is exact, so the odds between them are taken to this root.
UNLIKELY = 0.1  # The chance below which a far tune is left out of sigma.
KNOWN_HEIGHT = 0.15  # The error of a log height at which the carrier between two sidebands would have shown.
# A real peak isn't quite the model's shape. That moves its centre by about this much of its half-width.
SHAPE_ERROR = 0.008


class Explanation(NamedTuple):
    """A fit, and the lines that were masked for it as interference."""

    fit: Fit
    masked: list[Line]

    @property
    def splits_a_peak(self) -> bool:
        """Whether it has a neighbour so near to the highest peak that no dip shows between them."""
        shape = self.fit.shape
        apart = np.abs(shape.centres - shape.centres[shape.heights.argmax()])
        return not shape.has_sidebands and bool((apart < UNRESOLVED * shape.width).sum() > 1)

    def repeats(self, other: "Explanation") -> bool:
        """Whether two fits have reached the same maximum."""
        mine, theirs = self.fit.shape, other.fit.shape
        return (
            self.masked is other.masked
            and len(mine.values) == len(theirs.values)
            and abs(mine.middle - theirs.middle) < mine.width / 2
            and abs(self.fit.log_posterior - other.fit.log_posterior) < 1
        )

    def cost(self, band: Band, caution: float) -> float:
        shape = self.fit.shape
        centres, heights = shape.centres, shape.heights
        cost = PEAK_COST * (len(centres) - shape.n_own) + SIDEBANDS_COST * shape.has_sidebands
        if shape.has_sidebands:
            carrier, first, second = (
                heights[: len(ORDERS)] @ (np.abs(ORDERS) == order) for order in range(3)
            )
            cost += RARE_COST * (first > 2 * carrier and first > SECOND_PAIR * second)
        elif len(centres) > 1:
            main = heights.argmax()
            alike = (np.abs(centres - centres[main]) < UNRESOLVED * shape.width) & (
                heights > ALIKE * heights[main]
            )
            cost += RARE_COST * (alike.sum() > 1)
        return caution * cost + sum(
            HARMONIC_COST if may_be_a_harmonic(line.position, 0, band) else LINE_COST for line in self.masked
        )


class Reading(NamedTuple):
    """What a shape says of the tune.

    Attributes:
        own: which peaks are the beam's in this plane, and so move with the tune.
        variance: what the doubt about the shape adds to that of the tune.
    """

    tune: float
    own: np.ndarray
    variance: float


def explain(
    shape: Shape,
    spectrum: Spectrum,
    tops: list[Line],
    band: Band,
    were_masked: bool = False,
    strays: Sequence[Line] = (),
) -> list[tuple[float, Explanation]]:
    """The ways to explain the spectrum around a peak, each with its probability, the chosen one first.

    Peaks are added and dropped while the evidence asks for it. The narrow `tops` are tried both as
    interference and as the tops of peaks. `were_masked` says which they were for `shape`. Where
    `strays` are masked, weaker lines are likely too, so further peaks cost more.
    """
    span = shape.span(band)
    tops = [top for top in tops if span.start <= top.top < span.stop]
    caution = 1 + CAUTION_A_STRAY * sum(span.start <= line.top < span.stop for line in strays)
    tried: list[Explanation] = []
    for masked in ([], tops)[: 1 + bool(tops)]:
        usable = spectrum.only(usable_beside(masked, band))
        best = Explanation(
            fit(_merged(shape) if masked and not were_masked else shape, usable, band, span), masked
        )
        if masked and not were_masked and not is_resonance(best.fit, usable, band):
            break  # The tops were all that there is.
        tried.append(best)
        for _ in range(MOST_NEIGHBOURS + 1):
            rivals = [
                Explanation(fit(one, usable, band, span), masked)
                for one in _proposals(best.fit, usable, band)
            ]
            for rival in rivals:
                if not any(rival.repeats(one) for one in tried):
                    tried.append(rival)
            rivals = [one for one in tried if one.masked is masked]
            held, best = best, rivals[_scores(rivals, band, caution).argmax()]
            if best is held:
                break
        if all(best.fit.ratio[top.top - span.start] < 2 and top.fades for top in tops):
            break
    scores = _scores(tried, band, caution)
    odds = np.exp((scores - scores.max()) / TEMPERED)
    scores += HELD * np.array([were_masked and bool(one.masked) for one in tried])
    scores -= TO_SPLIT * np.array([one.splits_a_peak for one in tried])
    return [(odds[one] / odds.sum(), tried[one]) for one in np.argsort(-scores, kind="stable")]


def _scores(explanations: list[Explanation], band: Band, caution: float) -> np.ndarray:
    dispersion = min(one.fit.dispersion for one in explanations)
    return np.array([one.fit.log_posterior / dispersion - one.cost(band, caution) for one in explanations])


def _merged(shape: Shape) -> Shape:
    """One peak in place of all that are near the highest."""
    centres, heights = shape.centres, shape.heights
    shares = heights * (np.abs(centres - centres[heights.argmax()]) < 12 * shape.width)
    centre = np.average(centres, weights=shares)
    spread = np.sqrt(np.average((centres - centre) ** 2, weights=shares))
    return shape.with_peaks(np.array([centre]), heights.max(keepdims=True), 1 + spread / shape.width)


def _proposals(found: Fit, spectrum: Spectrum, band: Band) -> Iterator[Shape]:
    """With fewer peaks; with one more, on either flank or where most is unexplained; and with sidebands."""
    shape, (bins, power, worth) = found.shape, (row[found.span] for row in (band.bins, *spectrum))
    centres, heights, n_neighbours = shape.centres, shape.heights, len(shape.centres) - shape.n_own
    if n_neighbours:
        kept = (
            np.arange(len(centres))
            != len(centres) - 1 - heights[::-1][: n_neighbours + (not shape.has_sidebands)].argmin()
        )
        yield shape.with_peaks(centres[kept], heights[kept], has_sidebands=shape.has_sidebands)
    elif shape.has_sidebands:
        yield _merged(shape)
        highest = np.argsort(-heights)[:2]
        yield shape.with_peaks(centres[highest], heights[highest])
    else:
        for side in (-1, 1):
            yield shape.with_peaks(
                centres + side * shape.width * HIDDEN_CENTRES, heights * HIDDEN_HEIGHTS, HIDDEN_NARROWING
            )
    reach = max(1, int(shape.width / 3))
    counts = running_mean(worth, reach) + 1e-9
    excess = running_mean(worth * (found.ratio - 1), reach) / counts
    # The cube root of a mean of exponentials is close to normal.
    errors = 1 / np.sqrt(counts * (2 * reach + 1))
    sigmas = 3 * (np.cbrt(1 + excess) - 1) / errors
    is_rough, smooth = (
        np.abs(sigmas).max() > WORTH_TRYING,
        running_mean(worth * power, reach) / counts + 1e-12,
    )
    if is_rough and n_neighbours < MOST_NEIGHBOURS:
        at = int(sigmas.argmax())
        added = smooth[at] * max(excess[at] / (1 + excess[at]), 0.3)
        yield shape.with_peaks(
            np.append(centres, bins[at]), np.append(heights, added), 0.8, shape.has_sidebands
        )
    if is_rough or len(centres) > 1:
        yield from _sidebands(shape, bins, smooth, errors, band)


def _sidebands(
    shape: Shape, bins: np.ndarray, smooth: np.ndarray, errors: np.ndarray, band: Band
) -> Iterator[Shape]:
    """The symmetric patterns through the two highest maxima. With one, a flat top."""
    level = np.log(smooth)
    tops = 1 + np.flatnonzero((level[1:-1] > level[:-2]) & (level[1:-1] >= level[2:]))
    first, *others = tops[np.argsort(-level[tops])].tolist() or [int(level.argmax())]
    patterns = np.array([(_merged(shape).centres[0], shape.width)])
    for other in others[:6]:
        apart, dip = abs(other - first), level[other] - level[min(first, other) : max(first, other)].min()
        if dip > errors[other] and 2 < apart < 2 * LARGEST_SYNCHROTRON_TUNE * band.turns:
            middle = (bins[first] + bins[other]) / 2
            patterns = np.array([(bins[first], apart), (bins[other], apart), (middle, apart / 2)])
            break
    centres = patterns[:, :1] + patterns[:, 1:] * ORDERS
    heights = np.interp(centres, bins, smooth)
    heights = np.minimum(heights, heights[:, ::-1])
    for at, high, spacing in zip(centres, heights, patterns[:, 1], strict=True):
        yield shape.with_peaks(at, 0.7 * high, min(1.0, spacing / 3 / shape.width), True)


def doubt_of(chance: float, distance: float, width: float) -> float:
    """The variance that another possible tune adds. No error bar can allow for one unlikely and far."""
    return float(chance * (distance if chance > UNLIKELY else min(abs(distance), 2 * width)) ** 2)


def pull_of(chance: float, distance: float, width: float) -> float:
    """How far another possible tune moves the answer: by its share, if it is likely and at another peak."""
    return float(chance * distance * (chance > UNLIKELY and abs(distance) > UNRESOLVED * width))


def read(found: Fit, allowed: np.ndarray, held: float | None = None) -> Reading:
    """The tune is the centre of the highest peak that is `allowed`, or of its pattern of sidebands.

    `held` is the tune that is being followed.
    """
    shape, covariance = found.shape, np.linalg.inv(found.information) * found.dispersion
    centres, heights, doubts = shape.centres, np.log(shape.heights), np.diag(covariance)[HEIGHTS]
    index, variance = np.arange(len(centres)), (SHAPE_ERROR * shape.width) ** 2
    groups = np.maximum(index, shape.n_own - 1)
    merit = heights - 1e3 * ~allowed
    if held is not None:
        merit[groups == groups[np.abs(centres - held).argmin()]] += TO_TAKE_OVER
    main = int(merit.argmax())
    own = groups == groups[main]
    middle = int(np.median(index[own]))
    for other in index[~own & allowed]:
        # A peak that may be as high may be the tune, or both may be sidebands whose carrier is yet to show.
        doubt, lead = doubts[main] + doubts[other], max(heights[main] - heights[other], 0)
        if doubt > 2 * KNOWN_HEIGHT**2:
            chance = erfc(lead / sqrt(2 * (doubt + EQUAL**2))) / 2
            variance += doubt_of(chance, centres[other] - centres[middle], shape.width)
    # The filter knows the error of a known shape. What is not known of the shape adds the rest.
    known = found.dispersion / (own @ found.information[CENTRES, CENTRES] @ own)
    variance += max(covariance[CENTRES, CENTRES][middle, middle] - known, 0)
    return Reading(float(centres[middle]), own, float(variance))
