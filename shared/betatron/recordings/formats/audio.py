"""BBQ audio: a sample a turn, with the horizontal plane on the left and the vertical on the right."""

import re
from functools import partial

import numpy as np
import soundfile

from betatron.recordings.channel import Channel, Samples, Source

# A recorder that doesn't know the length yet declares at least this many bytes.
_UNKNOWN_LENGTH = 0x7FFF0000


def channels(source: Source) -> list[Channel]:
    file = source.resources.enter_context(soundfile.SoundFile(source.path))
    # libsndfile reads what there is of a cut-off file, and only notes it in its log.
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_LENGTH:
        raise ValueError(f"it is cut off after {int(sizes[2]):,} of {int(sizes[1]):,} bytes")

    def read(column: int, part: slice) -> np.ndarray:
        file.seek(part.start)
        return file.read(part.stop - part.start, always_2d=True)[:, column]

    shape = (file.frames,)
    names = "HV" if file.channels == 2 else [str(column) for column in range(file.channels)]
    return [
        Channel(
            name, shape, partial(Samples, shape, partial(read, column), rate=file.samplerate, content="turns")
        )
        for column, name in enumerate(names)
    ]
