"""NumPy's .npy and .npz."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from betatron.recordings.channel import MAX_CHANNELS, Channel, Source, StoredArray
from betatron.recordings.formats.named_arrays import named_channels

MAX_UNPACKED_BYTES = 16 << 30


def channels(source: Source) -> list[Channel]:
    if source.path.suffix.lower() != ".npz" and not zipfile.is_zipfile(source.path):
        return named_channels({"": _stored(source.path)})
    folder = Path(source.resources.enter_context(tempfile.TemporaryDirectory()))
    arrays = {}
    with zipfile.ZipFile(source.path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if len(members) > MAX_CHANNELS or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB or {MAX_CHANNELS:,} arrays"
            )
        for number, member in enumerate(members):
            with archive.open(member) as packed, (folder / str(number)).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            arrays[member.filename.removesuffix(".npy")] = _stored(folder / str(number))
    return named_channels(arrays)


def _stored(path: Path) -> StoredArray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        if "mmap length" in str(error):
            raise ValueError("it is cut off") from error
        if "Python objects" in str(error):
            raise ValueError("it holds pickled objects; save an array of numbers") from error
        raise
    return StoredArray(path, array.dtype, array.shape, array.offset, "F" if np.isfortran(array) else "C")
