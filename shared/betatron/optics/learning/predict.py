"""Applying a trained model to real measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.errors import InputError
from betatron.networks import Network
from betatron.optics.families import Magnets
from betatron.optics.learning.autoencoder import denoise
from betatron.optics.learning.inputs import beam_of, observe, require_same_optics
from betatron.optics.learning.model import Model, Regression, load_model
from betatron.optics.measurement import Measurement
from betatron.optics.ring import Floats, Ring
from betatron.optics.simulation.features import BETAS, PHASES
from betatron.reports import Figure, Report, points

# For a ring's magnets that a model doesn't know: trims that were idle in its lattice.
MAX_UNKNOWN_MAGNETS = 0.25
_KEY = ["KIND", "NAME", "NAME2"]


@dataclass(frozen=True)
class Prediction:
    """Relative `errors` and their rms uncertainty `sigma`, in the order of `Magnets.of(rings).names`.

    `k1l` has each ring's strengths (1/m) at every node, with the errors and the predicted tune trims.
    """

    errors: Floats
    k1l: list[Floats]
    _find_sigma: Callable[[], Floats]

    @cached_property
    def sigma(self) -> Floats:
        """On demand: it costs as much as the rest, and cross-validation doesn't need it."""
        return self._find_sigma()


def predict_errors(
    folder: str | Path,
    rings: Sequence[Ring],
    measurements: Sequence[Measurement],
    fill: str | Path = "regression",
) -> Prediction:
    """The magnets' errors according to the model in `folder`. `rings[i]` goes with `measurements[i]`.

    Args:
        fill: what stands in for features that weren't measured. "regression" infers them from the rest,
            and drops outliers. "zero" and the folder of an autoencoder are the paper's two ways.
    """
    model = load_model(folder)
    if model.manifest.predicts != "magnets":
        raise InputError(f"{folder}: this model predicts {model.manifest.predicts}, not magnet errors")
    beams = [beam_of(model.features, measurement) for measurement in measurements]
    for beam, ring in zip(beams, rings, strict=True):
        _check_ring(model.features[model.features["BEAM"] == beam], ring)
    table, target_sigma = _apply(model, measurements, fill)
    values, magnets = table.set_index("NAME")["VALUE"], Magnets.of(rings)
    target = values.index.get_indexer(pd.Index(magnets.names))
    if (target < 0).mean() > MAX_UNKNOWN_MAGNETS:
        raise InputError(f"{folder}: the model was trained on a lattice with other magnets")
    errors = np.where(target < 0, 0, values.to_numpy(float)[target])
    k1l = []
    for place, (beam, ring) in enumerate(zip(beams, rings, strict=True)):
        trims = values[[f"TRIM{knob}.B{beam + 1}" for knob in (1, 2)]].to_numpy(float)
        effect = model.trims[beam].reindex(ring.names).fillna(0).to_numpy()
        k1l.append(magnets.strengths(place, ring, errors) + effect @ trims)
    return Prediction(errors, k1l, lambda: np.where(target < 0, magnets.prior_rms, target_sigma()[target]))


def rebuild_optics(folder: str | Path, measurements: Sequence[Measurement]) -> pd.DataFrame:
    """What a model of beta, dispersion or denoised phases gives for the measured beams.

    The columns are BEAM (from 1), KIND, NAME, NAME2, the NOMINAL value, the VALUE and its rms SIGMA.
    """
    model = load_model(folder)
    if model.manifest.predicts == "magnets":
        raise InputError(
            f"{folder}: this model predicts magnet errors: give it to `betatron magnets --method`"
        )
    table, sigma = _apply(model, measurements, "regression")
    table["SIGMA"] = sigma()
    table = table[table["BEAM"].isin([beam_of(model.features, one) for one in measurements])]
    unit = table["NOMINAL"].where(table["KIND"].isin(BETAS), 1.0)
    absolute = {"VALUE": table["NOMINAL"] + unit * table["VALUE"], "SIGMA": unit * table["SIGMA"]}
    return table.assign(BEAM=table["BEAM"] + 1, **absolute).drop(columns="NOISE")


def rebuilt_report(table: pd.DataFrame) -> Report:
    report = Report("Rebuilt optics", {"Values": str(len(table))}, [])
    for (beam, kind), rows in table.groupby(["BEAM", "KIND"], sort=False):
        change, tab = rows["VALUE"] - rows["NOMINAL"], f"Beam {beam} {kind}"
        trace = points(str(kind), np.arange(len(rows)), change, rows["SIGMA"], rows["NAME"].tolist())
        report.sections.append(Figure("Rebuilt minus nominal", f"BPM ({tab})", str(kind), [trace], tab=tab))
    return report


def _apply(
    model: Model, measurements: Sequence[Measurement], fill: str | Path
) -> tuple[pd.DataFrame, Callable[[], Floats]]:
    """The model's targets with their VALUE, and a function that gives their rms uncertainties."""
    observed, function = observe(model.features, measurements), model.function
    if isinstance(function, Network):
        measured, present = observed.direct()
        _require_every_kind(model.features, present, "an autoencoder needs every beam that it was trained on")
        values = denoise(function, measured[None], present[None])[0]
        rms = model.manifest.scores[0].rms_residual
        return model.targets.assign(VALUE=values), lambda: np.full(len(values), rms)
    if fill == "regression":
        noise = model.features["NOISE"].to_numpy()
        features, whiten = observed.inferred(function.mean, function.covariance, noise)
        sigma = partial(_sigma_without_the_rest, function, observed.sums, whiten)
        return model.targets.assign(VALUE=function(features)), sigma
    features, present = observed.direct()
    _require_every_kind(model.features, present, "train on what was measured, or fill by regression")
    if fill != "zero":
        denoiser = load_model(fill)
        if denoiser.manifest.method != "autoencoder":
            raise InputError(f"{fill}: not an autoencoder")
        is_phase = model.features["KIND"].isin(PHASES).to_numpy()
        denoised = _apply(denoiser, measurements, fill)[0]
        phases = model.features[is_phase].merge(denoised, "left", _KEY, suffixes=("", "_OTHER"))
        if phases["VALUE"].isna().any():
            raise InputError(f"{fill}: the autoencoder was trained on other BPMs than the model")
        require_same_optics((phases["NOMINAL"] - phases["NOMINAL_OTHER"]).to_numpy(), fill)
        features[is_phase] = phases["VALUE"]
    return model.targets.assign(VALUE=function(features)), lambda: function.sigma


def _sigma_without_the_rest(regression: Regression, sums: sparse.csr_array, whiten: Floats) -> Floats:
    """The test error, widened by the part of each target that only unmeasured features would tell."""
    with_features = regression.covariance @ regression.weights
    with_values = whiten @ (sums @ with_features)
    explained = np.einsum("ft,ft->t", regression.weights, with_features, dtype=float)
    still_explained = np.einsum("vt,vt->t", with_values, with_values)
    return np.sqrt(regression.sigma**2 + np.maximum(explained - still_explained, 0))


def _require_every_kind(features: pd.DataFrame, present: np.ndarray, advice: str) -> None:
    for (beam, kind), columns in features.groupby(["BEAM", "KIND"]).indices.items():
        if not present[columns].any():
            raise InputError(f"the model takes {kind} of beam {beam + 1}, which wasn't measured: {advice}")


def _check_ring(features: pd.DataFrame, ring: Ring) -> None:
    elements = ring.elements.iloc[ring.rows].set_axis(ring.names)
    for kind, column in zip(PHASES, ("MUX", "MUY"), strict=True):
        pairs = features[features["KIND"] == kind]
        start, end = (pairs[name].map(elements[column]).to_numpy(float) for name in ("NAME", "NAME2"))
        advance = end - start + (end < start) * ring.elements[column].iloc[-1]
        require_same_optics(advance - pairs["NOMINAL"].to_numpy(), "the lattice given as the model")
