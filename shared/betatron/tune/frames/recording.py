"""A file or an array, opened as frames whose spectra come a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from betatron.errors import InputError, reading
from betatron.recordings import open_channels
from betatron.recordings.channel import MAX_SAMPLES, Channel, Samples, array_channels
from betatron.recordings.choosing import NO_CHANNEL, choose_channel
from betatron.recordings.limits import MIN_TURNS
from betatron.tune.frames.analyser import Analyser, Block
from betatron.tune.frames.spectra import Spectra, bins_within, power_of
from betatron.tune.frames.turn_range import only_turns
from betatron.tune.frames.turns_or_spectra import LONGEST_SPECTRUM, Form, form_of, turns_behind
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY, MAX_TURNS, TuneOptions

MAX_FRAMES = 1 << 21
BLOCK_SAMPLES = 1 << 18  # Small enough to stay in the processor's cache.
_AUDIO_RATES = (8000, 11025, 16000, 22050, 32000, 44100, 48000, 88200, 96000, 192000)

RecordingSource = str | Path | ArrayLike


class Recording:
    """One channel, cut into frames.

    Attributes:
        form: whether it holds turns, or spectra on some scale.
        turns: in a frame.
        times: each frame's centre, in s from the start.
        start_time: the start, in seconds since 1970, if the file says.
    """

    def __init__(
        self, channel: Channel, options: TuneOptions, guard: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`guard` gives a context that names the file in whatever reading it raises."""
        self.channel, self.mains, self._guard, self._step = channel, options.mains, guard, options.step_turns
        with guard():
            self._samples = samples = only_turns(channel.load(), options.turns)
            self.frev = _revolution_frequency(samples, options)
            _check_size(samples.shape)
            self._is_column = len(samples.shape) == 1
            self.form, self.turns = self._inspect(options)
            if options.turns and self.form != "turns":
                raise InputError("--turns needs turns, and it holds spectra")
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
            yield run, analyser.analyse(rows.real)

    @property
    def cut(self) -> tuple[int, int] | None:
        """For a column that is cut into frames, its length and the step between them, in turns."""
        return (self._samples.shape[0], self._step) if self._is_cut else None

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
        said_to_be_spectra = options.content == "spectra" or options.scale
        if self._is_column and length > LONGEST_SPECTRUM and not said_to_be_spectra:
            return "turns", min(options.frame_turns, length)
        if self._is_column and length > MAX_TURNS:
            raise InputError(f"a spectrum may have {MAX_TURNS:,} bins")
        rows = min(length, 32, max(4, (1 << 16) // samples.shape[-1]))
        spread = np.linspace(0, length - 1, rows).astype(int)
        sample = samples.read(slice(0, length) if self._is_column else spread)
        form = "turns" if np.iscomplexobj(sample) else form_of(sample, self.channel.name, options)
        if form != "turns":
            return form, turns_behind(np.atleast_2d(sample))
        return form, min(options.frame_turns, length) if self._is_column else samples.shape[1]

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


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_SAMPLES or max(shape[1:], default=0) > MAX_TURNS:
        raise InputError(f"a channel may have {MAX_SAMPLES:,} numbers, and a frame {MAX_TURNS:,}")
    if shape[-1] < MIN_TURNS:
        raise InputError(NO_CHANNEL)


def _revolution_frequency(samples: Samples, options: TuneOptions) -> float:
    """The option's, unless that is only the default and the file is sampled at another ring's."""
    rate = samples.rate
    if rate is None or abs(rate / options.frev - 1) < 1e-3:
        return options.frev
    if options.frev == LHC_REVOLUTION_FREQUENCY and rate not in _AUDIO_RATES:
        return rate
    raise InputError(
        f"it has {rate:g} samples a second, and the ring {options.frev:g} turns; "
        f"resample it to one sample a turn, or give --frev {rate:g}"
    )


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
    return array_channels("", values.shape, values.dtype, values.__getitem__)


def read_spectra(source: RecordingSource, options: TuneOptions) -> Spectra:
    """All frames of the first chosen channel, within the window if there is one."""
    with open_recordings(source, options) as (recording, *_):
        inside = bins_within(recording.tunes, options.tune_range if options.window else (0, 0.5))
        power = np.empty((len(recording.times), inside.stop - inside.start))
        for run, block in recording.blocks():
            power[run] = power_of(block.amplitudes[:, inside])
        return Spectra(power, recording.tunes[inside], recording.times, recording.frev, recording.mains)
