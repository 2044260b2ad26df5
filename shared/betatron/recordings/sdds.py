"""Turn-by-turn SDDS of the LHC and the SPS, binary or ASCII: a channel for each BPM, plane and bunch."""

from functools import partial

import numpy as np
from turn_by_turn import lhc, sps

from betatron.recordings.channel import Channel, Source, array_channels


def channels(source: Source) -> list[Channel]:
    with source.path.open("rb") as file:
        is_sps = sps.BPM_PLANES.encode() in file.read(1 << 20)
    try:
        data = (sps if is_sps else lhc).read_tbt(source.path)
    except KeyError as error:
        raise ValueError(f"it has no {error}, so it isn't turn-by-turn data of the LHC or the SPS") from error
    except MemoryError as error:
        raise ValueError("an array is longer than the file") from error
    date = data.meta.get("date")
    stamps = partial(np.array, [date.timestamp()]) if date else lambda: None
    found = []
    for bunch, planes in zip(data.bunch_ids, data.matrices, strict=True):
        for plane, table in (("H", planes.X), ("V", planes.Y)):
            for bpm, turns in zip(table.index, table.to_numpy(), strict=True):
                name = f"{bpm}/bunch{bunch}/{plane}" if data.nbunches > 1 else f"{bpm}/{plane}"
                found += array_channels(name, turns.shape, turns.dtype, turns.__getitem__, stamps)
    return found
