"""A twiss table as people have it, completed to what a ring needs, and believed only if it is consistent."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.files.tfs import TfsFile
from betatron.optics.lattice.gradients import column, seen_gradients
from betatron.optics.lattice.ring import TWISS_COLUMNS, UNLISTED_ERRORS
from betatron.optics.lattice.table.agreement import Disagreement, disagreement
from betatron.optics.lattice.table.bodies import Bodies
from betatron.optics.lattice.table.exits import from_centres, from_entries
from betatron.optics.lattice.table.frames import R_COLUMNS, drifts, frames_of, inverse, with_frames
from betatron.optics.lattice.table.lengths import (
    angles_from_optics,
    lengths_from_optics,
    lengths_from_positions,
)

ELEMENTS_FILE = "twiss_elements.dat"
_NEEDED = [name for name in TWISS_COLUMNS if name not in ("NAME", "KEYWORD", "L")]
_OF_ELEMENTS = ("L", "ANGLE", "E1", "E2", "TILT", "K1SL", "KSI", "K2L")
_OPTIONAL = (*_OF_ELEMENTS, "DY", "DPY", *R_COLUMNS)
# A refusal names those of these that the table lacks.
_TELLING = ("L", "KEYWORD", "ANGLE", "TILT", "K1SL", "KSI", "DY", "R11")
# Skew gradients and solenoids that drive an |f1001| under this change beta by less than 1e-4.
_NEGLIGIBLE_F1001 = 5e-3

# The ring's length in m and its tunes, as a table's headers give them; NaN where they don't.
Totals = tuple[float, float, float]


def completed_twiss(stored: TfsFile) -> tuple[pd.DataFrame, int]:
    """The table with upper-case names and keywords, and its `bv`."""
    path = stored.having(["NAME", *_NEEDED]).path
    # cpymad appends a count to each name.
    table = stored.rows.copy().assign(NAME=[name.partition(":")[0] for name in stored.names("NAME")])
    for name in (*_NEEDED, *(name for name in _OPTIONAL if name in table)):
        values = stored.numbers(name)
        if not (good := values > 0 if name.startswith("BET") else np.isfinite(values)).all():
            raise InputError(f"{path}: {name} has no usable value at {table['NAME'][good.argmin()]}")
    if not table["K1L"].any():
        raise InputError(f"{path}: the table has no quadrupoles: use that of all elements, {ELEMENTS_FILE}")
    if "KEYWORD" in table:
        table["KEYWORD"] = stored.names("KEYWORD")
    backwards = stored.headers.get("SEQUENCE", "").upper() == "LHCB2"
    return table, -1 if stored.number("BV_FLAG", -backwards) < 0 else 1


def totals_of(stored: TfsFile) -> Totals:
    return stored.number("LENGTH"), stored.number("Q1"), stored.number("Q2")


def consistent_twiss(path: Path, table: pd.DataFrame, direction: int, totals: Totals | None) -> pd.DataFrame:
    """The table at its elements' exits, with keywords and lengths, and with a last row at the ring's end.

    `totals` is None if it has that row. It is read in each way that it could be meant, and refused if none
    makes its optics agree with its magnets.
    """
    _require_coupled_optics(path, table)
    absent = [name for name in _TELLING if name not in table]
    if "KEYWORD" in absent:
        names = table["NAME"].str
        kinds = [names.match("BP"), names.match("MQ") | (table["K1L"] != 0), names.match(r"DRIFT_\d")]
        table = table.assign(KEYWORD=np.select(kinds, ["MONITOR", "QUADRUPOLE", "DRIFT"], "MARKER"))
    found, reading = _best_reading(table, direction, totals)
    if found.row is None:
        # A lattice's table lists the errors that its files assign.
        return reading.assign(**{UNLISTED_ERRORS: True}) if found.unlisted and totals else reading
    if _best_reading(table.assign(K1L=-table["K1L"]), direction, totals)[0].row is None:
        raise InputError(f"{path}: K1L is negated: every magnet focuses opposite to it")
    if found.row == 0 and not reading["K1L"].iloc[0]:
        raise InputError(f"{path}: the table is not the periodic optics of a whole ring: {found.cause}")
    if found.row == len(table):
        raise InputError(
            f"{path}: the table stops before the ring's end, so the file was cut off or lacks a magnet's row"
        )
    hint = f" (the table has no column {', '.join(absent)})" if absent else ""
    raise InputError(f"{path}: {found.cause}{hint}")


def _best_reading(
    table: pd.DataFrame, direction: int, totals: Totals | None
) -> tuple[Disagreement, pd.DataFrame]:
    tried: list[tuple[Disagreement, pd.DataFrame]] = []
    for reading in _readings(table, direction, totals):
        if "ANGLE" not in reading and (angles := angles_from_optics(reading)).any():
            reading = reading.assign(ANGLE=angles)
        tried.append((found := disagreement(reading, direction), reading))
        if found.row is None and found.overall < 1e-3:
            break
    return min(tried, key=lambda one: (one[0].row is not None, one[0].overall))


def _readings(table: pd.DataFrame, direction: int, totals: Totals | None) -> Iterator[pd.DataFrame]:
    """As a table at the exits, the centres and the entries."""
    if "L" in table:
        lengths = (table["L"].to_numpy(float),) * 3
    else:
        closed = _closed(table, direction, totals)
        yield closed.assign(L=lengths_from_optics(closed))
        if not (table["KEYWORD"] == "DRIFT").any():
            return
        lengths = lengths_from_positions(table)
    yield _closed(table.assign(L=lengths[0]), direction, totals)
    yield _closed(from_centres(table.assign(L=lengths[1]), direction), direction, totals)
    yield _closed(from_entries(table.assign(L=lengths[2]), direction), direction, totals)


def _closed(table: pd.DataFrame, direction: int, totals: Totals | None) -> pd.DataFrame:
    """With the ring's end, which must be a drift away from the last row or from the first."""
    if totals is None:
        return table
    first, last, (length, *tunes) = table.iloc[[0]], table.iloc[[-1]], totals
    s = np.fmax(length, column(last, "S"))
    end = with_frames(last, drifts(s - column(last, "S")) @ frames_of(last))
    if np.nanmax([0, *np.abs(end[["MUX", "MUY"]].to_numpy()[0] - tunes)]) > 1e-4:
        to_first = Bodies.of(first, direction).maps() @ drifts(column(first, "S") - column(first, "L"))
        end = with_frames(first, inverse(to_first) @ frames_of(first)).assign(MUX=tunes[0], MUY=tunes[1])
    nothing = {name: 0.0 for name in ("K1L", *_OF_ELEMENTS) if name in table}
    end = end.assign(NAME="END", KEYWORD="MARKER", S=s, **nothing)
    return pd.concat([table, end], ignore_index=True).copy()  # The copy joins its blocks.


def _require_coupled_optics(path: Path, table: pd.DataFrame) -> None:
    """A skew gradient drives |f1001| = k1sl·√(βx·βy) / (8·sin π(Qx − Qy)). A solenoid's KSI is alike."""
    if not (absent := [name for name in (*R_COLUMNS, "DY", "DPY") if name not in table]):
        return
    beta = np.sqrt(column(table, "BETX") * column(table, "BETY"))
    drive = np.abs(seen_gradients(table).skew) * beta + np.abs(column(table, "KSI"))
    distance = np.abs(np.sin(np.pi * (table["MUX"].iloc[-1] - table["MUY"].iloc[-1])))
    if np.linalg.norm(drive) > 8 * distance * _NEGLIGIBLE_F1001:
        name = table["NAME"].iloc[int(drive.argmax())]
        raise InputError(f"{path}: {name} couples the planes, so the table needs {', '.join(absent)}")
