"""HDF5: logged variables with their time stamps, DOROS, or any dataset of numbers."""

import math

import h5py

from betatron.tune.formats.channel import MAX_CHANNELS, Channel, Source, named_channels

MAX_CHUNK_BYTES = 1 << 30  # A chunk is unpacked whole.


def channels(source: Source) -> list[Channel]:
    file = source.resources.enter_context(h5py.File(source.path, "r", locking=False, rdcc_nbytes=32 << 20))
    links: list[tuple[str, type]] = []
    file.visititems_links(
        lambda name, link: links.append((name, type(link))) or len(links) > MAX_CHANNELS or None
    )
    if len(links) > MAX_CHANNELS:
        raise ValueError(f"it has more than {MAX_CHANNELS:,} entries")
    datasets = {}
    for name, kind in links:
        # A soft link is only another name for something that is listed anyway, or for an external link.
        item = file[name] if kind is h5py.HardLink else None
        is_data = isinstance(item, h5py.Dataset)
        if kind is h5py.ExternalLink or (is_data and (item.external or item.is_virtual)):  # type: ignore[union-attr]
            raise ValueError(f"{name} refers to another file; copy its data into this one")
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if math.prod(item.chunks or ()) * item.dtype.itemsize > MAX_CHUNK_BYTES:
                raise ValueError(f"{name} is stored in chunks of more than {MAX_CHUNK_BYTES >> 30} GB")
            datasets[name] = item
    return named_channels(datasets)
