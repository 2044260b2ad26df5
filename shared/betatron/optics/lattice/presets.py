"""Magnet families, and the built-in sizes of their errors. This imports nothing slow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Magnets whose names match `pattern`. `rms` and `systematic` are rms relative gradient errors."""

    name: str
    pattern: str
    rms: float
    systematic: float = 0.0


# The LHC's magnetic measurements, as used by Fol, Tomás and Franchetti. The first match counts.
LHC_FAMILIES = (
    Family("MQX", "MQX", 4e-4, systematic=10e-4 / 3**0.5),
    Family("MQTL", "MQTL", 75e-4),
    Family("MQT", "MQT", 15e-4),
    Family("MQW", "MQW", 15e-4),
    Family("MQY", "MQY", 11e-4),
    Family("MQM", "MQM", 12e-4),
    Family("MQ", r"MQ\.", 19e-4),
)


def _lhc_with(**rms_in_units: float) -> tuple[Family, ...]:
    return tuple(Family(one.name, one.pattern, 1e-4 * rms_in_units[one.name]) for one in LHC_FAMILIES)


PRESETS: dict[str, tuple[Family, ...]] = {
    "lhc": LHC_FAMILIES,
    # The sizes that omc3 assumes.
    "lhc-injection": _lhc_with(MQX=10, MQTL=72, MQT=72, MQW=33, MQY=11, MQM=13, MQ=14),
    "lhc-top-energy": _lhc_with(MQX=10, MQTL=75, MQT=75, MQW=15, MQY=8, MQM=12, MQ=18),
    "uniform": (),
}
