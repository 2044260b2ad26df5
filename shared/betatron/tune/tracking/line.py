"""Locking on to a narrow line, where the beam shows no resonance."""

import numpy as np

from betatron.tune.tracking.evidence import CLEAR, Evidence
from betatron.tune.tracking.kernels import follow as loop
from betatron.tune.tracking.kernels.comb import WITH_LINES
from betatron.tune.tracking.lock import Lock
from betatron.tune.tracking.spectrum import interference
from betatron.tune.tracking.spectrum.lines import Line, middle_of_sidebands, noise_of
from betatron.tune.tracking.spectrum.peak import NARROWEST

MOST_TRIED = 6  # Lines.
TO_TAKE_OVER = 4.5  # The factor in power by which another line must be stronger.
NEW = 3.0  # Times the recent mean power in its bin: a line that has just come.
GONE = 1e-3  # Of a line's usual power. One that fades falls so low in as small a share of the frames.
OFF_GRID_SIGMAS, OFF_GRID_FRAMES = 2.5, 2  # What it takes to tell a line from the changes of a harmonic.
SETTLING = 6  # Frames for which a doubtful line waits: a comb, or which line fades, takes that long to show.
# What a narrow resonance's power 5 to 6 bins from its top counts, as noise on its position in one frame.
WANDER_PER_WINGS, WINGS = 12.0, np.array([-6, -5, 5, 6])
DOMINANT = 1e3  # Times the noise. A weaker line waits two frames, in which a resonance beside it may show.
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


def best_of(lines: list[Line], evidence: Evidence, lowest: float = 0.0) -> Line | None:
    """The strongest that may be the tune, or the middle of its sidebands. One that fades goes first."""
    every, lines, power = (
        lines,
        [line for line in lines if line.is_significant and line.position > lowest],
        evidence.frame.powers[WITH_LINES],
    )
    if lines and evidence.in_a_series(lines[0].position, interference.WANDERING):
        # Those that don't fade are its products.
        lines[1:] = [line for line in lines[1:] if line.fades and line.power > CLEAR * line.noise]
    # In a line that isn't clear, the noise alone looks like fading.
    for line in sorted(
        lines[:MOST_TRIED],
        key=lambda line: (
            line.position < evidence.band.usual_low,
            not (line.fades and line.power > CLEAR * line.noise),
        ),
    ):
        if power[line.top] > loop.FAINTEST_LINE * line.noise and _may_be_the_tune(
            line.position, line.power / line.noise, evidence, every
        ):
            return middle_of_sidebands(line, lines, evidence.count, evidence.band)
    return None


def is_gone(lock: Lock, evidence: Evidence) -> bool:
    """Whether the line that is followed has ended at once, as a drive does."""
    level = evidence.aligned.power[lock.band.around(lock.values["anchor"], 1)].max(initial=0)
    return evidence.own_power[lock.band.around(lock.tune, 2 * loop.LINE_REACH)].max(initial=0) < GONE * level


def choose(lock: Lock, evidence: Evidence) -> None:
    """Keep the line that is followed, or lock on to a better one."""
    values, band = lock.values, lock.band
    is_held, power = values["following"] == loop.LINE, evidence.frame.powers[WITH_LINES]
    if is_held:
        level = evidence.aligned.power[band.around(values["anchor"], 1)].max(
            initial=power[round(lock.tune)] * (values["age"] < 2)
        )
        is_held = _may_be_the_tune(lock.tune, level / (values["noise"] or 1e-9), evidence, evidence.lines)
    values["following"] = loop.LINE if is_held else loop.NOTHING
    best = best_of(evidence.lines, evidence)
    new = best_of(evidence.lines_now, evidence) if values["surprised"] and values["frames"] > 1 else None
    if is_held:
        held = next((line for line in evidence.lines if abs(line.position - lock.tune) < 1), None)
        # A weaker line is ahead only by its place in a pattern, or by fading. A moving one leaves a trail.
        if best and not (best.power > TO_TAKE_OVER * level or (held and best.power < held.power)):
            best = None
        if new and new.power > min(NEW, evidence.n_recent / 2) * evidence.with_lines[new.top]:
            here = power[band.around(lock.tune, 0.5)].max(initial=0)
            if abs(new.position - lock.tune) > loop.LINE_REACH and new.power * CLEAR > level:
                is_ahead = new.power > TO_TAKE_OVER * here and (
                    here * NEW < level or new.power > TO_TAKE_OVER * level
                )
                values["doubted"] = not is_ahead and new.power * NEW > here
                if is_ahead:
                    evidence.forget_recent()
                    lock.jump(new.position, NARROWEST**2)
                    values["age"], values["anchor"] = 0, new.position
                    lock.bins[loop.ALIGNED : loop.ALIGNED_WEIGHT + 1] = 0
                    return
        if best and abs(best.position - lock.tune) <= loop.LINE_REACH:
            best = None
    if best := best or (None if is_held else new):
        lock.begin(loop.LINE, best.position, loop.LINE_REACH**2, evidence.n_recent)


def prepare(lock: Lock, evidence: Evidence, has_hint: bool) -> None:
    """Tell the loop over frames the line's noise. `has_hint` says that a resonance may be about to show."""
    values, band, top = lock.values, lock.band, round(lock.tune)
    noise = noise_of(evidence.mean_log[band.mirrored], evidence.averaged)[top]
    power, centre = evidence.with_lines, top
    if values["age"] > 1:
        power, centre = evidence.aligned.power, round(values["anchor"])
    wings = np.sort(power.take(centre + WINGS, mode="clip"))[
        :-1
    ].mean()  # Another line may stand on one side.
    values["noise"], values["wings"] = noise, WANDER_PER_WINGS * max(wings - noise / 2, 0)
    # A line that fades wanders as its wings say. A steady one may do better.
    is_steady = any(line.fades is False and abs(line.position - lock.tune) < 1 for line in evidence.lines)
    values["least_scatter"] = max(noise / (noise + values["wings"]), 0.0 if is_steady else LEAST_SCATTER)
    values["refused"] = False
    if spacing := evidence.frame.spacing:
        # A harmonic whose size changes leaves a line too, but one that lies on the grid in the long run.
        off_grid = interference.off_grid(lock.tune, spacing, band) - interference.ON_GRID
        is_young = values["age"] < OFF_GRID_FRAMES
        values["refused"] = off_grid < (loop.LINE_REACH / 2 if is_young else OFF_GRID_SIGMAS * lock.sigma)
    values["width"] = NARROWEST
    is_amplified = evidence.may_be_a_harmonic(lock.tune) and wings > NEW * noise + 1e-5 * power[centre]
    values["shape_variance"] = is_amplified * AMPLIFIED_SIGMA**2
    has_rival = sum(line.power * TO_TAKE_OVER > power[centre] for line in evidence.lines) > 1
    may_hide_a_beam = power[centre] < DOMINANT * noise and (lock.memory.reviews < 3 or is_amplified)
    is_early = lock.memory.reviews < SETTLING and (evidence.frame.spacing or has_rival or may_hide_a_beam)
    values["trusted"] = not (is_early or (has_hint and values["age"] < loop.RECENT_FRAMES))
    lock.bins[loop.ALIGNABLE] = band.inside
