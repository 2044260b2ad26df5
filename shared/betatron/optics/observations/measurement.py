"""One beam's measured optics, from an omc3 or GetLLM folder."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Mask
from betatron.errors import InputError
from betatron.files.archives import unpacked
from betatron.files.tfs import TfsFile, read_table, write_table

PLANES = ("x", "y")

# In order of preference. GetLLM's plain file is the driven motion whenever a free one exists.
_PHASE_FILES = ("phase_{}.tfs", "getphase{}_free.out", "getphase{}_free2.out", "getphase{}.out")
_DRIVEN_FILE = "phase_driven_{}.tfs"
_DISPERSION_FILES = ("normalised_dispersion_x.tfs", "getndx.out")
_KMOD_FILES = ("beta_kmod_{}.tfs", "getkmodbeta{}.out", "lsa_results.tfs")
_BETA_FROM_PHASE_FILES = ("beta_phase_{}.tfs", "getbeta{}_free.out")
# The file in which omc3 writes each column.
_OMC3_FILES = {"NDX": _DISPERSION_FILES[0]} | {
    stem + plane.upper(): files[0].format(plane)
    for stem, files in (("PHASE", _PHASE_FILES), ("BET", _KMOD_FILES))
    for plane in PLANES
}

PerPlane = tuple[pd.DataFrame, pd.DataFrame]
NO_VALUES = pd.DataFrame({"NAME": np.empty(0, str), "VALUE": np.empty(0), "ERROR": np.empty(0)})


@dataclass(frozen=True)
class Measurement:
    """One beam's measurement. Names are in upper case, and an ERROR of zero means that none was given.

    Attributes:
        phases: for each plane, a row for each pair of BPMs: NAME, NAME2, the advance from one to the
            other, PHASE, with its ERROR, and the MODEL advance that the analysis used (NaN if the file
            doesn't say). All are in units of 2π, modulo 1.
        tunes: fractional; NaN if the files don't give them.
        dispersion: NAME, and the normalised dispersion's VALUE and ERROR in √m. It may be empty.
        beta: for each plane, NAME, VALUE and ERROR in m from k-modulation. They may be empty.
        beta_from_phase: the same for the beta that the analysis derived from the phases.
    """

    folder: Path
    phases: PerPlane
    tunes: tuple[float, float]
    dispersion: pd.DataFrame
    beta: PerPlane
    beta_from_phase: PerPlane

    def without(self, bpms: Collection[str]) -> "Measurement":
        """As if these BPMs had given no turn-by-turn data: the pairs on either side of one are joined."""
        if not (gone := set(bpms)):
            return self
        x, y = (_joined_across(table, gone) for table in self.phases)
        return replace(self, phases=(x, y), dispersion=self.dispersion[~self.dispersion["NAME"].isin(gone)])

    def with_beta(self, more: Sequence[PerPlane]) -> "Measurement":
        """With further k-modulation results. The same result given twice counts once."""
        x, y = (pd.concat(tables).drop_duplicates() for tables in zip(self.beta, *more, strict=True))
        return replace(self, beta=(x, y))


def read_measurement(source: str | Path) -> Measurement:
    """Read a folder, or an archive of one. The files may be in one of its subfolders."""
    with unpacked(Path(source)) as root:
        if not root.is_dir():
            cause = "is a file; give the measurement's folder" if root.exists() else "no such folder"
            raise InputError(f"{root}: {cause}")
        files = _files_beside_phases(root)
        (x, tune_x), (y, tune_y) = (_read_phases(root, files, plane) for plane in PLANES)
        dispersion = _read_values(files, _DISPERSION_FILES, "NDX")
        kmod, from_phase = _read_beta(files, _KMOD_FILES), _read_beta(files, _BETA_FROM_PHASE_FILES)
        return Measurement(Path(source), (x, y), (tune_x, tune_y), dispersion, kmod, from_phase)


def read_kmod(source: str | Path) -> list[PerPlane]:
    """The k-modulation results in an lsa_results.tfs, or anywhere in a folder or an archive."""
    with unpacked(Path(source)) as root:
        if not root.is_dir():
            read_table(root, ["NAME"])
            found = [_read_beta({"lsa_results.tfs": root}, _KMOD_FILES)]
        else:
            folders = {path.parent for path in root.rglob("*") if path.is_file()}
            found = [_read_beta(_files_in(folder), _KMOD_FILES) for folder in sorted(folders)]
        if not any(len(table) for planes in found for table in planes):
            raise InputError(
                f"{root}: no k-modulation results here; expected lsa_results.tfs or beta_kmod_x.tfs"
            )
        return found


def write_measurement(folder: Path, tunes: Floats, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write omc3's files. The keys of `tables` are omc3's columns, such as PHASEX, NDX and BETY.

    Each has NAME, for phases NAME2, then VALUE and ERROR. Phases and `tunes` are written modulo 1.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for column, table in tables.items():
        table = table.assign(VALUE=table["VALUE"] % 1) if "NAME2" in table else table
        table = table.rename(columns={"VALUE": column, "ERROR": f"ERR{column}"})
        if len(table):
            write_table(folder / _OMC3_FILES[column], table, Q1=tunes[0] % 1, Q2=tunes[1] % 1)


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file()}


def _files_beside_phases(root: Path) -> dict[str, Path]:
    wanted = {name.format(plane) for name in (*_PHASE_FILES, _DRIVEN_FILE) for plane in PLANES}
    if wanted & (files := _files_in(root)).keys():
        return files
    folders = sorted({path.parent for path in root.rglob("*") if path.name.lower() in wanted})
    if len(folders) > 1:
        names = ", ".join(str(folder.relative_to(root)) for folder in folders[:4])
        raise InputError(f"{root}: holds {len(folders)} measurements ({names}); give one for each beam")
    return _files_in(folders[0]) if folders else {}


def _read_phases(root: Path, files: dict[str, Path], plane: str) -> tuple[pd.DataFrame, float]:
    letter, expected = plane.upper(), [name.format(plane) for name in _PHASE_FILES]
    present = [files[name] for name in expected if name in files]
    if not present and _DRIVEN_FILE.format(plane) in files:
        raise InputError(
            f"{root}: has only the driven motion's phases ({_DRIVEN_FILE.format(plane)}); "
            "analyse the data again with compensation, which writes the free ones"
        )
    if not present:
        raise InputError(f"{root}: no {plane} phase advances here; expected {expected[0]} or {expected[-1]}")
    # GetLLM leaves only a header in the free files of a measurement that wasn't driven.
    for path in present:
        table = read_table(path, ["NAME", "NAME2", f"PHASE{letter}"], may_be_empty=path != present[-1])
        if len(table):
            break
    phase, model = table.numbers(f"PHASE{letter}"), table.numbers(f"PHASE{letter}MDL", f"PH{letter}MDL")
    if (np.abs(phase) > 1.5).sum() > 0.25 * np.isfinite(phase).sum():
        raise InputError(f"{path}: PHASE{letter} must be in units of 2π, modulo 1")
    pairs = {
        "NAME": table.names("NAME"),
        "NAME2": table.names("NAME2"),
        "PHASE": phase,
        "ERROR": _error_bars(table, f"ERRPHASE{letter}", f"STDPH{letter}"),
        # A column of zeros is no model.
        "MODEL": np.where(model == 0, np.nan, model),
    }
    return _rows(pairs, np.isfinite(phase)), table.number(f"Q{PLANES.index(plane) + 1}") % 1


def _read_beta(files: dict[str, Path], choices: Sequence[str]) -> PerPlane:
    x, y = (
        _read_values(files, [name.format(plane) for name in choices], f"BET{plane.upper()}", above=0)
        for plane in PLANES
    )
    return x, y


def _read_values(
    files: dict[str, Path], choices: Sequence[str], column: str, above: float = -np.inf
) -> pd.DataFrame:
    """NAME, VALUE and ERROR from the first of these files that has them."""
    for path in (files[name] for name in choices if name in files):
        table = read_table(path, ["NAME"], may_be_empty=True)
        if column in table:
            values, errors = table.numbers(column), _error_bars(table, f"ERR{column}", f"STD{column}")
            return _rows({"NAME": table.names("NAME"), "VALUE": values, "ERROR": errors}, values > above)
    return NO_VALUES


def _error_bars(table: TfsFile, *columns: str) -> Floats:
    return np.nan_to_num(np.abs(table.numbers(*columns)))


def _rows(columns: Mapping[str, Any], kept: Mask) -> pd.DataFrame:
    return pd.DataFrame({name: np.asarray(values)[kept] for name, values in columns.items()})


def _joined_across(pairs: pd.DataFrame, gone: set[str]) -> pd.DataFrame:
    rows: list[list] = []
    for name, name2, phase, error, model in pairs.itertuples(index=False):
        if name not in gone:
            rows.append([name, name2, phase, error, model])
        elif rows and rows[-1][1] == name:
            # The BPM's own noise cancels in the sum, so the error bar doesn't grow.
            first, _, before, other_error, model_before = rows[-1]
            rows[-1] = [
                first,
                name2,
                (before + phase) % 1,
                max(error, other_error),
                (model_before + model) % 1,
            ]
    return pd.DataFrame([row for row in rows if row[1] not in gone], columns=pairs.columns).astype(
        pairs.dtypes
    )
