"""Turn-by-turn SDDS of the LHC and the SPS, binary or ASCII: a channel for each BPM, plane and bunch."""

import re
from dataclasses import replace
from functools import partial

import pandas as pd
from turn_by_turn import lhc, sps

from betatron.recordings.channel import Channel, Source, array_channels
from betatron.recordings.times import zoned_seconds

SPS_REVOLUTION_FREQUENCY = 43375.0  # Hz
_SPS_MONITOR = re.compile(r"BP[A-Z]+\.\d{5}\b")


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
    stamps = zoned_seconds(pd.DatetimeIndex([date]), source.timezone) if date else None
    is_sps = is_sps or any(_SPS_MONITOR.match(str(bpm)) for bpm in data.matrices[0].X.index)
    frev = SPS_REVOLUTION_FREQUENCY if is_sps else None
    describe = partial(replace, stamps=stamps, frev=frev, content="turns")
    found = []
    for bunch, planes in zip(data.bunch_ids, data.matrices, strict=True):
        for plane, table in (("H", planes.X), ("V", planes.Y)):
            for bpm, turns in zip(table.index, table.to_numpy(), strict=True):
                name = f"{bpm}/bunch{bunch}/{plane}" if data.nbunches > 1 else f"{bpm}/{plane}"
                found += array_channels(name, turns, describe)
    return found
