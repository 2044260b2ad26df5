"""One channel's part of the summary."""

from betatron.tune.coherent.choice import Answers
from betatron.tune.frames.recording import Recording
from betatron.tune.options import WHOLE_RANGE, TuneOptions, line_range
from betatron.tune.output.lines import fitted_lines, line_candidates
from betatron.tune.output.spectrogram import Spectrogram
from betatron.tune.output.summary import Candidate, ChannelSummary

SAME_PEAK = 2.0  # Bins, beside its half-width, within which a peak is the one at some tune.


def channel_summary(
    recording: Recording, answers: Answers, options: TuneOptions, spectrogram: Spectrogram, table_name: str
) -> ChannelSummary:
    counts = ChannelSummary.counts(answers.table)
    last = {line.role: line for line in fitted_lines(answers.oscillations[-1:], options)}
    return ChannelSummary(
        channel=recording.channel.name,
        table=table_name,
        plane=recording.channel.plane,
        beam=recording.channel.beam,
        read_as=recording.describe(),
        start_time=recording.start_time,
        window=options.window or (line_range(recording.is_complex) if answers.oscillations else WHOLE_RANGE),
        candidates=_candidates(
            answers, options, spectrogram, counts["last_tune"], SAME_PEAK / recording.turns
        ),
        lines=fitted_lines(answers.oscillations, options),
        amplitude=last["tune"].amplitude if "tune" in last else None,
        damping_turns=last["tune"].damping_turns if "tune" in last else None,
        natural_tune=last["natural tune"].tune if "natural tune" in last else None,
        **counts,
    )


def _candidates(
    answers: Answers, options: TuneOptions, spectrogram: Spectrogram, last_tune: float | None, slack: float
) -> list[Candidate]:
    """The fitted lines, the other peaks of the last frames, and the reported tune if it is none of these."""
    found = line_candidates(answers.oscillations[-1], options) if answers.oscillations else []
    is_mirrored = (last_tune or options.on_window_side(0.25)) > 0.5

    def is_new(tune: float) -> bool:
        return all(abs(tune - other.tune) > other.half_width + slack for other in found)

    for peak in spectrogram.candidates():
        peak.tune = 1 - peak.tune if is_mirrored else peak.tune
        found += [peak] if not answers.oscillations or is_new(peak.tune) else []
    if last_tune is not None and is_new(last_tune):
        height = spectrogram.height_at(min(last_tune, 1 - last_tune))
        found.append(Candidate(tune=last_tune, half_width=slack / SAME_PEAK, height_db=height))
    return sorted(found, key=lambda candidate: -candidate.height_db)
