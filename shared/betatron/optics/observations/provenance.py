"""What tells one measurement or model from another that has the same name."""

import hashlib
import re
from collections.abc import Iterable

import numpy as np

from betatron.arrays import Floats
from betatron.optics.lattice.ring import Ring
from betatron.optics.observations.measurement import Measurement

# As in the names of CERN's kicks, which the analysis lists: Beam1@Turn@2018_04_28@21_07_31_254.sdds.
_KICK_TIME = re.compile(r"(\d{4})_(\d\d)_(\d\d)@(\d\d)_(\d\d)")


def date_of(measurement: Measurement) -> str | None:
    """When the first kick was taken, or else when it was analysed, if the headers say."""
    if times := _KICK_TIME.findall(" ".join(measurement.headers.values())):
        return "{}-{}-{} {}:{}".format(*min(times))
    analysed = measurement.headers.get("DATE")
    return f"analysed {analysed[:40]}" if analysed else None


def measurement_digest(measurement: Measurement) -> str:
    return _digest(table["PHASE"].to_numpy(float) for table in measurement.phases)


def ring_digest(ring: Ring) -> str:
    return _digest(values[ring.magnets] for values in (ring.s, ring.k1l))


def _digest(arrays: Iterable[Floats]) -> str:
    """Eight characters that depend on the numbers alone, not on how a file was saved."""
    return hashlib.sha256(np.concatenate(list(arrays)).astype("<f4").tobytes()).hexdigest()[:8]
