"""Keeping only a range of a channel's turns."""

from dataclasses import replace
from typing import Any

import numpy as np

from betatron.errors import InputError
from betatron.recordings.channel import Samples
from betatron.recordings.limits import MIN_TURNS


def only_turns(samples: Samples, turns: tuple[int, int] | None) -> Samples:
    """The turns from the first of `turns` up to the second: of a column, or of each row."""
    if turns is None:
        return samples
    kept = range(samples.shape[-1])[slice(*turns)]
    if len(kept) < MIN_TURNS:
        raise InputError(
            f"--turns leaves {len(kept)} of its {samples.shape[-1]:,} turns; at least {MIN_TURNS} are needed"
        )

    def read(part: Any) -> np.ndarray:
        if len(samples.shape) > 1:
            return samples.read(part)[:, kept.start : kept.stop]
        return samples.read(slice(kept[part].start, kept[part].stop))

    return replace(samples, shape=(*samples.shape[:-1], len(kept)), read=read)
