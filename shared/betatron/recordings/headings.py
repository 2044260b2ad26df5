"""What the name of a column or an array says about its numbers."""

import re
from typing import Literal

_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6}
_SECONDS = {"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9}
# Words that a name may have besides the one that gives its meaning.
_FILLERS = {"in", "of", "no", "nr", "num", "number", "id", "index", "name", "count", "axis", "fractional"}
_ROLES = {
    "turn": {"turn", "turns"},
    "time": {"t", "time", "times", "timestamp", "timestamps", "stamp", "stamps", "date", "datetime"},
    "frequency": {"f", "freq", "freqs", "frequency", "frequencies", *_HERTZ},
    "tune": {"q", "nu", "tune", "tunes"},
    "source": {"beam", "plane", "bunch", "bpm", "monitor", "pickup", "channel", "device", "variable"},
    "serial": {"fill", "run", "frame", "row", "bin", "level", "unnamed", "entity"},
}
_QUALIFIERS = _FILLERS | {*_SECONDS, "s", "sec", "seconds", "utc", "local", "unix", "nxcals"}
_REVOLUTION_FREQUENCY = r"(?:f_?rev|rev(?:olution)?[ _.]*freq(?:uency)?)[ _(\[]*([kM]?Hz)?[)\]]?"


def words(name: str | None) -> set[str]:
    """In lower case: `horPositions_dB` has hor, positions and db."""
    spaced = re.sub(r"([kM]?Hz|dB[a-zA-Z]*)|(?<=[a-z])(?=[A-Z])", r" \1 ", name or "")
    return set(re.findall(r"[^\W\d_]+", spaced.lower()))


def role_of(name: str | None) -> str | None:
    """What a column holds, if its name says that it is no signal: one of the keys of `_ROLES`."""
    found = words(name)
    meant = found - _QUALIFIERS
    if not meant:
        return "source" if "name" in found else "serial" if found & _FILLERS else None
    if meant & _ROLES["tune"] and meant <= _ROLES["tune"] | _ROLES["frequency"] | {"units"}:
        return "tune"
    return next((role for role, names in _ROLES.items() if meant <= names), None)


def hertz_in(name: str | None) -> float | None:
    """The unit of frequency that a name gives, in Hz."""
    return next((_HERTZ[word] for word in words(name) if word in _HERTZ), None)


def seconds_in(name: str | None) -> float:
    """The unit of time that a name gives, in s."""
    return next((_SECONDS[word] for word in words(name) if word in _SECONDS), 1.0)


def scale_of(name: str | None) -> Literal["amplitude", "power", "db"] | None:
    """The scale that a spectrum's name gives."""
    found = words(name)
    if found & {"db", "dbm", "dbv", "dbc", "dbfs"}:
        return "db"
    if found & {"power", "psd"}:
        return "power"
    return "amplitude" if found & {"amplitude", "amp", "magnitude", "mag", "abs"} else None


def names_spectra(name: str) -> bool:
    return bool(re.search("fft|spectr|psd", name, re.IGNORECASE))


def stated_frev(text: str) -> float | None:
    """The revolution frequency in a title such as "f_rev = 43.375 kHz", in Hz."""
    number = r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
    stated = re.search(rf"\b{_REVOLUTION_FREQUENCY}[\s:=,;\"]+{number}\s*([kM]?Hz)?", text, re.IGNORECASE)
    if not stated:
        return None
    unit = _HERTZ[(stated[1] or stated[3] or "Hz").lower()]
    # No ring turns only 43 times a second, so the mark in "43,375 Hz" groups thousands.
    is_grouped = unit == 1 and re.fullmatch(r"\d{1,3}[.,]\d{3}", stated[2])
    return float(stated[2].replace(",", ".")) * (1000 if is_grouped else unit)
