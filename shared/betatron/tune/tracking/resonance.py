"""Locking on to a resonance, and keeping its line shape up to date."""

import numpy as np

from betatron.tune.tracking import line as line_lock
from betatron.tune.tracking.evidence import MEMORY_REVIEWS, Evidence
from betatron.tune.tracking.kernels import follow as loop
from betatron.tune.tracking.lock import Lock, Memory
from betatron.tune.tracking.spectrum import companions, interference
from betatron.tune.tracking.spectrum.band import Spectrum, running_mean
from betatron.tune.tracking.spectrum.lines import NARROW, Line, find_lines, usable_beside
from betatron.tune.tracking.spectrum.peak import Fit, Shape, fit, log_likelihood
from betatron.tune.tracking.spectrum.search import (
    Finding,
    evidence_needed,
    is_a_line,
    is_plausible,
    merit,
    search,
)

EXPLAIN_SHARE, LONGEST_UNEXPLAINED = (
    0.9,
    2000,
)  # Of the lock's age, and frames, between tries of other shapes.
RIVAL_MARGIN, RIVAL_WINS = 0.3, 2  # In `merit`, and searches in a row, for another resonance to take over.
JUMP_MARGIN = 3.0  # The power at the new tune over that at the old, for a jump to be believed at once.
FADED = 30.0  # A peak that is lower than the one followed by this factor is another one.
FIXED_AFTER = 8  # Frames beside a resonance, after which a line counts as interference while it lasts.
WEAK = 12.0  # Times the floor. A higher peak that comes in pulses is a kicked beam.
PULSING, MOST_PULSING = (
    1.4,
    4.0,
)  # The mean of `interference.pulsing` that shows pulses, and one frame's most.
CONFIRMING = 2  # Frames that must follow those in which a weak peak was found.
ESTABLISHED = 100  # Frames, after which a broad resonance has shown that it is no interference.
NEGLIGIBLE_CHANCE = 0.005  # Of another explanation, which then adds nothing to sigma.
MOST_TEMPERED = 4.0  # Frames over which the weakest peak gains its full weight.
RESOLVED = 2.0  # Half-widths from one sideband to the next. With less, they are just a flat top.
LEAST_SCATTER = 0.3  # A kicked beam is measured better than noise of its spectrum, but hardly more than this.
# How far from a narrow resonance a harmonic lies that it amplifies so: of the spacing, and at most in bins.
AMPLIFIED_SIGMA, MOST_AMPLIFIED = 0.13, 1.5


def find(evidence: Evidence, spectrum: Spectrum, lines: list[Line], held: Shape | None = None) -> Finding:
    """The best resonance that may be the tune. With one `held`, a better one elsewhere."""

    def is_wanted(shape: Shape) -> bool:
        centre = shape.centres[0]
        return bool(evidence.allows(centre)) and not (
            _is_the_wings_of_a_line(shape, evidence) or _is_ruled_out(shape, centre, evidence)
        )

    band, lines = evidence.band, _not_under_the_comb(lines, evidence)
    if held is None:
        return search(spectrum, lines, band, is_wanted)
    trail = abs(evidence.lock.values["rate"]) * 2 * loop.RECENT_FRAMES
    skipped = band.around(held.middle, np.ptp(held.centres) / 2 + 3 * held.width + trail)
    return search(spectrum, lines, band, is_wanted, skipped, merit(held, band) + RIVAL_MARGIN)


def _is_ruled_out(shape: Shape, tune: float, evidence: Evidence) -> bool:
    """By being interference. Or by a far stronger line, if it is about as narrow and isn't seen to fade."""
    if evidence.is_interference(tune, shape.width, shape.prominence):
        return True
    if tune < evidence.band.usual_low and line_lock.best_of(
        evidence.lines, evidence, evidence.band.usual_low
    ):
        return True
    if shape.width > NARROW or evidence.fades(tune):
        return False
    if interference.is_one_of_many(tune, evidence.lines, evidence.band):
        return True
    if shape.width > NARROW / 2:
        return False
    best = line_lock.best_of(evidence.lines, evidence)
    return (
        best is not None
        and best.power > FADED * shape.heights.max()
        and not evidence.may_be_a_harmonic(best.position)
    )


def _not_under_the_comb(lines: list[Line], evidence: Evidence) -> list[Line]:
    """A resonance is fitted to spectra from which those are already subtracted."""
    power = evidence.recent.power
    return [line for line in lines if not evidence.frame.spacing or power[line.top] > line.power / 3]


def _sort_lines(evidence: Evidence, shape: Shape) -> tuple[list[Line], list[Line]]:
    """Those that are no part of the resonance, and those that may be tops of it.

    Beside a broad one, only a line that is seen to fade gets that benefit of the doubt.
    """
    is_strict = shape.width > NARROW and evidence.count > FIXED_AFTER
    lines = _not_under_the_comb(evidence.lines, evidence)
    strays = [line for line in lines if line.is_pure or (is_strict and not line.fades)]
    return strays, [line for line in lines if line not in strays]


def _is_the_wings_of_a_line(shape: Shape, evidence: Evidence) -> bool:
    """A narrow resonance is measured best as a line, unless the line may be a harmonic that it amplifies."""
    centre = shape.centres[shape.heights.argmax()]
    lines = evidence.lines if shape.width < NARROW / 2 else _sort_lines(evidence, shape)[0]
    return shape.width < NARROW and any(
        line.is_pure and abs(line.position - centre) < 1 and not evidence.may_be_a_harmonic(line.position)
        for line in lines
    )


def begin(lock: Lock, evidence: Evidence, found: Fit) -> None:
    """Lock on to what a search of the recent frames found. A line that is its top hands over its filters."""
    values, shape = lock.values, found.shape
    if values["following"] == loop.LINE and shape.width < NARROW and abs(shape.middle - lock.tune) < 1:
        values["following"], values["scatter"] = loop.RESONANCE, 1
        _describe(lock, evidence, shape, evidence.recent, None)
    else:
        tune = _describe(lock, evidence, shape, evidence.recent, None)
        lock.begin(loop.RESONANCE, tune, 3 * shape.width**2 / evidence.n_recent**1.5, evidence.n_recent)
    lock.memory.explain_at = float(values["age"] + EXPLAIN_SHARE * (evidence.n_recent - 1))


def _describe(lock: Lock, evidence: Evidence, shape: Shape, spectrum: Spectrum, held: float | None) -> float:
    """Fit the shape and remember it, and return its tune. When due, other explanations are tried too."""
    memory, band, age = lock.memory, lock.band, lock.values["age"]
    strays, tops = _sort_lines(evidence, shape)
    spectrum = spectrum.only(usable_beside(strays, band))
    is_held = held is not None
    if is_held and _is_moving(lock):
        tops = []  # They were masked in each frame.
    if is_due := held is None or age >= memory.explain_at or memory.doubt > (shape.width / 3) ** 2:
        memory.explain_at = float(age + min(EXPLAIN_SHARE * age, LONGEST_UNEXPLAINED))
        (_, (found, masked)), *others = companions.explain(
            shape, spectrum, tops, band, is_held and memory.masks_tops, strays
        )
        if np.abs(found.shape.centres - shape.middle).max() > shape.reach(band):  # Nothing tested that peak.
            (_, (found, masked)), *others = companions.explain(
                found.shape, spectrum, tops, band, bool(masked), strays
            )
        has_strays = found.shape.width > NARROW and any(
            found.span.start < one.top < found.span.stop for one in strays
        )
        memory.masks_tops = bool(masked) if tops else has_strays or (is_held and memory.masks_tops)
    else:
        found, others = fit(shape, spectrum.only(usable_beside(tops * memory.masks_tops, band)), band), []
    reading = companions.read(found, evidence.allows(found.shape.centres), held)
    if is_due:
        rivals = [
            (
                chance,
                companions.read(one, evidence.allows(one.shape.centres), reading.tune).tune - reading.tune,
            )
            for chance, (one, _) in others
            if chance > NEGLIGIBLE_CHANCE
        ]
        memory.doubt = sum(companions.doubt_of(*rival, found.shape.width) for rival in rivals)
        lock.values["shape_offset"] = sum(companions.pull_of(*rival, found.shape.width) for rival in rivals)
    shape = found.shape.moved(-reading.tune)
    memory.shape, memory.pivot, memory.has_sidebands = shape.values.tolist(), shape.pivot, shape.has_sidebands
    memory.own, lock.values["shape_variance"] = reading.own.tolist(), reading.variance + memory.doubt
    return reading.tune


def _has_resolved_sidebands(shape: Shape) -> bool:
    return shape.has_sidebands and bool(shape.centres[1] - shape.centres[0] > RESOLVED * shape.width)


def _is_moving(lock: Lock) -> bool:
    """Whether a fixed line would be smeared in the aligned mean."""
    return abs(lock.values["rate"]) * min(lock.values["age"], loop.RECENT_FRAMES) > 2


def refit(lock: Lock, evidence: Evidence) -> None:
    """Fit the shape to the aligned mean, and let go if it has become a line or was never the beam's."""
    values, memory, band = lock.values, lock.memory, lock.band
    anchor, spectrum, before = float(values["anchor"]), evidence.aligned, (memory.own, memory.masks_tops)
    if not spectrum.worth[band.around(anchor, values["reach"])].any():
        return
    if _is_the_wings_of_a_line(
        lock.shape_at(lock.tune), evidence
    ):  # Masking that would leave nothing to fit.
        values["following"] = loop.LINE
        return
    moved = _describe(lock, evidence, lock.shape_at(anchor), spectrum, anchor) - anchor
    # Otherwise the filters know better than the mean where the tune is.
    if (memory.own, memory.masks_tops) != before or abs(moved) > values["width"] / 2:
        lock.shift(moved)
    shape = lock.shape_at(lock.tune)
    is_outside = not band.low - shape.width < lock.tune < band.high + shape.width
    is_lost = (
        is_outside or not is_plausible(lock.shape_at(anchor), band) or not evidence.allowed[round(lock.tune)]
    )
    is_established = shape.width > NARROW and values["age"] > ESTABLISHED
    # Below the usual tunes only one clean resonance is a beam. A first frame shows more by chance.
    if lock.tune < band.usual_low and CONFIRMING < values["age"] <= loop.RECENT_FRAMES:
        has_several = len(shape.centres) > shape.n_own or _has_resolved_sidebands(shape)
        memory.has_low_humps |= has_several or _is_pulsed(memory)
    if is_lost or (not is_established and _is_ruled_out(shape, lock.tune, evidence)):
        values["following"] = loop.NOTHING
    elif _is_the_wings_of_a_line(shape, evidence) or is_a_line(shape):
        values["following"] = loop.LINE


def look_for_a_jump(lock: Lock, evidence: Evidence) -> None:
    """Move the lock if this frame shows the same peak elsewhere, and no longer where it was."""
    band, values, memory = lock.band, lock.values, lock.memory
    shape, now = lock.shape_at(lock.tune), evidence.now.only(lock.bins[loop.USABLE])
    reach = max(round(shape.width), 1)
    power = running_mean(now.worth * now.power, reach) / (running_mean(now.worth, reach) + 1e-9)
    is_new = (power > JUMP_MARGIN * running_mean(evidence.before, reach)) & evidence.allows(band.bins)
    top, was = int((power * is_new).argmax()), shape.centres[(shape.heights * memory.own).argmax()]
    if not is_new.any() or abs(top - was) < max(shape.width, 1.5) or not band.holds(lock.tune + top - was):
        return
    worth = now.worth * (np.minimum(np.abs(band.bins - top), np.abs(band.bins - was)) < values["reach"])
    scores = []
    for distance, height in ((top - was, 1), (0, 1), (0, 0)):
        expected = lock.bins[loop.GROUND] + height * np.dot(
            memory.own, shape.moved(distance).peaks(band.bins)
        )
        ratio = now.power / expected
        scores.append(log_likelihood(ratio * worth.sum() / (worth @ ratio), worth))
    there, here, nowhere = scores
    if there - max(here, nowhere) < evidence_needed(band) / 2:
        return
    left = power[min(max(round(was), 0), band.size - 1)]
    is_alike = power[top] > max(shape.heights.max() / FADED, JUMP_MARGIN * left)
    values["doubted"] = not is_alike or there - nowhere < evidence_needed(band)
    if not values["doubted"]:
        lock.bins[loop.ALIGNED : loop.ALIGNED_WEIGHT + 1] *= lock.bins[loop.USABLE]
        lock.jump(lock.tune + top - was, shape.width**2)
        evidence.forget_recent()


def look_for_a_rival(lock: Lock, evidence: Evidence) -> None:
    found = find(evidence, evidence.recent, evidence.lines, lock.shape_at(lock.tune)).best
    lock.memory.rival_wins = lock.memory.rival_wins + 1 if found else 0
    if found and lock.memory.rival_wins >= RIVAL_WINS:
        begin(lock, evidence, found)


def prepare(lock: Lock, evidence: Evidence) -> np.ndarray:
    """Give the loop over frames the template, the ground and the masks. Returns the expected power."""
    values, memory, band, bins = lock.values, lock.memory, lock.band, lock.bins
    shape = lock.shape_at(lock.tune)
    peaks, floor = shape.peaks(band.bins), shape.floor(band.log_frequency)
    expected = floor + peaks.sum(axis=0)
    bins[loop.GROUND] = floor + np.dot(np.logical_not(memory.own), peaks)

    pure, strays = _sort_lines(evidence, shape)[0], evidence.lines
    if len(strays) > len(pure) and not memory.masks_tops:
        strays = find_lines(evidence.with_lines, evidence.count, band, evidence.mean_log, expected)
        strays = [line for line in strays if shape.width > NARROW or abs(line.position - lock.tune) > NARROW]
    strays = _not_under_the_comb(strays, evidence)
    if values["frames"] >= FIXED_AFTER and values["presence"] > loop.MOST_PRESENCE - 1:
        for line in pure + strays:
            is_new = not interference.is_listed(line.position, memory.fixed)
            is_apart = abs(line.position - lock.tune) > NARROW
            if is_new and line.fades is False and (is_apart or shape.width > NARROW):
                memory.fixed.append(line.position)
    if values["surprised"] and values["frames"] > 1 and shape.width > NARROW:
        pure += [line for line in evidence.lines_now if line.is_significant]
    bins[loop.ALIGNABLE] = usable_beside(pure, band)
    if values["frames"] < FIXED_AFTER:  # Too few frames since a jump to show them again.
        for position in memory.fixed:
            bins[loop.ALIGNABLE, band.around(position, 2)] = 0
    bins[loop.USABLE] = bins[loop.ALIGNABLE] * usable_beside(strays, band)
    if _is_moving(lock):
        bins[loop.ALIGNABLE] = bins[loop.USABLE]

    values["width"], values["reach"] = shape.width, shape.reach(band)
    # At first a weak peak's shape is partly fitted to noise, which makes the tune seem too precise.
    weakness, frames = WEAK / shape.prominence, values["age"] + 1
    values["samples"] = evidence.samples * frames / (frames + min(weakness, MOST_TEMPERED))
    is_pulsed = _comes_in_pulses(lock, evidence)
    values["least_scatter"] = LEAST_SCATTER if is_pulsed else 1.0
    values["refused"] = is_pulsed and weakness > 1
    values["trusted"] = weakness < 1 or (memory.pulsing < PULSING and frames > CONFIRMING)
    # Strong lines and harmonics leave narrow peaks by chance, and may hide a broad one at first.
    if (evidence.frame.spacing and shape.width < NARROW / 2) or (memory.masks_tops and shape.width < NARROW):
        values["trusted"] *= frames > CONFIRMING
    if lock.tune < band.usual_low or is_pulsed:  # A kick's tune is that of its moment, so the rate matters.
        values["trusted"] *= frames > CONFIRMING + 1 + 2 * (lock.tune < band.usual_low)
    # Until it is seen to fade, a narrow top on the mains grid may be a harmonic that the beam amplifies.
    tops = _not_under_the_comb(evidence.lines_at(lock.tune), evidence)
    may_be_amplified = not memory.masks_tops and evidence.may_be_a_harmonic(lock.tune)
    may_be_amplified &= any(line.fades is None for line in tops) or evidence.hints_at_a_comb(lock.tune)
    amplified_sigma = min(AMPLIFIED_SIGMA * band.spacing, MOST_AMPLIFIED) * (shape.width < NARROW)
    sigma = amplified_sigma if may_be_amplified else 0.0
    # On a beam with sidebands, the harmonics have sidebands too, which can't be subtracted.
    has_sidebands_under_a_comb = evidence.frame.spacing and _has_resolved_sidebands(shape)
    if has_sidebands_under_a_comb or evidence.has_lines_in_sidebands(lock.tune):
        sigma = max(amplified_sigma, evidence.lopsidedness(lock.tune) / 2)
    values["shape_variance"] = max(values["shape_variance"], sigma**2)
    lock.make_template()
    return expected


def _comes_in_pulses(lock: Lock, evidence: Evidence) -> bool:
    """Whether the peak is the spectrum of short pulses of interference. A beam that noise drives rings on."""
    memory, amplitudes = lock.memory, evidence.frame.amplitudes
    if amplitudes is None:
        return False
    near = lock.band.around(lock.tune, 2 * lock.values["width"] + 6)
    tied = interference.pulsing(amplitudes[near] * lock.bins[loop.USABLE, near])
    memory.pulse_reviews = min(memory.pulse_reviews + 1, MEMORY_REVIEWS)
    memory.pulsing += (min(tied, MOST_PULSING) - memory.pulsing) / memory.pulse_reviews
    return _is_pulsed(memory)


def _is_pulsed(memory: Memory) -> bool:
    return bool(memory.pulsing > PULSING + (memory.pulse_reviews or 1) ** -0.5)
