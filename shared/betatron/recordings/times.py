"""Time stamps, as numbers or as dates, in seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

DAY = 86_400  # s
_TIME = re.compile(r"\d\d?:\d\d:\d\d([.,]\d+)?( ?[AP]M)?", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})(,?[ T].*)?"
)
_NUMERIC_DATE = re.compile(r"(\d\d?([-/. ])\d\d?[-/. ](\d{4}|\d\d))\b(.*)")


def is_date(cell: str) -> bool:
    """Whether a cell is a date, a time of day, or both."""
    return bool(_DATE.fullmatch(cell) or _TIME.fullmatch(cell))


def seconds(cells: Sequence[str], timezone: str, unit: float = 1.0) -> np.ndarray:
    """Time stamps in seconds. A date without a zone is in `timezone`, and small numbers count `unit` s."""
    texts = pd.Series(cells, dtype=str).str.replace(r"(?<=\d),(?=\d)", ".", regex=True)
    if _TIME.fullmatch(cells[0]):
        return np.unwrap(zoned_seconds(_parsed("1970-01-01 " + texts), "UTC"), period=DAY)
    if is_date(cells[0]):
        return zoned_seconds(_dates(texts), timezone)
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    if np.isnan(numbers).any():
        raise ValueError(f"{cells[np.isnan(numbers).argmax()][:40]!r} is not a time")
    if unit == 1 and _are_spreadsheet_days(numbers):
        return zoned_seconds(pd.to_datetime(numbers, unit="D", origin="1899-12-30"), timezone)
    return since_1970(numbers) if numbers.max() > 1e11 else across_midnight(numbers * unit)


def across_midnight(stamps: np.ndarray) -> np.ndarray:
    """Seconds of the day that start again from 0 go on counting."""
    wraps = len(stamps) and 0 <= stamps.min() < 3600 and DAY - 3600 < stamps.max() < DAY
    return np.unwrap(stamps, period=DAY) if wraps else stamps


def _dates(texts: pd.Series) -> pd.DatetimeIndex:
    """Read in the one order of day, month and year that makes dates of them all."""
    if not (date := _NUMERIC_DATE.match(texts[0])):
        return _parsed(texts)
    parts, is_short = texts.str.extract(_NUMERIC_DATE), len(date[3]) == 2
    orders = ["%d %m %y", "%y %m %d", "%m %d %y"] if is_short else ["%d %m %Y", "%m %d %Y"]
    readings = []
    for order in orders[:-1] if date[2] == "." else orders:  # Nobody writes the month first with dots.
        days = pd.to_datetime(parts[0], format=order.replace(" ", date[2]), errors="coerce")
        if days.notna().all():
            readings.append(_parsed(days.dt.strftime("%Y-%m-%d") + parts[3]))
    if not readings:
        raise ValueError(f"the dates from {texts[0]!r} on have no one order of day, month and year")
    if not all(reading.equals(readings[0]) for reading in readings):
        other = "the month or the year" if is_short else "the month"
        raise ValueError(f"the day in {texts[0]!r} could be {other}; write dates as 2024-09-29")
    return readings[0]


def _parsed(texts: pd.Series) -> pd.DatetimeIndex:
    zoned = bool(re.search(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$", texts[0]))
    return pd.DatetimeIndex(pd.to_datetime(texts, format="mixed", utc=zoned))


def _are_spreadsheet_days(times: np.ndarray) -> bool:
    """Dates from 1982 to 2091, so close together that no ring could fill a frame in that many seconds."""
    return (
        len(times) > 1 and 30_000 < times.min() <= times.max() < 70_000 and np.median(np.diff(times)) < 1e-4
    )


def zoned_seconds(times: pd.DatetimeIndex, timezone: str) -> np.ndarray:
    """Dates and times as seconds since 1970. Those without a zone are taken to be in `timezone`."""
    if times.tz is None:
        try:
            times = times.tz_localize(timezone, ambiguous="infer")
        except ValueError as error:
            raise ValueError(
                f"its local times fall in a clock change in {timezone}; export them in UTC"
            ) from error
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy()


def since_1970(stamps: np.ndarray) -> np.ndarray:
    """Time stamps in seconds since 1970, from stamps in s, ms, µs or ns.

    The unit is told from their size: only one of the four gives a date from 1973 to 5138.
    """
    stamps = np.asarray(stamps, float)
    largest = np.abs(stamps[np.isfinite(stamps)]).max(initial=0)
    return stamps / next((unit for unit in (1, 1e3, 1e6) if largest < 1e11 * unit), 1e9)
