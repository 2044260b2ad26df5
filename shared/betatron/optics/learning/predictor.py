"""The magnets' errors according to a trained regression."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.optics.fit.found_errors import Estimate, error_columns
from betatron.optics.lattice.lhc import tune_trims
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring
from betatron.optics.learning.filling import apply_model
from betatron.optics.learning.inputs import Hidden, beam_of
from betatron.optics.learning.model import load_model, require_same_optics
from betatron.optics.linear.twiss import Optics, nominal_optics, twiss_of_all
from betatron.optics.observations.measured_machine import MeasuredMachine
from betatron.optics.observations.measurement import Measurement
from betatron.optics.observations.readings import FOLDS, cross_validate
from betatron.optics.simulation.features import PHASES

# For a ring's magnets that a model doesn't know: trims that were idle in its lattice.
MAX_UNKNOWN_MAGNETS = 0.25


class Predictor:
    """The model in `folder`, applied to measurements. `rings[i]` goes with `measurements[i]`.

    Errors are relative, and in the order of `magnets.names`. `fill` is as for `apply_model`.
    """

    def __init__(
        self,
        folder: str | Path,
        rings: Sequence[Ring],
        measurements: Sequence[Measurement],
        fill: str | Path = "regression",
    ) -> None:
        model, self.rings, self.magnets = load_model(folder), rings, Magnets.of(rings)
        if model.manifest.predicts != "magnets":
            raise InputError(f"{folder}: this model predicts {model.manifest.predicts}, not magnet errors")
        targets, trained_on, self._trims = pd.Index(model.targets["NAME"]), load_rings(model.lattice), []
        for ring, measurement in zip(rings, measurements, strict=True):
            beam = beam_of(model.features, measurement)
            _check_ring(model.features[model.features["BEAM"] == beam], ring)
            nodes = trained_on[beam].nodes_named(ring.names)
            knobs = [targets.get_loc(f"TRIM{knob}.B{beam + 1}") for knob in (1, 2)]
            self._trims.append((knobs, np.where(nodes < 0, 0, tune_trims(trained_on[beam])[:, nodes])))
        self._targets = targets.get_indexer(pd.Index(self.magnets.names))
        if (self._targets < 0).mean() > MAX_UNKNOWN_MAGNETS:
            raise InputError(f"{folder}: the model was trained on a lattice with other magnets")
        self._applied = apply_model(model, measurements, fill)

    def predict(self, folds: Sequence[Hidden] = ((),)) -> list[tuple[Floats, list[Floats]]]:
        """Without each fold's BPMs: the errors, and each ring's k1l (1/m) with them and the tune trims."""
        found = []
        for values in self._applied.targets(folds):
            errors = np.where(self._targets < 0, 0, values[self._targets])
            strengths = [
                self.magnets.strengths(beam, ring, errors) + values[knobs] @ trims
                for beam, (ring, (knobs, trims)) in enumerate(zip(self.rings, self._trims, strict=True))
            ]
            found.append((errors, strengths))
        return found

    def sigma(self) -> Floats:
        """The rms uncertainty of each error."""
        return np.where(self._targets < 0, self.magnets.prior_rms, self._applied.sigma()[self._targets])


def estimate_by_regression(problem: MeasuredMachine, model: Path, fill: str) -> Estimate:
    rings, readings = problem.rings, [beam.readings for beam in problem.beams]
    predictor = Predictor(model, rings, [beam.measurement for beam in problem.beams], fill)
    folds: list[Hidden] = [
        [
            ring.names[read.node[read.fold == fold]].tolist()
            for ring, read in zip(rings, readings, strict=True)
        ]
        for fold in range(FOLDS)
    ]
    (errors, strengths), *blind = predictor.predict([(), *folds])

    def optics(strengths: list[Floats]) -> list[Optics]:
        if stable := twiss_of_all(rings, strengths):
            return stable
        raise InputError(f"{model}: the errors that it predicts make the ring unstable; use the fit")

    def residuals(fold: int) -> list[Floats]:
        return [read.residual(at) for read, at in zip(readings, optics(blind[fold][1]), strict=True)]

    prior = problem.magnets.prior_rms
    rank = 1 + np.argsort(np.argsort(-np.abs(errors) / prior))
    table = pd.DataFrame(error_columns(errors, predictor.sigma(), prior) | {"RANK": rank})
    return Estimate("ridge", table, optics(strengths), cross_validate(readings, residuals))


def _check_ring(features: pd.DataFrame, ring: Ring) -> None:
    for plane, kind in enumerate(PHASES):
        pairs, phase = features[features["KIND"] == kind], nominal_optics(ring).phase[plane]
        start, end = (ring.nodes_named(pairs[name]) for name in ("NAME", "NAME2"))
        advance = np.where(
            (start < 0) | (end < 0), np.nan, phase[end] - phase[start] + (end < start) * phase[-1]
        )
        require_same_optics(advance - pairs["NOMINAL"].to_numpy(), "the lattice given as the model")
