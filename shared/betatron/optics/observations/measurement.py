"""One beam's measured optics: from an omc3 or GetLLM folder, from DataFrames, or simulated."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.files.archives import unpacked
from betatron.files.tfs import TfsFile, table_from, write_table
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.motion import Drive
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.folder import MeasurementFolder
from betatron.optics.observations.kinds import KINDS
from betatron.optics.observations.kinds.beta import KMOD_FILES, Beta
from betatron.optics.observations.kinds.normalised_dispersion import DISPERSION_FILES
from betatron.optics.observations.kinds.phase import DRIVEN_FILE, PHASE_FILES, DrivenPhases, phase_table
from betatron.optics.observations.observable import PLANES
from betatron.optics.observations.readings import Readings

# The file in which omc3 writes each column.
_OMC3_FILES = {"NDX": DISPERSION_FILES[0]} | {
    stem + plane.upper(): files[0].format(plane)
    for stem, files in (("PHASE", PHASE_FILES), ("BET", KMOD_FILES))
    for plane in PLANES
}

PerPlane = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True, repr=False)
class Measurement:
    """One beam's measurement. Names are in upper case, and an ERROR of zero means that none was given.

    Make one with `load`, `from_tables` or `simulate`.

    Attributes:
        folder: where it came from, for messages.
        phases: for each plane, a row for each pair of BPMs: NAME, NAME2, the advance from one to the
            other, PHASE, with its ERROR, and the MODEL advance that the analysis used (NaN if the file
            doesn't say). All are in units of 2π, modulo 1.
        tunes: fractional; NaN if the files don't give them.
        dispersion: NAME, and the normalised dispersion's VALUE and ERROR in √m. It may be empty.
        beta: for each plane, NAME, VALUE and ERROR in m from k-modulation. They may be empty.
        beta_from_phase: the same for the beta that the analysis derived from the phases.
        driven: the advances as they were under a drive, if the files have them. The fit prefers those.
        is_compensated: whether the files say that the free phases were derived from driven ones.
        others: the tables of further kinds of reading, such as f1001. Each has a column NAME.
        headers: those of the horizontal phases' file, by names in upper case.
    """

    folder: Path
    phases: PerPlane
    tunes: tuple[float, float]
    dispersion: pd.DataFrame
    beta: PerPlane
    beta_from_phase: PerPlane
    driven: DrivenPhases | None = None
    others: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    is_compensated: bool = False
    warnings: tuple[str, ...] = ()  # Of the reading, or of the analysis of raw kicks.

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Measurement":
        """Read a folder, or an archive of one. The files may be in one of its subfolders."""
        with unpacked(Path(source)) as root:
            if not root.is_dir():
                cause = "is a file; give the measurement's folder" if root.exists() else "no such folder"
                raise InputError(f"{root}: {cause}")
            return cls._read(Path(source), MeasurementFolder.on_disk(root, _folder_of_phases(root)))

    @classmethod
    def from_tables(cls, tunes: Sequence[float] | None = None, **tables: pd.DataFrame) -> "Measurement":
        """From DataFrames that are named like omc3's files, and have their columns.

        `tunes` are needed only if the phases' tables don't have the headers Q1 and Q2.

        >>> Measurement.from_tables(phase_x=x, phase_y=y, tunes=(0.28, 0.31))  # doctest: +SKIP
        """
        headers = {} if tunes is None else dict(zip(("Q1", "Q2"), tunes, strict=True))
        named = {f"{name}.tfs": TfsFile.of_frame(table, name, headers) for name, table in tables.items()}
        folder = MeasurementFolder(Path("the measurement"), named)
        measurement = cls._read(folder.origin, folder)
        if unread := sorted(named.keys() - folder.asked_for):
            raise InputError(
                f"{unread[0].removesuffix('.tfs')} is not one of omc3's tables that the fit reads"
            )
        return measurement

    @classmethod
    def of_tables(cls, origin: Path, tables: Mapping[str, pd.DataFrame]) -> "Measurement":
        """As if a folder held these tables. Unlike `from_tables`, it passes over those that aren't read."""
        named = {f"{name}.tfs": TfsFile.of_frame(table, name) for name, table in tables.items()}
        return cls._read(origin, MeasurementFolder(origin, named))

    @classmethod
    def simulate(cls, ring: Ring, noise: float = 5e-4, seed: int | None = None) -> "Measurement":
        """The phases and tunes that this ring would show, with Gaussian `noise` (rms, in 2π) on each BPM."""
        optics, names, rng = nominal_optics(ring), ring.bpm_names, np.random.default_rng(seed)
        tables = {}
        for plane, phase in zip(PLANES, optics.phase[:, ring.bpms], strict=True):
            column, advances = f"PHASE{plane.upper()}", np.diff(rng.normal(phase, noise)) % 1
            tables[f"phase_{plane}"] = pd.DataFrame(
                {"NAME": names[:-1], "NAME2": names[1:], column: advances, f"ERR{column}": noise * 2**0.5}
            )
        return cls.from_tables(optics.tunes.tolist(), **tables)

    @classmethod
    def _read(cls, origin: Path, folder: MeasurementFolder) -> "Measurement":
        parts = {name: part for kind in KINDS for name, part in kind.read(folder).items()}
        own = {one.name: parts.pop(one.name) for one in fields(cls) if one.name in parts}
        warnings = tuple(
            f"{origin.name}: {what} is left out: {why}." for what, why in folder.left_out.items()
        )
        return cls(origin, **own, headers=phase_table(folder, "x").headers, others=parts, warnings=warnings)

    def __repr__(self) -> str:
        (x, y), (q1, q2) = map(len, self.phases), self.tunes
        return f"<Measurement {self.folder.name!r}: {x} and {y} phase advances, tunes {q1:.4f}, {q2:.4f}>"

    @property
    def bpm_names(self) -> set[str]:
        """The BPMs that have a phase in either plane."""
        return {
            name
            for table in (*self.phases, *(self.driven.phases if self.driven else ()))
            for end in ("NAME", "NAME2")
            for name in table[end].tolist()
        }

    def without(self, bpms: Collection[str]) -> "Measurement":
        """As if these BPMs had given no turn-by-turn data: the pairs on either side of one are joined."""
        if not (gone := set(bpms)):
            return self
        x, y = (_joined_across(table, gone) for table in self.phases)
        driven = self.driven and replace(
            self.driven, phases=tuple(_joined_across(table, gone) for table in self.driven.phases)
        )
        dispersion, *kept = (
            table[~table["NAME"].isin(gone)] for table in (self.dispersion, *self.others.values())
        )
        others = dict(zip(self.others, kept, strict=True))
        return replace(self, phases=(x, y), dispersion=dispersion, driven=driven, others=others)

    def free_and_uncoupled(self) -> "Measurement":
        """What a trained model can use of it."""
        if self.driven and self.driven.alone:
            raise InputError(f"{self.folder}: has only the driven motion's phases; use the method `fit`")
        unused = (
            f"{self.folder.name}: a trained model can't use {' and '.join(self.others)}, and takes what "
            "coupling does to the phases for errors of the magnets. The method `fit` uses them."
        )
        return replace(self, driven=None, others={}, warnings=self.warnings + (unused,) * bool(self.others))

    def drive(self, ring: Ring, plane: int) -> Drive | None:
        """None for free motion, and until `with_exciters` has placed the exciters on the ring."""
        if self.driven and self.driven.exciters[plane] in ring.node_of and self.driven.tunes[plane] > 0:
            return Drive(ring.node_of[self.driven.exciters[plane]], self.driven.tunes[plane])
        return None

    def with_beta(self, more: Sequence[PerPlane]) -> "Measurement":
        """With further k-modulation results. The same result given twice counts once."""
        x, y = (pd.concat(tables).drop_duplicates() for tables in zip(self.beta, *more, strict=True))
        return replace(self, beta=(x, y))


def place_measurement(ring: Ring, measurement: Measurement) -> Readings:
    """Every kind's readings at the ring's nodes. BPMs that the ring lacks are passed over."""
    known = measurement.without(measurement.bpm_names - ring.node_of.keys())
    kinds = [one for kind in KINDS for one in kind.each_plane()]
    driven = (replace(one, drive=known.drive(ring, one.plane)) if one.follows_drive else one for one in kinds)
    placed = (one.place(ring, known) for one in driven)
    return Readings.join([readings for readings in placed if readings is not None])


def read_kmod(source: str | os.PathLike[str] | pd.DataFrame) -> list[PerPlane]:
    """The k-modulation results in an lsa_results.tfs or its DataFrame, or in a folder or an archive."""
    with nullcontext(source) if isinstance(source, pd.DataFrame) else unpacked(Path(source)) as root:
        if isinstance(root, Path) and root.is_dir():
            origin, inside = root, sorted({path.parent for path in root.rglob("*") if path.is_file()})
            folders = [MeasurementFolder.on_disk(root, folder) for folder in inside]
        else:
            table = table_from(root, "kmod", ["NAME"])
            origin, folders = table.path, [MeasurementFolder(table.path, {KMOD_FILES[-1]: table})]
        found = [Beta.read(folder)["beta"] for folder in folders]
        if not any(len(table) for planes in found for table in planes):
            raise InputError(
                f"{origin}: no k-modulation results here; expected lsa_results.tfs or beta_kmod_x.tfs"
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


def holds_phases(root: Path) -> bool:
    """Whether an analysed measurement lies in this folder, or below it."""
    return any(path.name.lower() in _phase_files() for path in root.rglob("*"))


def _phase_files() -> set[str]:
    return {name.format(plane) for name in (*PHASE_FILES, DRIVEN_FILE) for plane in PLANES}


def _folder_of_phases(root: Path) -> Path:
    wanted = _phase_files()
    if any(path.name.lower() in wanted for path in root.iterdir()):
        return root
    folders = sorted({path.parent for path in root.rglob("*") if path.name.lower() in wanted})
    if len(folders) > 1:
        names = ", ".join(str(folder.relative_to(root)) for folder in folders[:4])
        raise InputError(f"{root}: holds {len(folders)} measurements ({names}); give one for each beam")
    return folders[0] if folders else root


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
