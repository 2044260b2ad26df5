"""One beam in MAD-X, which takes one machine's errors after another."""

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices
from betatron.errors import InputError
from betatron.optics.lattice.gradients import column, turned
from betatron.optics.lattice.madx.scripts import ERROR_COLUMNS, is_element_name
from betatron.optics.lattice.madx.sequences import set_errors
from betatron.optics.lattice.madx.session import Madx, MadxError, UnstableError
from betatron.optics.lattice.ring import OWN_ERROR
from betatron.optics.linear.strengths import Strengths
from betatron.optics.simulation.engines import match_tunes
from betatron.optics.simulation.ensemble import GRADIENT, BeamErrors
from betatron.optics.simulation.features import Deviations, advances

TUNE_TOLERANCE = 1e-5
_COLUMNS = ("MUX", "MUY", "BETX", "BETY", "DX")
_ALIGNMENT = {"dx": "DX", "dy": "DY", "ds": "DS", "roll": "DPSI"}


class MadxBeam:
    """`seterr` searches the whole ring for each of its rows, which takes longer than a twiss. So gradients
    go through a variable for each magnet, and only misalignments through `seterr`.
    """

    def __init__(self, madx: Madx, sequence: str, beam: BeamErrors, knobs: dict[str, float]) -> None:
        self.madx, self._beam, self.twiss_calls = madx, beam, 0
        elements, changes = beam.ring.elements, beam.changes
        self._gradients = changes[changes["KIND"] == GRADIENT]
        self._alignments = changes[changes["KIND"] != GRADIENT]
        self._magnets = np.union1d(self._gradients["ROW"], np.flatnonzero(beam.trims.any(axis=1)))
        self._rows = np.r_[np.union1d(*beam.monitors.rows), len(elements) - 1]
        self._nominal = elements.iloc[self._rows][list(_COLUMNS)].to_numpy(float).T

        own = madx.own_errors
        self._own = own.set_axis(beam.ring.element_names.get_indexer(own.index))
        changed = np.unique(np.r_[self._magnets, changes["ROW"], self._own.index]).astype(np.intp)
        self._names = self._separate_names(sequence, changed)
        if len(own):
            self._assign(self._own)
        renamed = elements.assign(NAME=self._names)

        # The table already holds the matched tunes, so take its strengths instead of matching again.
        loaded = madx.twiss(["NAME", "KEYWORD", "K1L"])
        in_madx = _same_rows(renamed, loaded)
        self._madx_rows = in_madx[self._rows].tolist()
        direction = beam.ring.direction
        matched = direction * (elements["K1L"].to_numpy() - loaded["K1L"].to_numpy()[in_madx])
        matched -= column(elements, OWN_ERROR + "K1L") * (elements["K1L"].to_numpy() != 0)
        self._matched = matched[self._magnets]
        unit = Strengths.upright(np.full(len(elements), float(direction)))
        self._polarity = np.sign(turned(unit, column(elements, "TILT")).k1l)[self._magnets]
        if unknown := sorted({knob.lower() for knob in knobs} - set(madx.variables())):
            raise InputError(f"the lattice has no knob {unknown[0]}")
        madx.run("".join(f"{knob} = {value!r};" for knob, value in knobs.items()))
        self._attach_variables(renamed.iloc[self._magnets])

    def twiss(self, draw: np.ndarray, trims: Floats, columns: tuple[str, ...]) -> pd.DataFrame:
        """The whole table of the machine with these variables and trims."""
        self._set_alignment(draw)
        self._set_gradients(draw, trims)
        return self.madx.twiss(columns)

    def matched(self, draw: np.ndarray, start: Floats, response: Floats | None) -> tuple[Floats, Deviations]:
        """The (2, 1) trims and the optics of one machine, rematched from `start` if there is a `response`."""
        self._set_alignment(draw)
        tried: list[Deviations] = []

        def shifts_at(trims: Floats) -> Floats:
            self._set_gradients(draw, trims[:, 0])
            tried.append(self._deviations())
            return tried[-1].tunes

        if response is None:
            shifts_at(start)
            return start, tried[-1]
        trims = match_tunes(shifts_at, start, response, TUNE_TOLERANCE)
        tried[-1].tunes[np.isnan(trims)] = np.nan
        return trims, tried[-1]

    def _separate_names(self, sequence: str, rows: Indices) -> np.ndarray:
        """Each element's name, once those `rows` that share theirs have been replaced by copies."""
        shared = self._beam.ring.elements["NAME"]
        names, use = shared.to_numpy(object, copy=True), (shared.groupby(shared).cumcount() + 1).to_numpy()
        rows = rows[shared.duplicated(keep=False).to_numpy()[rows]]
        if odd := [name for name in names[rows] if not is_element_name(name)]:
            raise InputError(f"{odd[0][:60]!r} can't be the name of a MAD-X element")
        if len(rows):
            copies = "".join(f"betatron.{row}: {names[row]};\n" for row in rows)
            swaps = "".join(
                f"replace, element={names[row]}[{use[row]}], by=betatron.{row};\n" for row in rows
            )
            # MAD-X counts the uses within each subsequence, until it reads the flattened ring anew.
            self.madx.run(f'set, format="25.17g"; save, sequence={sequence}, file="betatron.seq", bare;')
            self.madx.call("betatron.seq")
            self.madx.run(
                f"{copies} seqedit, sequence={sequence}; {swaps} endedit; use, sequence={sequence};"
            )
            names[rows] = [f"BETATRON.{row}" for row in rows]
        return names

    def _attach_variables(self, magnets: pd.DataFrame) -> None:
        statements = []
        thin = magnets["KEYWORD"] == "MULTIPOLE"
        orders = iter(self.madx.multipoles(magnets["NAME"][thin].str.lower().tolist()))
        gradients = iter(self.madx.evaluate(*(f"{name.lower()}->k1" for name in magnets["NAME"][~thin])))
        for number, (name, length, is_thin) in enumerate(
            zip(magnets["NAME"], magnets["L"], thin, strict=True)
        ):
            if is_thin:
                knl = [repr(value) for value in [*next(orders), 0.0, 0.0]]
                knl[1] += f" + betatron{number}"
                statements.append(f"{name}, knl := {{{', '.join(knl)}}};")
            else:
                statements.append(f"{name}, k1 := {next(gradients)!r} + betatron{number} / {length!r};")
        self.madx.run("\n".join(statements))

    def _set_gradients(self, draw: np.ndarray, trims: Floats) -> None:
        sizes = self._gradients["WEIGHT"].to_numpy() * draw[self._gradients["VARIABLE"]]
        change = np.bincount(self._gradients["ROW"], sizes, len(self._beam.trims)) + self._beam.trims @ trims
        values = self._matched + self._polarity * change[self._magnets]
        self.madx.run("\n".join(f"betatron{n} = {value!r};" for n, value in enumerate(values.tolist())))

    def _set_alignment(self, draw: np.ndarray) -> None:
        if self._alignments.empty:
            return
        rows, place = np.unique(self._alignments["ROW"], return_inverse=True)
        values = self._own.reindex(rows, fill_value=0.0).to_numpy(copy=True)
        kind = pd.Index(ERROR_COLUMNS).get_indexer(self._alignments["KIND"].map(_ALIGNMENT))
        np.add.at(values, (place, kind), draw[self._alignments["VARIABLE"]])
        self._assign(pd.DataFrame(values, rows, ERROR_COLUMNS))

    def _assign(self, errors: pd.DataFrame) -> None:
        """`errors` is indexed by row."""
        set_errors(self.madx, errors.set_axis(pd.Index(self._names[errors.index], name="NAME")).reset_index())

    def _deviations(self) -> Deviations:
        self.twiss_calls += 1
        try:
            found = self.madx.twiss(_COLUMNS, self._madx_rows).to_numpy(float).T
        except UnstableError:
            found = np.full(self._nominal.shape, np.nan)
        phase, beating = found[:2] - self._nominal[:2], found[2:4] / self._nominal[2:4] - 1
        dispersion = found[4] / np.sqrt(found[2]) - self._nominal[4] / np.sqrt(self._nominal[2])
        bpms = [np.searchsorted(self._rows, rows) for rows in self._beam.monitors.rows]
        return Deviations(
            tuple(advances(phase[plane, at, None], phase[plane, -1]) for plane, at in enumerate(bpms)),
            tuple(beating[plane, at, None] for plane, at in enumerate(bpms)),
            dispersion[bpms[0], None],
            phase[:, -1:],
        )


def _same_rows(stored: pd.DataFrame, loaded: pd.DataFrame) -> Indices:
    """For each stored element, its row in MAD-X's table, which may have other drifts and no subsequences."""
    ours, theirs = (
        np.flatnonzero((table["KEYWORD"] != "DRIFT") & ~table["NAME"].str.endswith(("$START", "$END")))
        for table in (stored, loaded)
    )
    if stored["NAME"].iloc[ours].tolist() != loaded["NAME"].iloc[theirs].tolist():
        raise MadxError("its elements are not those of its stored optics: register the lattice again")
    rows = np.full(len(stored), len(loaded) - 1)
    rows[ours] = theirs
    return rows
