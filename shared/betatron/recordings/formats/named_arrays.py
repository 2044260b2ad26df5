"""The channels among a file's arrays, with the times, frequencies and revolution frequency beside them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betatron.recordings.channel import (
    FEW_NUMBERS,
    MAX_BINS,
    MAX_CHANNELS,
    Axis,
    Channel,
    Samples,
    Transposed,
    array_channels,
    frev_from,
)
from betatron.recordings.headings import names_spectra, role_of, seconds_in, stated_frev
from betatron.recordings.times import across_midnight, since_1970


def named_channels(arrays: Mapping[str, Any]) -> list[Channel]:
    """`arrays` have a `shape`, a `size` and a `dtype`, and can be indexed. A slash in a name ends a group."""
    if len(arrays) > MAX_CHANNELS:
        raise ValueError(f"it has more than {MAX_CHANNELS:,} arrays")
    real = {name: array for name, array in arrays.items() if array.dtype.kind in "fiu" and array.size}
    companions: dict[tuple[str, str | None], str] = {}  # By group and role.
    for name, array in real.items():
        group, _, last = name.rpartition("/")
        role = "frev" if array.size == 1 and stated_frev(f"{last} 1") else role_of(last)
        role = "time" if last == "bstTimestamp" else role
        if role in ("frev", "time", "frequency", "tune") and array.size == max(array.shape, default=1):
            companions.setdefault((group, role), name)

    found, used = {}, set()
    for name, array in arrays.items():
        group, stem = name.rpartition("/")[0], name.removesuffix("!values")
        clocks = (f"{name}_t", f"{stem}!t_stamps", companions.get((group, "time")))
        clock = next((clock for clock in clocks if clock in real), None)
        # Beside turns, an array of tunes is the truth of a simulation.
        axis = companions.get((group, "frequency")) or (
            companions.get((group, "tune")) if names_spectra(name) else None
        )
        if axis and (real[axis].size not in array.shape or not 1 < real[axis].size <= MAX_BINS):
            axis = None
        if axis and array.shape[-1] != real[axis].size and len(array.shape) == 2:
            array = Transposed(array)
        frev = next(
            (companions[key] for place in (name, group, "") if (key := (place, "frev")) in companions), None
        )
        used |= {clock, axis}
        found[name] = array_channels(stem, array, partial(_described, real, clock, axis, frev))
    return [channel for name, channels in found.items() if name not in used for channel in channels]


def _described(
    arrays: Mapping[str, Any], clock: str | None, axis: str | None, frev: str | None, samples: Samples
) -> Samples:
    if clock:
        times = arrays[clock]
        is_long = times.size > FEW_NUMBERS  # Then they are turns' times, and the first ones will do.
        first = (slice(FEW_NUMBERS),) * len(times.shape) if is_long else ()
        values = np.ravel(times[first])
        unit = seconds_in(clock.rpartition("/")[2])
        stamps = since_1970(values) if values.max() > 1e11 else across_midnight(values * unit)
        is_of_turns = samples.shape == (times.size,)
        implied = frev_from(len(stamps) - 1, stamps[-1] - stamps[0]) if is_of_turns else None
        samples = replace(samples, stamps=stamps, frev=implied)
    if axis:
        samples = replace(samples, axis=Axis(np.ravel(arrays[axis][()]), axis.rpartition("/")[2]))
    if frev:
        samples = replace(
            samples, frev=stated_frev(f"{frev.rpartition('/')[2]} {np.ravel(arrays[frev][()])[0]:.6f}")
        )
    return samples
