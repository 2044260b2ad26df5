"""Locking on to a narrow line, where the beam shows no resonance."""

import numpy as np

from betatron.tune.tracking.evidence import CLEAR, Evidence
from betatron.tune.tracking.kernels import follow as loop
from betatron.tune.tracking.kernels.comb import WITH_LINES
from betatron.tune.tracking.kernels.scoring import NARROWEST
from betatron.tune.tracking.lock import Lock
from betatron.tune.tracking.spectrum import interference
from betatron.tune.tracking.spectrum.lines import UPSETS_WITHIN, Line, middle_of_sidebands, noise_of

MOST_TRIED = 6  # Lines.
TO_TAKE_OVER = 4.5  # The factor in power by which another line must be stronger.
MARKED = 3.0  # A ratio of powers that is more than their usual change.
UNUSUAL = 7.0  # Times its earlier mean power, which a line that fades reaches in one frame of 1,000.
GONE = 1e-3  # Of a line's usual power. One that fades falls so low in as small a share of the frames.
OFF_GRID_SIGMAS, OFF_GRID_FRAMES = 2.5, 2  # What it takes to tell a line from the changes of a harmonic.
SETTLING = 6  # Frames for which a doubtful line waits: a comb, or which line fades, takes that long to show.
# What a narrow resonance's power 5 to 6 bins from its top counts, as noise on its position in one frame.
WANDER_PER_WINGS, WINGS = 12.0, np.array([-6, -5, 5, 6])
FAR_SIDELOBES = 1e-5  # Of its power: the most that the window alone puts there.
DOMINANT = 1e3  # Times the noise. A weaker line waits two frames, in which a resonance beside it may show.
EXCESS_SCATTER = 2.0  # Times the variance that noise alone gives a line's position.
LEAST_SCATTER = 0.5  # Of what its wings say, for a line that isn't steady.
AMPLIFIED_SIGMA = 0.5  # Bins. A narrow resonance amplifies a harmonic that is about this far from its centre.


def _may_be_the_tune(position: float, prominence: float, evidence: Evidence, lines: list[Line]) -> bool:
    spacing, band = evidence.frame.spacing, evidence.band
    return (
        bool(evidence.allows(position))
        and not (spacing and interference.off_grid(position, spacing, band) < interference.ON_GRID)
        and not interference.is_one_of_many(position, lines, band)
        and not evidence.is_interference(position, 0, prominence)
    )


def _is_like_a_beam(line: Line) -> bool:
    """In a line that isn't clear, the noise alone looks like fading."""
    return bool(line.fades) and line.power > CLEAR * line.noise


def best_of(lines: list[Line], evidence: Evidence, lowest: float = 0.0) -> Line | None:
    """The strongest above `lowest` that may be the tune, or the middle of its sidebands.

    One that fades goes first, and one below the usual range of tunes last.
    """
    band, power = evidence.band, evidence.frame.powers[WITH_LINES]
    strong = [line for line in lines if line.is_significant and line.position > lowest]
    if strong and evidence.in_a_series(strong[0].position, interference.WANDERING):
        strong[1:] = filter(_is_like_a_beam, strong[1:])  # The rest are its products.
    tried = sorted(
        strong[:MOST_TRIED], key=lambda one: (one.position < band.usual_low, not _is_like_a_beam(one))
    )
    for line in tried:
        is_there = power[line.top] > loop.FAINTEST_LINE * line.noise
        if is_there and _may_be_the_tune(line.position, line.power / line.noise, evidence, lines):
            return middle_of_sidebands(line, strong, evidence.count, band)
    return None


def _usual_power(lock: Lock, evidence: Evidence) -> float:
    """Of the line that is followed."""
    level = evidence.aligned.power[lock.band.around(lock.values["anchor"], 1)].max(initial=0)
    if lock.values["age"] < 2:  # The aligned mean is still empty.
        level = max(level, evidence.frame.powers[WITH_LINES, round(lock.tune)])
    return float(level)


def is_moving(lock: Lock, evidence: Evidence) -> bool:
    """By its rate, or by being far weaker in the recent mean than in the one that moves along with it."""
    smeared = evidence.with_lines[lock.band.around(lock.tune, 1)].max(initial=0)
    is_smeared = lock.values["age"] >= evidence.n_recent and MARKED * smeared < _usual_power(lock, evidence)
    return is_smeared or abs(lock.values["rate"]) * evidence.n_recent > 1


def is_gone(lock: Lock, evidence: Evidence) -> bool:
    """Whether the line that is followed has ended at once, as a drive does."""
    near = evidence.own_power[lock.band.around(lock.tune, 2 * loop.LINE_REACH)]
    return abs(lock.values["rate"]) < 1 and near.max(initial=0) < GONE * _usual_power(lock, evidence)


def choose(lock: Lock, evidence: Evidence) -> None:
    """Keep the line that is followed, or lock on to a better one."""
    values, level = lock.values, 0.0
    if values["following"] == loop.LINE:
        level = _usual_power(lock, evidence)
        if not _may_be_the_tune(lock.tune, level / (values["noise"] or 1e-9), evidence, evidence.lines):
            values["following"] = loop.NOTHING
    best = best_of(evidence.lines, evidence)
    if values["following"] == loop.LINE:
        best = best if best and _takes_over(best, lock, evidence, level) else None
    elif values["surprised"] and values["frames"] > 1:
        best = best or best_of(evidence.lines_now, evidence)
    if best:
        lock.begin(loop.LINE, best.position, loop.LINE_REACH**2, evidence.n_recent)


def _takes_over(best: Line, lock: Lock, evidence: Evidence, level: float) -> bool:
    """By being far stronger. A weaker line is the best only by its place in a pattern, or by fading.

    The trail of a line that moves is no pattern.
    """
    held = next(iter(evidence.lines_at(lock.tune)), None)
    is_in_a_pattern = held is not None and best.power < held.power and not is_moving(lock, evidence)
    is_ahead = best.power > TO_TAKE_OVER * level or is_in_a_pattern
    return is_ahead and abs(best.position - lock.tune) > loop.LINE_REACH


def look_for_a_jump(lock: Lock, evidence: Evidence) -> None:
    """Move to a line that has come with this frame, if the old one has faded or is far weaker."""
    new, level = best_of(evidence.lines_now, evidence), _usual_power(lock, evidence)
    if not new or abs(new.position - lock.tune) < loop.LINE_REACH or new.power * CLEAR < level:
        return
    if new.power < UNUSUAL * evidence.before[new.top]:
        return
    here = evidence.frame.powers[WITH_LINES, lock.band.around(lock.tune, 0.5)].max(initial=0)
    if new.power < TO_TAKE_OVER * (here if here * MARKED < level else max(here, level)):
        lock.values["doubted"] = new.power * MARKED > here
        return
    evidence.forget_recent()
    lock.jump(new.position, NARROWEST**2)
    lock.memory.line_has_moved = True
    lock.values["age"], lock.values["anchor"] = 0, new.position
    lock.bins[loop.ALIGNED : loop.ALIGNED_WEIGHT + 1] = 0


def prepare(lock: Lock, evidence: Evidence, has_hint: bool) -> None:
    """Tell the loop over frames the line's noise. `has_hint` says that a resonance may be about to show."""
    values, band, top = lock.values, lock.band, round(lock.tune)
    noise = noise_of(evidence.mean_log[band.mirrored], evidence.averaged)[top]
    power, centre = evidence.with_lines, top
    if values["age"] > 1:
        power, centre = evidence.aligned.power, round(values["anchor"])
    # Another line may stand on one side.
    wings = np.sort(power.take(centre + WINGS, mode="clip"))[:-1].mean()
    values["noise"], values["wings"] = noise, WANDER_PER_WINGS * max(wings - noise / 2, 0)
    # A line that fades wanders as its wings say. A steady one may do better.
    is_steady = evidence.is_steady(lock.tune)
    values["least_scatter"] = max(noise / (noise + values["wings"]), 0.0 if is_steady else LEAST_SCATTER)
    values["refused"] = False
    if spacing := evidence.frame.spacing:
        # A harmonic whose size changes leaves a line too, but one that lies on the grid in the long run.
        off_grid = interference.off_grid(lock.tune, spacing, band) - interference.ON_GRID
        is_young = values["age"] < OFF_GRID_FRAMES
        values["refused"] = off_grid < (loop.LINE_REACH / 2 if is_young else OFF_GRID_SIGMAS * lock.sigma)
    values["width"], values["shape_offset"] = NARROWEST, 0
    # A narrow resonance shows in its wings, or in a position that scatters more than noise explains.
    has_wings = wings > MARKED * noise + FAR_SIDELOBES * power[centre]
    wanders = values["scatter"] * (noise + values["wings"]) > EXCESS_SCATTER * noise and values["age"] > 2
    shows_a_beam = has_wings or (wanders and is_steady) or evidence.hints_at_a_comb(lock.tune)
    is_amplified = evidence.may_be_a_harmonic(lock.tune) and (shows_a_beam or lock.memory.is_amplified)
    lock.memory.is_amplified = bool(is_amplified)  # The signs come and go with the beam's noise.
    if spacing and interference.off_grid(lock.tune, spacing, band) < UPSETS_WITHIN:
        is_amplified |= has_wings or wanders or evidence.fades(lock.tune)
    values["shape_variance"] = is_amplified * AMPLIFIED_SIGMA**2
    if evidence.has_lines_in_sidebands(lock.tune):
        values["shape_variance"] += (evidence.lopsidedness(lock.tune) / 2) ** 2
    has_rival = sum(line.power * TO_TAKE_OVER > power[centre] for line in evidence.lines) > 1
    may_hide_a_beam = power[centre] < DOMINANT * noise and (lock.memory.reviews < 3 or is_amplified)
    is_early = lock.memory.reviews < SETTLING and (evidence.frame.spacing or has_rival or may_hide_a_beam)
    values["trusted"] = not (is_early or (has_hint and values["age"] < loop.RECENT_FRAMES))
    lock.bins[loop.ALIGNABLE] = band.inside
