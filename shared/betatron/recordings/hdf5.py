"""HDF5: logged variables with their time stamps, DOROS, or any dataset of numbers."""

import math

import h5py

from betatron.recordings.channel import MAX_CHANNELS, Channel, Source, named_channels

MAX_CHUNK_BYTES = 1 << 30  # A chunk is unpacked whole.


def channels(source: Source) -> list[Channel]:
    file = source.resources.enter_context(h5py.File(source.path, "r", locking=False, rdcc_nbytes=32 << 20))
    links: list[tuple[str, type]] = []

    def note(name: str, link: object) -> bool | None:
        links.append((name, type(link)))
        return len(links) > MAX_CHANNELS or None  # Anything but None ends the visit.

    file.visititems_links(note)
    if len(links) > MAX_CHANNELS:
        raise ValueError(f"it has more than {MAX_CHANNELS:,} entries")
    datasets = {}
    for name, kind in links:
        # A soft link is only another name for something that is listed anyway, or for an external link.
        item = file[name] if kind is h5py.HardLink else None
        stored_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        if kind is h5py.ExternalLink or stored_elsewhere:
            raise ValueError(f"{name} refers to another file; copy its data into this one")
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if math.prod(item.chunks or ()) * item.dtype.itemsize > MAX_CHUNK_BYTES:
                raise ValueError(f"{name} is stored in chunks of more than {MAX_CHUNK_BYTES >> 30} GB")
            datasets[name] = item
    return named_channels(datasets)
