"""From models and measurements to each magnet's error, and the correction."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.optics.correction.beating import MAX_CORRECTORS
from betatron.optics.correction.circuit_files import read_changes, read_circuits
from betatron.optics.fit.method import estimate_by_fit
from betatron.optics.lattice.circuits import Circuits, single_magnets
from betatron.optics.lattice.families import read_families
from betatron.optics.lattice.lhc import named_circuits
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.measurement import Measurement, read_kmod, read_measurement
from betatron.optics.observations.pairing import check_measurement, ring_of, share_on
from betatron.optics.observations.readings import place_measurement
from betatron.optics.output.result import MagnetsResult

Location = str | Path
_Item = TypeVar("_Item")


def find_magnet_errors(
    models: Location | Sequence[Location | Ring],
    measurements: Location | Sequence[Location | Measurement],
    *,
    method: Location = "fit",
    fill: Location = "regression",
    prior: Location = "lhc",
    kmod: Location | Sequence[Location] = (),
    applied: Location | Sequence[Location] = (),
    circuits: Location | Sequence[Location] = (),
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
        circuits: the circuits to correct with, as omc3's JSON lists or tables. By default they are those
            that LHC names imply, or in another ring each quadrupole by itself.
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
    known, chosen = named_circuits(rings), None
    if circuits:
        chosen = read_circuits([Path(file) for file in circuits], known, rings)
        if len(chosen) > MAX_CORRECTORS:
            raise InputError(f"{circuits[0]}: a correction can use at most {MAX_CORRECTORS} circuits")
        known = chosen | known
    beams, settings = [], _settings(rings, known, applied)
    for beam, (ring, one) in enumerate(zip(rings, measured, strict=True)):
        beams.append(MeasuredBeam(beam + 1, ring, one, place_measurement(ring, one), settings[beam]))
        check_measurement(one, ring, beams[-1].readings, _label(models, beam))
    problem = MeasuredMachine(beams, Magnets.of(rings, read_families(prior)), known)
    if str(method) == "fit":
        estimate = estimate_by_fit(problem)
    else:
        from betatron.optics.learning.predictor import estimate_by_regression

        estimate = estimate_by_regression(problem, Path(method), str(fill))
    return MagnetsResult(problem, estimate, chosen, max_change)


def _listed(given: Location | Sequence[_Item]) -> Sequence[Location | _Item]:
    return [given] if isinstance(given, str | os.PathLike) else given


def _pair_up(
    models: Sequence[Location | Ring], measurements: Sequence[Location | Measurement]
) -> tuple[list[Ring], list[Measurement]]:
    if len(measurements) not in (1, 2) or len(models) not in (1, len(measurements)):
        raise InputError("give one measurement or two, and one model for each")
    measured = [one if isinstance(one, Measurement) else read_measurement(one) for one in measurements]
    loaded = [[model] if isinstance(model, Ring) else load_rings(model) for model in models]
    rings = [
        ring_of(one, loaded[beam % len(loaded)], _label(models, beam)) for beam, one in enumerate(measured)
    ]
    if len(rings) == 2 and share_on(rings[0], measured[1].phases[0]) > 0.5:
        raise InputError(
            f"{measured[0].folder} and {measured[1].folder} are of the same beam; fit each by itself"
        )
    return rings, measured


def _label(models: Sequence[Location | Ring], beam: int) -> str:
    model = models[beam % len(models)]
    return "the model" if isinstance(model, Ring) else str(model)


def _with_kmod(
    rings: Sequence[Ring], measured: list[Measurement], kmod: Sequence[Location]
) -> list[Measurement]:
    """Give each result to the beam whose BPMs it names. IPs have the same names in both beams."""
    for source in kmod:
        found = read_kmod(source)
        named = [{name for table in planes for name in table["NAME"].tolist()} for planes in found]
        own = [
            [planes for planes, names in zip(found, named, strict=True) if names & set(ring.names[ring.bpms])]
            for ring in rings
        ]
        if not any(own):
            raise InputError(f"{source}: names no BPM of the model; is it the other beam's?")
        measured = [one.with_beta(more) for one, more in zip(measured, own, strict=True)]
    return measured


def _settings(rings: Sequence[Ring], circuits: Circuits, applied: Sequence[Location]) -> list[Floats]:
    """Each ring's k1l with the corrections that were in the machine."""
    if not applied:
        return [ring.k1l for ring in rings]
    circuits = circuits | single_magnets(rings)
    changes = sum(read_changes(Path(file), circuits) for file in applied)
    return [ring.k1l + effects @ changes for ring, effects in zip(rings, circuits.effects, strict=True)]
