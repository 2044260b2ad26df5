"""The fitted lines of a record, as its summary lists them."""

from collections.abc import Iterator

import numpy as np

from betatron.tune.coherent.oscillation import Oscillation
from betatron.tune.coherent.rows import rows_of
from betatron.tune.options import TuneOptions
from betatron.tune.output.summary import Candidate, FittedLine

MOST_LINES = 1000  # In a summary. The table has every kick's tune.


def fitted_lines(oscillations: list[Oscillation], options: TuneOptions) -> list[FittedLine]:
    return [line for one in oscillations[:MOST_LINES] for line in _lines_of(one, options)][:MOST_LINES]


def _lines_of(main: Oscillation, options: TuneOptions) -> Iterator[FittedLine]:
    natural = main.natural()
    for one in (main, *main.fellows()):
        if not (row := rows_of(one, np.array([one.start]), one.fit.turns).get(0)):
            continue
        tune = row.tune if np.iscomplexobj(one.residual) else options.on_window_side(row.tune)
        top = np.abs(one.wave).argmax(keepdims=True).astype(float)
        amplitude_error = one.fit.amplitude_sigmas[0, one.number] / one.fit.amplitudes[0, one.number]
        fades = one.is_kick and np.isfinite(one.line.damping_turns) and not one.line.profile
        is_natural = natural is not None and one.number == natural.number
        yield FittedLine(
            role="tune" if one is main else "natural tune" if is_natural else "other",
            tune=tune,
            sigma=row.sigma,
            amplitude=one.amplitude,
            amplitude_sigma=one.amplitude * np.hypot(amplitude_error, _log_envelope_error(one, top)),
            phase=one.fit.phases[0, one.number] * (1 if tune == row.tune else -1),
            damping_turns=one.line.damping_turns if fades else _turns_to_fade(one),
            damping_turns_sigma=_damping_error(one) if fades else None,
            synchrotron_tune=abs(one.line.synchrotron_tune) or None,
            first_turn=options.first_turn + one.start,
            turns=one.fit.turns,
        )


def _log_envelope_error(one: Oscillation, turn: np.ndarray) -> float:
    """What the envelope's errors add to the relative error of the amplitude at a turn."""
    line, weights = one.line, np.abs(one.wave) ** 2
    mean = line.log_derivatives(np.arange(len(weights), dtype=float)).real @ weights / weights.sum()
    gradient = line.log_derivatives(turn).real[:, 0] - mean
    return float(np.sqrt(gradient @ one.fit.covariances[one.number] @ gradient))


def _damping_error(one: Oscillation) -> float:
    covariance = one.fit.covariances[one.number]
    steps = np.diag(1e-3 * np.sqrt(np.diag(covariance)))
    gradient = np.array(
        [one.line.moved(step).damping_turns - one.line.damping_turns for step in steps]
    ) / np.diag(steps)
    return float(np.sqrt(gradient @ covariance @ gradient))


def _turns_to_fade(one: Oscillation) -> float | None:
    """For an envelope of no simple law."""
    faded = np.flatnonzero(np.abs(one.wave) < one.amplitude / np.e)
    return float(faded[0]) if one.is_kick and one.line.profile and len(faded) else None


def line_candidates(main: Oscillation, options: TuneOptions) -> list[Candidate]:
    """A fit's lines as peaks, which they are whether or not the last frames show them."""
    candidates = []
    for one in (main, *main.fellows()):
        levels, tune = np.abs(one.wave) ** 2, one.line.tune + one.line.drift * one.fit.turns / 2
        candidates.append(
            Candidate(
                tune=tune if np.iscomplexobj(one.residual) else options.on_window_side(tune),
                half_width=(levels**2).sum() / levels.sum() ** 2 / 2,
                height_db=10 * np.log10(levels.sum() / 4 / one.fit.noise[0] ** 2),
            )
        )
    return candidates
