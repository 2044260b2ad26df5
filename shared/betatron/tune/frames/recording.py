"""A file or an array, opened as frames whose spectra come a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from betatron.errors import InputError, reading
from betatron.recordings import open_channels
from betatron.recordings.channel import MAX_SAMPLES, Channel, Samples, array_channels, frev_from
from betatron.recordings.choosing import NO_CHANNEL, choose_channel
from betatron.recordings.limits import MIN_TURNS
from betatron.tune.frames.analyser import Analyser, Block
from betatron.tune.frames.frequency_axis import FEWEST_BINS, FrequencyAxis
from betatron.tune.frames.spectra import Spectra, bins_within, power_of
from betatron.tune.frames.turn_range import only_turns
from betatron.tune.frames.turns_or_spectra import (
    LONGEST_SPECTRUM,
    Form,
    form_of,
    runs_down_columns,
    turns_behind,
)
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY, MAX_TURNS, WHOLE_RANGE, TuneOptions

MAX_FRAMES = 1 << 21
BLOCK_SAMPLES = 1 << 18  # Small enough to stay in the processor's cache.
MOST_MONITORS = 1200  # A longer row is no turn of a ring's BPMs. The LHC has 1072 in both planes.
ROUNDED_RATE = 1e-3  # How far a file's rate may be from the ring's for being written with few digits.
_AUDIO_RATES = (8000, 11025, 16000, 22050, 32000, 44100, 48000, 88200, 96000, 192000)

RecordingSource = str | Path | ArrayLike


class Recording:
    """One channel, cut into frames.

    Attributes:
        form: whether it holds turns, or spectra on some scale.
        turns: in a frame.
        frev: the revolution frequency, in Hz: the user's, or else the file's, or else the LHC's.
        times: each frame's centre, in s from the start.
        start_time: the start, in seconds since 1970, if the file says.
    """

    def __init__(
        self, channel: Channel, options: TuneOptions, guard: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`guard` gives a context that names the file in whatever reading it raises."""
        self.channel, self.mains, self._guard = channel, options.mains, guard
        with guard():
            self._samples = samples = only_turns(channel.load(), options.turns)
            _check_size(samples.shape)
            self._is_column = len(samples.shape) == 1
            frev = _revolution_frequency(samples, options)
            self.form, self.turns = self._inspect(options)
            if options.turns and self.form != "turns":
                raise InputError("--turns needs turns, and it holds spectra")
            axis = samples.axis if self.form != "turns" else None
            self._axis = FrequencyAxis.of(axis, self.turns, frev) if axis else None
            if self._axis:
                self.turns, frev = self._axis.turns, self._axis.frev
            self.frev = frev or LHC_REVOLUTION_FREQUENCY
            self._step = options.step_for(self.turns)
            self._is_cut = self._is_column and self.form == "turns"
            self._order: np.ndarray | None = None
            self.start_time: float | None = None
            self.times = (
                self._starts(self._count_frames()) + (options.first_turn + self.turns / 2) / self.frev
            )

    @property
    def tunes(self) -> np.ndarray:
        """The centre of each bin."""
        return np.arange(self.turns // 2 + 1) / self.turns

    def covered(self, window: tuple[float, float] | None) -> tuple[float, float] | None:
        """The part of a window, or of the default one, that the file's spectra cover."""
        if not self._axis:
            return window
        first, last = window or WHOLE_RANGE
        low, high = self._axis.tune_range
        low, high = (1 - high, 1 - low) if last > 0.5 else (low, high)
        if min(high, last) - max(low, first) < FEWEST_BINS / 2 / self.turns:
            with self._guard():
                raise InputError(f"its spectra cover tunes from {low:.4f} to {high:.4f}, outside the window")
        return max(low, first), min(high, last)

    def describe(self) -> str:
        if self.form == "turns":
            return "one sample a turn" if self._is_column else f"frames of {self.turns} turns"
        return f"spectra of {self.turns} turns, " + ("in dB" if self.form == "db" else f"as {self.form}")

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """Runs of frames, and their spectra."""
        analyser = Analyser(self.form, self.turns, self._step if self._is_cut else None)
        size = max(1, BLOCK_SAMPLES // max(self.turns, self._step if self._is_cut else 0))
        for first in range(0, len(self.times), size):
            run = slice(first, min(first + size, len(self.times)))
            with self._guard():
                rows = self._rows(run)
            if np.iscomplexobj(rows):
                rows = rows.real if self.form == "turns" else np.abs(rows)
            yield run, analyser.analyse(self._axis.spread(rows) if self._axis else rows)

    @property
    def cut(self) -> tuple[int, int] | None:
        """For a column that is cut into frames, its length and the step between them, in turns."""
        return (self._samples.shape[0], self._step) if self._is_cut else None

    @cached_property
    def is_complex(self) -> bool:
        return self.form == "turns" and np.iscomplexobj(self.read(slice(0, 1)))

    def read(self, part: slice) -> np.ndarray:
        """These turns of a column that is cut into frames, or else these rows. They may be complex."""
        with self._guard():
            return self._samples.read(part) if self._is_cut else self._rows(part)

    def _rows(self, run: slice) -> np.ndarray:
        read = self._samples.read
        if self._is_cut:
            turns = read(slice(run.start * self._step, (run.stop - 1) * self._step + self.turns))
            return sliding_window_view(turns, self.turns)[:: self._step]
        if self._is_column:
            return read(slice(0, self._samples.shape[0]))[None]
        if self._order is None:
            return read(run)
        ascending, places = np.unique(self._order[run], return_inverse=True)
        return read(ascending)[places]

    def _inspect(self, options: TuneOptions) -> tuple[Form, int]:
        samples, length = self._samples, self._samples.shape[0]
        said_to_be_spectra = (
            options.content == "spectra"
            or options.scale
            or (samples.axis and samples.axis.is_frequency and not options.content)
        )
        if self._is_column and length > LONGEST_SPECTRUM and not said_to_be_spectra:
            return "turns", min(options.frame_turns, length)
        if self._is_column and length > MAX_TURNS:
            raise InputError(f"a spectrum may have {MAX_TURNS:,} bins")
        rows = min(length, 32, max(4, (1 << 16) // samples.shape[-1]))
        spread = np.linspace(0, length - 1, rows).astype(int)
        sample = samples.read(slice(0, length) if self._is_column else spread)
        name = f"{self.channel.name} {samples.heading}"
        if not (self._is_column or said_to_be_spectra or options.content):
            self._refuse_a_turn_a_row()
        form = form_of(sample, name, options, samples.content, samples.axis)
        if form != "turns":
            return form, turns_behind(np.atleast_2d(sample))
        return form, min(options.frame_turns, length) if self._is_column else samples.shape[1]

    def _refuse_a_turn_a_row(self) -> None:
        """A matrix with a column for each BPM looks like frames, whose tune is the phase advance."""
        samples = self._samples
        rows, width = samples.shape
        if samples.stamps is not None and len(samples.stamps) == rows > 1:
            is_doubtful = frev_from(rows - 1, np.ptp(samples.stamps)) is not None
        elif rows < MIN_TURNS or width > MOST_MONITORS or width in (512, 513, 1024, 1025):
            is_doubtful = False
        elif rows > width and not _is_round(width) and not _is_round(width - 1):
            is_doubtful = True  # In a regular lattice, the BPMs look as much like a sine as the turns do.
        else:
            side = min(rows, width, 256)
            is_doubtful = runs_down_columns(samples.read(slice(0, side))[:, :side].real.astype(float))
        if is_doubtful:
            raise InputError(
                f"its {rows} rows could be turns, with a column for each BPM, or frames; "
                "name the columns in a header or save one of them, "
                "or if each row is a frame give --content turns or --content spectra"
            )

    def _count_frames(self) -> int:
        length = self._samples.shape[0]
        frames = (length - self.turns) // self._step + 1 if self._is_cut else 1 if self._is_column else length
        if frames > MAX_FRAMES or frames * self.turns > MAX_SAMPLES:
            raise InputError(f"{frames:,} frames are too many; split the record, or raise --step-turns")
        return frames

    def _starts(self, frames: int) -> np.ndarray:
        """When each frame begins. Rows are put in the order of their time stamps."""
        stamps = self._samples.stamps
        if stamps is not None and not np.isfinite(stamps).all():
            raise InputError("some of its time stamps are missing")
        if stamps is not None and stamps.min() > 1e8:
            self.start_time = float(stamps.min())
        if stamps is None or self._is_column or len(stamps) == 1:
            return np.arange(frames) * (self._step / self.frev)
        if len(stamps) != frames:
            raise InputError(f"{self.channel.name} has {frames} frames but {len(stamps)} time stamps")
        if (np.diff(stamps) < 0).any():
            self._order = np.argsort(stamps, kind="stable")
        return np.sort(stamps) - stamps.min()


def _is_round(turns: int) -> bool:
    """Whether a frame's length is one that people choose."""
    return turns.bit_count() == 1 or turns % 50 == 0


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_SAMPLES or max(shape[1:], default=0) > MAX_TURNS:
        raise InputError(f"a channel may have {MAX_SAMPLES:,} numbers, and a frame {MAX_TURNS:,}")
    if shape[-1] < MIN_TURNS:
        raise InputError(NO_CHANNEL)


def _revolution_frequency(samples: Samples, options: TuneOptions) -> float | None:
    """The user's, or else the file's if that is another ring's than the LHC's."""
    expected, rate = options.frev or LHC_REVOLUTION_FREQUENCY, samples.rate
    implied = rate or samples.frev
    if not implied or abs(implied / expected - 1) < ROUNDED_RATE:
        return options.frev or (expected if implied else None)
    if rate and (options.frev or rate in _AUDIO_RATES):
        raise InputError(
            f"it has {rate:g} samples a second, and the ring {expected:g} turns; "
            f"resample it to one sample a turn, or give --frev {rate:g}"
        )
    return options.frev or implied


def name_of(source: RecordingSource) -> str:
    return Path(source).name if isinstance(source, str | Path) else "the array"


@contextmanager
def open_recordings(source: RecordingSource, options: TuneOptions) -> Iterator[list[Recording]]:
    """The channels that the options choose, from a file or an array."""
    wanted: list[str | None] = [*options.channel] if options.channel else [None]
    is_file = isinstance(source, str | Path)
    label = str(source) if is_file else name_of(source)
    opened = open_channels(Path(label), options.timezone) if is_file else nullcontext((_array(source), ""))
    with opened as (channels, what):

        @contextmanager
        def guard() -> Iterator[None]:
            with reading(Path(label), what) if is_file else nullcontext():
                try:
                    yield
                except InputError as error:
                    raise InputError(f"{label}: {error}") from None

        with guard():
            chosen = [choose_channel(channels, name) for name in wanted]
        yield [Recording(channel, options, guard) for channel in chosen]


def _array(source: RecordingSource) -> list[Channel]:
    try:
        values = np.asarray(source)
    except ValueError:
        raise InputError("the array: its rows differ in length") from None
    return array_channels("", values)


def read_spectra(source: RecordingSource, options: TuneOptions) -> Spectra:
    """All frames of the first chosen channel, within the window if there is one."""
    with open_recordings(source, options) as (recording, *_):
        window = options.tune_range if options.window else (0, 0.5)
        inside = bins_within(recording.tunes, recording.covered(window) or window)
        power = np.empty((len(recording.times), inside.stop - inside.start))
        for run, block in recording.blocks():
            power[run] = power_of(block.amplitudes[:, inside])
        return Spectra(power, recording.tunes[inside], recording.times, recording.frev, recording.mains)
