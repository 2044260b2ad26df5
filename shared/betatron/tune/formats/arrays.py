"""NumPy's .npy and .npz."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from betatron.tune.formats.channel import MAX_CHANNELS, Channel, Source, named_channels

MAX_UNPACKED_BYTES = 16 << 30


class _Stored:
    """An array in a .npy file, mapped anew for each read so that what was read doesn't stay in memory."""

    def __init__(self, path: Path) -> None:
        array = np.lib.format.open_memmap(path, "r")
        self.shape, self.dtype, self.size = array.shape, array.dtype, array.size
        self._layout = (
            path,
            array.dtype,
            "r",
            array.offset,
            array.shape,
            "F" if np.isfortran(array) else "C",
        )

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(np.memmap(*self._layout)[index])  # type: ignore[call-overload]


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


def _stored(path: Path) -> _Stored:
    try:
        return _Stored(path)
    except ValueError as error:
        if "mmap length" in str(error):
            raise ValueError("it is cut off") from error
        if "Python objects" in str(error):
            raise ValueError("it holds pickled objects; save an array of numbers") from error
        raise
