"""HDF5: logged variables with their time stamps, DOROS, or any dataset of numbers."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from betatron.recordings.channel import MAX_CHANNELS, Channel, Source, check_packing
from betatron.recordings.formats.named_arrays import named_channels
from betatron.recordings.headings import stated_frev

MAX_CHUNK_BYTES = 1 << 30  # A chunk is unpacked whole.
CHUNKS_A_READ = 1024  # HDF5 takes some kilobytes for each chunk that one read touches.


class Dataset:
    """A dataset that is read a few chunks at a time. Pairs named real and imag are complex numbers."""

    def __init__(self, stored: h5py.Dataset, path: Path) -> None:
        self.stored, self.path, self.shape, self.size = stored, path, stored.shape, stored.size
        self.is_paired = stored.dtype.names == ("real", "imag")
        self.dtype = np.dtype(complex) if self.is_paired else stored.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        check_packing(self.size, self.path)
        index = index if isinstance(index, tuple) else (index,)
        values = self._read(index + (slice(None),) * (len(self.shape) - len(index)))
        return values["real"] + 1j * values["imag"] if self.is_paired else values

    def _read(self, index: tuple[Any, ...]) -> np.ndarray:
        """Halves a read along the axis on which it touches most chunks, until they are few enough."""
        if not self.stored.chunks:
            return self.stored[index]
        parts = [
            range(size)[at] if isinstance(at, slice) else at
            for at, size in zip(index, self.shape, strict=True)
        ]
        touched = [
            math.ceil(len(part) / chunk) if isinstance(part, range) else np.size(part)
            for part, chunk in zip(parts, self.stored.chunks, strict=True)
        ]
        if math.prod(touched) <= CHUNKS_A_READ:
            return self.stored[index]
        axis = int(np.argmax(touched))
        halves = parts[axis][: len(parts[axis]) // 2], parts[axis][len(parts[axis]) // 2 :]
        places = [slice(half.start, half.stop) if isinstance(half, range) else half for half in halves]
        pieces = [self._read((*index[:axis], place, *index[axis + 1 :])) for place in places]
        return np.concatenate(pieces, axis - sum(isinstance(part, int) for part in parts[:axis]))


def channels(source: Source) -> list[Channel]:
    found = datasets(source)
    holders = {
        item.name: item for dataset in found.values() for item in (dataset.stored.file, dataset.stored)
    }
    notes = {
        f"{name.strip('/')}/{key}".lstrip("/"): np.asarray(item.attrs[key])
        for name, item in holders.items()
        for key in item.attrs
        if stated_frev(f"{key} 1")
    }
    return named_channels(notes | found)


def datasets(source: Source) -> dict[str, Dataset]:
    # With the default driver, HDF5 refuses a file that the caller's own process has open with a lock.
    opened = h5py.File(source.path, "r", driver="stdio", locking=False, rdcc_nbytes=32 << 20)
    file = source.resources.enter_context(opened)
    links: list[tuple[str, type]] = []

    def note(name: str, link: object) -> bool | None:
        links.append((name, type(link)))
        return len(links) > MAX_CHANNELS or None  # Anything but None ends the visit.

    file.visititems_links(note)
    if len(links) > MAX_CHANNELS:
        raise ValueError(f"it has more than {MAX_CHANNELS:,} entries")
    found = {}
    for name, kind in links:
        # A soft link is only another name for something that is listed anyway, or for an external link.
        item = file[name] if kind is h5py.HardLink else None
        stored_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        if kind is h5py.ExternalLink or stored_elsewhere:
            raise ValueError(f"{name} refers to another file; copy its data into this one")
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if math.prod(item.chunks or ()) * item.dtype.itemsize > MAX_CHUNK_BYTES:
                raise ValueError(f"{name} is stored in chunks of more than {MAX_CHUNK_BYTES >> 30} GB")
            found[name] = Dataset(item, source.path)
    return found
