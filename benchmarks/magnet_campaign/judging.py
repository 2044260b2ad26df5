"""One case: a ring, its model file, a machine with errors, the fit, and what MAD-X says of its claims."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.magnet_campaign.files import draw_file, optics_in_form
from benchmarks.magnet_campaign.rings import (
    COUPLING,
    clear_of_resonances,
    draw_design,
    spoil,
    twiss,
)
from betatron import InputError, Measurement, find_magnet_errors
from betatron.arrays import rms

BETA = ["BETX", "BETY"]


@dataclass
class Outcome:
    """`pulls` are each claim's miss over its error bar, by kind of claim. A refused case has none."""

    seed: int
    traits: set[str]
    bpms: int
    causes: list[str]
    refusal: str = ""
    pulls: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_sound(self):
        return not self.causes

    @property
    def names_its_cause(self):
        return any(re.search(cause, self.refusal) for cause in self.causes)

    @property
    def worst(self):
        return max((np.abs(pulls).max(initial=0) for pulls in self.pulls.values()), default=0)

    def __str__(self):
        worst = {kind: round(float(np.abs(one).max(initial=0)), 1) for kind, one in self.pulls.items()}
        return f"{self.seed}: {self.bpms} BPMs, {', '.join(sorted(self.traits))}\n    {self.refusal or worst}"


def run_case(madx, seed):
    """`madx` is a cpymad process, which can serve each seed once."""
    rng = np.random.default_rng(seed)
    design = draw_design(madx, rng, seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = draw_file(madx, design, rng, folder)
        form = next((form for form in ("centre", "entry") if form in model.traits), "exit")
        bpms = design.table.index[design.table["NAME"].str.startswith("BPM")]
        nominal = optics_in_form(madx, form, design.table)
        errors, about = _spoil_machine(madx, design, rng, folder)

        def seen():
            table = twiss(madx, centre=form == "centre")
            return optics_in_form(madx, form, table) if form == "entry" and table is not None else table

        machine = seen()
        outcome = Outcome(seed, design.traits | model.traits | about, len(bpms), model.causes)
        try:
            result = find_magnet_errors(model.path, _measure(machine, bpms, rng))
        except InputError as error:
            outcome.refusal = str(error).removeprefix(scratch)
            return outcome
        result.write(folder / "out")
        fitted = result.twiss().set_index("NAME").reindex(bpms).dropna()
        sigma = fitted[["ERRBETX", "ERRBETY"]].to_numpy()

        def beta(table):
            return np.full(sigma.shape, np.inf) if table is None else table.loc[fitted.index, BETA].to_numpy()

        def beating_pulls(table, claim):
            """The rms beating can be off by as much as beta is."""
            true, planes = beta(table) / beta(nominal) - 1, result.summary.planes
            return np.array(
                [(getattr(one, claim) - rms(true[:, n])) / one.beta_sigma for n, one in enumerate(planes)]
            )

        found = result.table.set_index("NAME")
        # Repeated names are counted among the file's rows, so a file that lacks some has others.
        if not {"rows missing", "repeated names"} <= outcome.traits:
            outcome.pulls["errors"] = ((found["ERROR"] - errors[found.index]) / found["SIGMA"]).to_numpy()
        outcome.pulls["beta"] = ((beta(fitted) - beta(machine)) / sigma).ravel()
        outcome.pulls["beating"] = beating_pulls(machine, "beta_beating")
        if result.correction:
            madx.call(str(folder / "out/correction/changeparameters_iter_correct.madx"))
            outcome.pulls["corrected"] = beating_pulls(seen(), "beta_beating_corrected")
        design.use(madx)
        _load_fitted(madx, folder / "out/beam1")
        outcome.pulls["files"] = ((beta(seen()) - beta(fitted)) / sigma).ravel()
    return outcome


def _spoil_machine(madx, design, rng, folder):
    """Give MAD-X errors of 3e-4 to 1e-2 rms, in every fifth machine with one faulty magnet among them.

    Returns the errors by magnet, and a description.
    """
    table, size = design.table, np.exp(rng.uniform(np.log(3e-4), np.log(1e-2)))
    rows = table.index[table[["K1L", "K1SL"]].any(axis=1)]
    magnets, faulty = rows.str.replace(r"\.\.\d", "", regex=True), rng.random() < 0.2
    while True:
        errors = pd.Series(rng.normal(0, size, magnets.nunique()), magnets.unique())
        chosen = errors.index[rng.integers(len(errors))]
        errors[chosen] += faulty * rng.choice([-1, 1]) * min(rng.uniform(8, 20) * size, 0.05)
        spoil(madx, design, errors[magnets].set_axis(rows), folder)
        machine = twiss(madx)
        if clear_of_resonances(machine, design.traits & COUPLING, 0.03):
            beating = (machine[BETA] / table[BETA] - 1).to_numpy()
            if rms(beating) < 0.3:
                about = {f"errors of {size:.2%}", f"beating of {rms(beating):.1%}", *["a fault"] * faulty}
                return errors, about
        size *= 0.7


def _measure(machine, bpms, rng):
    """Phases with 1e-4 to 2e-3 of noise on each BPM, and in every fourth machine the dispersion."""
    noise, tables = np.exp(rng.uniform(np.log(1e-4), np.log(2e-3))), {}
    for letter, other in (("X", "VMONITOR"), ("Y", "HMONITOR")):
        at = machine.loc[bpms]
        at = at[at["KEYWORD"] != other]
        advances = np.diff(rng.normal(at[f"MU{letter}"], noise)) % 1
        columns = {"NAME": at.index[:-1], "NAME2": at.index[1:], f"PHASE{letter}": advances}
        tables[f"phase_{letter.lower()}"] = pd.DataFrame(columns | {f"ERRPHASE{letter}": noise * 2**0.5})
        if letter == "X" and rng.random() < 0.25:
            true = (at["DX"] / at["BETX"] ** 0.5).to_numpy()
            error = rng.uniform(0.002, 0.02) * rms(true)
            columns = {"NAME": at.index, "NDX": rng.normal(true, error), "ERRNDX": error}
            tables["normalised_dispersion_x"] = pd.DataFrame(columns)
    return Measurement.from_tables(machine[["MUX", "MUY"]].iloc[-1].tolist(), **tables)


def _load_fitted(madx, folder):
    """As the manual says to."""
    if (folder / "errors.madx").exists():
        madx.call(str(folder / "errors.madx"))
    else:
        madx.input(f'readmytable, file="{folder}/errors.tfs", table=fitted; seterr, table=fitted;')
