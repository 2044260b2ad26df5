"""From models and measurements to each magnet's error, and the correction."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd

from betatron.errors import InputError
from betatron.optics.circuits import (
    circuit_effects,
    named_wiring,
    read_changes,
    read_circuits,
    unknown_circuits,
)
from betatron.optics.correction import MAX_CORRECTORS, usual_correctors
from betatron.optics.estimate import by_fit, by_regression
from betatron.optics.families import Magnets, read_families
from betatron.optics.fit.checks import check_measurement, ring_of
from betatron.optics.fit.readings import place_measurement
from betatron.optics.fit.solve import Problem
from betatron.optics.measurement import Measurement, read_kmod, read_measurement
from betatron.optics.model import load_rings
from betatron.optics.result import MagnetsResult
from betatron.optics.ring import Floats, Ring
from betatron.optics.twiss import nominal_optics

Source = str | Path
_Item = TypeVar("_Item")


def find_magnet_errors(
    models: Source | Sequence[Source | Ring],
    measurements: Source | Sequence[Source | Measurement],
    *,
    method: Source = "fit",
    fill: Source = "regression",
    prior: Source = "lhc",
    kmod: Source | Sequence[Source] = (),
    applied: Source | Sequence[Source] = (),
    circuits: Source | Sequence[Source] = (),
    max_change: float = 0.01,
) -> MagnetsResult:
    """Find every quadrupole's gradient error from the measurements of one beam or both.

    Args:
        models: for each beam, a twiss table, an omc3 model folder or a lattice. One two-beam lattice
            serves both.
        measurements: for each beam, an omc3 or GetLLM folder. Any folder may be a zip or tar archive.
        method: "fit", or the folder of a trained ridge model.
        fill: how a ridge model fills in missing BPMs: "regression", "zero" or an autoencoder's folder.
        prior: the errors to expect: a preset, omc3's error_deffs.txt, or a table of PATTERN and RMS.
        kmod: k-modulation results that are not in the measurements' folders.
        applied: corrections that were in the machine, but are not in the model.
        circuits: the circuits to correct with, as omc3's JSON lists or tables.
        max_change: the most that a correction may change a magnet, as a fraction of its strength or a
            main quadrupole's, whichever is larger.
    """
    if not 0 < max_change <= 0.5:
        raise InputError("max_change must be above 0, and at most 0.5")
    models, circuits, applied = _listed(models), _listed(circuits), _listed(applied)
    if str(method) == "fit" and str(fill) != "regression":
        raise InputError("`fill` needs a trained model as the `method`: the fit has no need to fill in BPMs")
    if str(method) != "fit" and (applied or str(prior) != "lhc"):
        raise InputError("`applied` and `prior` need the method `fit`: a trained model has its own prior")
    rings, measured = _pair_up(models, _listed(measurements))
    measured = _with_kmod(rings, measured, _listed(kmod))
    readings = []
    for beam, (ring, one) in enumerate(zip(rings, measured, strict=True)):
        nominal = nominal_optics(ring)
        readings.append(place_measurement(ring, nominal, one))
        check_measurement(one, ring, nominal, readings[-1], _label(models, beam))

    wiring = named_wiring(rings)
    correctors = usual_correctors(wiring, len(rings))
    if circuits:
        chosen = [read_circuits(Path(file), wiring, rings) for file in circuits]
        correctors = pd.concat(chosen).drop_duplicates(["CIRCUIT", "NAME"])
        if correctors["CIRCUIT"].nunique() > MAX_CORRECTORS:
            raise InputError(f"{circuits[0]}: a correction can use at most {MAX_CORRECTORS} circuits")
        wiring = pd.concat([correctors, wiring[~wiring["CIRCUIT"].isin(correctors["CIRCUIT"])]])
    magnets = Magnets.of(rings, read_families(prior))
    problem = Problem(rings, readings, magnets, wiring, _settings(rings, wiring, applied))
    if str(method) == "fit":
        estimate = by_fit(problem, measured)
    else:
        estimate = by_regression(problem, measured, Path(method), str(fill))
    return MagnetsResult(problem, measured, estimate, correctors, max_change)


def _listed(given: Source | Sequence[_Item]) -> Sequence[Source | _Item]:
    return [given] if isinstance(given, str | os.PathLike) else given


def _pair_up(
    models: Sequence[Source | Ring], measurements: Sequence[Source | Measurement]
) -> tuple[list[Ring], list[Measurement]]:
    if len(measurements) not in (1, 2) or len(models) not in (1, len(measurements)):
        raise InputError("give one measurement or two, and one model for each")
    measured = [one if isinstance(one, Measurement) else read_measurement(one) for one in measurements]
    loaded = [[model] if isinstance(model, Ring) else load_rings(model) for model in models]
    rings = [
        ring_of(one, loaded[beam % len(loaded)], _label(models, beam)) for beam, one in enumerate(measured)
    ]
    if len(rings) == 2 and measured[1].phases[0]["NAME"].isin(rings[0].names).mean() > 0.5:
        raise InputError(
            f"{measured[0].folder} and {measured[1].folder} are of the same beam; fit each by itself"
        )
    return rings, measured


def _label(models: Sequence[Source | Ring], beam: int) -> str:
    model = models[beam % len(models)]
    return "the model" if isinstance(model, Ring) else str(model)


def _with_kmod(
    rings: Sequence[Ring], measured: list[Measurement], kmod: Sequence[Source]
) -> list[Measurement]:
    """Give each result to the beam whose BPMs it names. IPs have the same names in both beams."""
    for source in kmod:
        found = read_kmod(source)
        own = [
            [planes for planes in found if pd.concat(planes)["NAME"].isin(ring.names[ring.bpms]).any()]
            for ring in rings
        ]
        if not any(own):
            raise InputError(f"{source}: names no BPM of the model; is it the other beam's?")
        measured = [one.with_beta(more) for one, more in zip(measured, own, strict=True)]
    return measured


def _settings(rings: Sequence[Ring], wiring: pd.DataFrame, applied: Sequence[Source]) -> list[Floats]:
    settings = [ring.k1l.copy() for ring in rings]
    for file in applied:
        changes = read_changes(Path(file))
        if unknown := unknown_circuits(changes.index, wiring):
            raise InputError(
                f"{file}: {unknown[0]} is no circuit of the model; give its magnets in `circuits`"
            )
        for ring, k1l in zip(rings, settings, strict=True):
            k1l += circuit_effects(wiring, ring, list(changes.index)) @ changes.to_numpy()
    return settings
