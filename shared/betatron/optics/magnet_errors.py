"""From models and measurements to each magnet's error, and the correction."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from betatron.arrays import Floats, rms
from betatron.errors import InputError
from betatron.files.out_folder import paths_among
from betatron.kicks.options import NO_EXCITER
from betatron.optics.correction.changes import Correction
from betatron.optics.correction.circuit_files import read_changes, read_circuits
from betatron.optics.fit.method import estimate_by_fit
from betatron.optics.lattice.circuits import Circuits, single_magnets
from betatron.optics.lattice.families import read_families
from betatron.optics.lattice.lhc import magnets_of_both_beams, named_circuits, skew_circuits
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.lattice.skew_circuits import upright_and_skew
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.exciters import with_exciters
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.measurement import (
    Measurement,
    PerPlane,
    holds_phases,
    place_measurement,
    read_kmod,
)
from betatron.optics.observations.momentum import chromatic_gradients
from betatron.optics.observations.observable import on_ring
from betatron.optics.observations.pairing import check_measurement, declared_offset, ring_of, share_on
from betatron.optics.observations.provenance import measurement_digest
from betatron.optics.options import MAX_MEASUREMENTS, MAX_ROUNDS, MagnetOptions
from betatron.optics.output.result import MagnetsResult

Location = str | os.PathLike[str]
Model: TypeAlias = Location | Ring | pd.DataFrame
# Options that take one value or several.
_LISTS = ("exciter", "kmod", "momentum_offset", "applied", "circuits", "circuit_lists", "region")
_MODELS_NEEDED = "give one model for all measurements, one for each, or one per beam with the beams in turn"


def find_magnet_errors(
    models: Model | Sequence[Model],
    measurements: Location | Measurement | Sequence[Location | Measurement],
    *,
    correct: bool = True,
    **options: Any,
) -> MagnetsResult:
    """Find every quadrupole's gradient error from the measurements of one beam or both, then correct them.

    Args:
        models: for each measurement, a `Ring` or anything that `Ring.load` takes.
            One two-beam lattice serves all, as does one model for each beam if the beams come in turn.
        measurements: for each beam, a `Measurement`, or a folder or archive of raw kicks, omc3 or GetLLM.
            Several of one beam, with the same optics or others, are fitted together.
        correct: False stops after the fit. `MagnetsResult.correct` then takes the second step.
        options: those of `MagnetOptions`, which are the command's. Where one names a table (`prior`,
            `kmod`, `applied`, `circuits`), a DataFrame with its columns will do. `applied` also takes
            an earlier `Correction`.

    >>> find_magnet_errors("collider", ["example/b1", "example/b2"], max_change=0.02).table  # doctest: +SKIP
    """
    lists = {name: listed(options[name]) for name in _LISTS if name in options}
    given = MagnetOptions[Any].checked(options | lists)
    by_fit, own_prior = str(given.method) == "fit", str(given.prior) != MagnetOptions[str]().prior
    if by_fit and str(given.fill) != "regression":
        raise InputError("`fill` needs a trained model as the `method`: the fit has no need to fill in BPMs")
    if not by_fit and (given.applied or own_prior or given.momentum_offset):
        raise InputError(
            "`applied`, `prior` and `momentum_offset` need the method `fit`, not a trained model"
        )
    problem, chosen = measured_machine(listed(models), listed(measurements), given)
    if by_fit:
        problem, estimate = estimate_by_fit(problem)
    else:
        from betatron.optics.learning.predictor import estimate_by_regression

        estimate = estimate_by_regression(problem, Path(given.method), str(given.fill))
    fitted = MagnetsResult(problem, estimate, inputs=paths_among(models, measurements, *options.values()))
    how = given.model_dump(include={"max_change", "region", "max_circuits", "hold_tunes"})
    if not correct:
        return fitted
    return fitted.with_correction(
        *(fitted.correct(chosen, round=one + 1, **how) for one in range(problem.rounds))
    )


def measured_machine(
    models: Sequence[Model], measurements: Sequence[Location | Measurement], given: MagnetOptions[Any]
) -> tuple[MeasuredMachine, Circuits | None]:
    """Everything read, checked and placed on its ring; and the circuits that were chosen to correct with."""
    rings, measured = _pair_up(models, measurements, given.exciter)
    firsts, by_fit = _first_of_each_beam(rings, measured), str(given.method) == "fit"
    is_series = len(set(firsts)) < len(firsts)
    if is_series and not by_fit:
        raise InputError("several measurements of one beam need the method `fit`, not a trained model")
    if len(given.momentum_offset) not in (0, len(measured)):
        raise InputError("give a `momentum_offset` for each measurement, or none")
    elements = [name for name in given.exciter if name.lower() != NO_EXCITER]
    if absent := [name for name in elements if all(name.upper() not in ring.element_names for ring in rings)]:
        raise InputError(f"exciter: the model has no element {absent[0]}")
    for beam, one in enumerate(measured):
        if by_fit:
            rings[beam], measured[beam] = with_exciters(rings[beam], one, given.exciter)
        else:
            measured[beam] = one.free_and_uncoupled()
    measured = _with_kmod(rings, measured, given.kmod)
    known, chosen = named_circuits(rings), None
    if given.circuits or given.circuit_lists:
        chosen = read_circuits(given.circuits, known | skew_circuits(rings), rings, given.circuit_lists)
        known = upright_and_skew(chosen, rings)[0] | known
    beams, settings = list[MeasuredBeam](), _settings(rings, known, given.applied)
    for beam, (ring, one) in enumerate(zip(rings, measured, strict=True)):
        model = _label(models, beam)
        offset = declared_offset(
            one, ring, model, given.momentum_offset[beam] if given.momentum_offset else None
        )
        setting = settings[beam] + offset * chromatic_gradients(ring)
        readings = place_measurement(ring, one)
        series = tuple(other for other in beams if other.first == firsts[beam] + 1), is_series
        beams.append(MeasuredBeam(beam + 1, ring, one, readings, setting, Path(model).name, offset, *series))
        check_measurement(beams[-1], model)
        if offset and not by_fit:
            raise InputError(f"{one.folder}: was measured off momentum, which needs the method `fit`")
    families = read_families(given.prior, magnets_of_both_beams(rings))
    return MeasuredMachine(beams, Magnets.of(rings, families), known, _inputs(given)), chosen


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _pair_up(
    models: Sequence[Model], measurements: Sequence[Location | Measurement], exciter: Sequence[str]
) -> tuple[list[Ring], list[Measurement]]:
    if not 0 < len(measurements) <= MAX_MEASUREMENTS:
        raise InputError(f"give 1 to {MAX_MEASUREMENTS} measurements")
    in_turn = len(models) == 2 and len(measurements) % 2 == 0
    if not (in_turn or len(models) in (1, len(measurements))):
        raise InputError(_MODELS_NEEDED)
    measured = [
        one if isinstance(one, Measurement) else _load(one, models[beam % len(models)], exciter)
        for beam, one in enumerate(measurements)
    ]
    loaded = [load_rings(model) for model in models]
    rings = [
        ring_of(one, loaded[beam % len(loaded)], _label(models, beam)) for beam, one in enumerate(measured)
    ]
    if 1 < len(models) < len(measured) and _first_of_each_beam(rings[:2], measured[:2]) == [0, 0]:
        raise InputError(_MODELS_NEEDED)
    return rings, measured


def _first_of_each_beam(rings: Sequence[Ring], measured: Sequence[Measurement]) -> list[int]:
    """For each measurement, the index of the first that is of its beam."""
    firsts, digests = list[int](), list(map(measurement_digest, measured))
    for index, (ring, one) in enumerate(zip(rings, measured, strict=True)):
        if (twin := digests.index(digests[index])) < index:
            raise InputError(f"{one.folder}: has the same phases as {measured[twin].folder}; give each once")
        same = (
            first
            for first in firsts
            if rings[first].direction == ring.direction and share_on(rings[first], one.phases[0]) > 0.5
        )
        firsts.append(next(same, index))
    if len(set(firsts)) > 2:
        raise InputError("the measurements are of more than two beams, by the names of their BPMs")
    if max(map(firsts.count, firsts)) > MAX_ROUNDS:
        raise InputError(f"a fit takes at most {MAX_ROUNDS} measurements of each beam")
    return firsts


def _load(source: Location, model: Model, exciter: Sequence[str]) -> Measurement:
    if Path(source).is_dir() and holds_phases(Path(source)):
        return Measurement.load(source)
    from betatron.optics.kick_optics import load_measurement  # Only raw kicks need what it imports.

    return load_measurement(source, model, exciter)


def _label(models: Sequence[Model], beam: int) -> str:
    model = models[beam % len(models)]
    return os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"


def _inputs(given: MagnetOptions[Any]) -> dict[str, list[str]]:
    """The names of what the options were given. A folder's path would mean nothing on another computer."""
    return {
        name: [Path(one).name if isinstance(one, str | os.PathLike) else "a table" for one in sources]
        for name in ("method", "prior", "kmod", "applied", "circuits")
        if (sources := listed(getattr(given, name)))
    }


def _with_kmod(
    rings: Sequence[Ring], measured: list[Measurement], kmod: Sequence[Location | pd.DataFrame]
) -> list[Measurement]:
    """Give each result to the first measurement whose BPMs it names, and whose design beta is nearest.

    IPs have the same names in both beams.
    """
    measured = list(measured)
    for source in kmod:
        found = [(planes, [_beta_distance(ring, planes) for ring in rings]) for planes in read_kmod(source)]
        if not (placed := [(planes, np.argmin(far)) for planes, far in found if np.isfinite(far).any()]):
            label = "kmod" if isinstance(source, pd.DataFrame) else source
            raise InputError(f"{label}: names no BPM of the model; is it the other beam's?")
        for planes, nearest in placed:
            measured[nearest] = measured[nearest].with_beta([planes])
    return measured


def _beta_distance(ring: Ring, planes: PerPlane) -> float:
    """The rms of ln(β / design β); infinite if they name none of the ring's BPMs."""
    placed = [on_ring(ring, table) for table in planes]
    if not any(ring.is_bpm[nodes].any() for nodes, _, _ in placed):
        return np.inf
    both = zip(placed, nominal_optics(ring).beta, strict=True)
    return rms(np.concatenate([np.log(beta / design[nodes]) for (nodes, beta, _), design in both]))


def _settings(
    rings: Sequence[Ring], circuits: Circuits, applied: Sequence[Location | pd.DataFrame | Correction]
) -> list[Floats]:
    """Each ring's k1l with the corrections that were in the machine. Skew settings are left to the fit."""
    if not applied:
        return [ring.k1l for ring in rings]
    circuits = circuits | single_magnets(rings)
    changes = sum(
        read_changes(one.table if isinstance(one, Correction) else one, circuits) for one in applied
    )
    beams = zip(rings, circuits.effects, strict=True)
    return [ring.k1l + ~ring.is_skew * (effects @ changes) for ring, effects in beams]
