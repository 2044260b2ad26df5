"""The file formats of recordings. Each module in `formats` lists a file's channels, which load on demand."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from betatron.errors import reading

if TYPE_CHECKING:
    from betatron.recordings.channel import Channel

# The module, the format's name, and how its files begin and are named. Anything else is text.
_FORMATS = (
    ("arrays", "a NumPy file", (b"\x93NUMPY", b"PK\x03\x04"), (".npy", ".npz")),
    ("hdf5", "an HDF5 file", (b"\x89HDF",), (".h5", ".hdf5", ".hdf")),
    ("matlab", "a MATLAB file", (b"MATLAB",), (".mat",)),
    ("parquet", "a Parquet file", (b"PAR1",), (".parquet",)),
    ("audio", "a WAV file", (b"RIFF", b"RF64", b"fLaC"), (".wav", ".flac")),
    ("sdds", "an SDDS file", (b"SDDS", b"#SDDSASCIIFORMAT"), (".sdds",)),
)


@contextmanager
def open_channels(path: Path, timezone: str = "UTC") -> Iterator[tuple[list["Channel"], str]]:
    """The channels of a file, and its format's name for messages."""
    # Imported here, so that the command's help can read `limits` without loading NumPy.
    from betatron.recordings.channel import Source

    with reading(path, "a recording"), path.open("rb") as file:
        head = file.read(16)
    matches = [entry for entry in _FORMATS if head.startswith(entry[2])]
    matches += [entry for entry in _FORMATS if path.suffix.lower() in entry[3]]
    module, what = matches[0][:2] if matches else ("text", "a table of numbers")
    with ExitStack() as resources:
        with reading(path, what):
            channels = import_module(f"{__name__}.formats.{module}").channels(
                Source(path, timezone, resources)
            )
        yield channels, what
