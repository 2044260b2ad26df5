"""Text: Timber's export, or any table of numbers."""

from betatron.recordings.channel import Channel, Source
from betatron.recordings.formats import timber
from betatron.recordings.layouts import table_channels
from betatron.recordings.table import head_of, text_table


def channels(source: Source) -> list[Channel]:
    head = [text for _, text in head_of(source.path)]
    if any(map(timber.VARIABLE.match, head)):
        return timber.channels(source)
    if any("\0" in text for text in head):
        raise ValueError("it isn't UTF-8 text, NumPy, HDF5, MATLAB, Parquet, WAV or SDDS")
    return table_channels(text_table(source.path), source)
