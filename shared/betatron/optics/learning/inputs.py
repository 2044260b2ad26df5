"""From real measurements, with their missing and faulty BPMs, to the features that a model expects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import cholesky
from scipy.linalg.blas import dgemm
from scipy.linalg.lapack import dtrtri

from betatron.errors import InputError
from betatron.optics.measurement import Measurement, rms, robust_rms, wrap
from betatron.optics.ring import Floats
from betatron.optics.simulation.features import BETAS, DISPERSION, PHASES

# The rms difference (2π) between two models' phase advances beyond which they are other optics.
# Another tune or tune knob gives about half of it.
SAME_OPTICS = 2e-3
# A value is dropped if the others predict it this many times worse than they do a typical one.
OUTLIER_PULL = 5.0
_OUTLIER_ROUNDS = 8
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Observed:
    """Measured deviations from the nominal optics, each the sum of some features.

    A pair of BPMs with missing ones between them is the sum of several. `sums` is (values, features).
    """

    sums: sparse.csr_array
    values: Floats
    errors: Floats

    def direct(self) -> tuple[Floats, np.ndarray]:
        """The features that were measured on their own, with zero for the others; and which those are."""
        single = np.diff(self.sums.indptr) == 1
        values, present = np.zeros(self.sums.shape[1]), np.zeros(self.sums.shape[1], bool)
        columns = self.sums.indices[self.sums.indptr[:-1][single]]
        values[columns], present[columns] = self.values[single], True
        return values, present

    def inferred(self, mean: Floats, covariance: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """The most probable features, given their statistics in training with rms `noise`.

        A linear model on these is the one that training on just the measured values would have given.
        Also returns `whiten`: whitenᵀ·whiten is the inverse of the values' covariance, and zero for outliers.
        """
        joint = self._covariance_of_values(covariance)
        # Where the measurement is noisier than the training data, it counts for less.
        extra = np.maximum(self.errors**2 - self.sums @ noise**2, 0)
        joint.flat[:: len(joint) + 1] += extra + 1e-6 * joint.diagonal() + 1e-14
        # All in place: the LHC's matrix takes 90 MB.
        root = cholesky(joint.T, lower=True, overwrite_a=True, check_finite=False)
        whiten = dtrtri(root, lower=True, overwrite_c=True)[0]
        centred, kept = self.values - self.sums @ mean, np.arange(len(joint))
        for _ in range(_OUTLIER_ROUNDS):
            precision = np.einsum("ij,ij->j", whiten, whiten)
            pulls = np.abs(whiten @ centred @ whiten)[kept] / np.sqrt(precision[kept])
            # One bad value spoils its neighbours' pulls too, so only the worst go in each round.
            bad = pulls > max(OUTLIER_PULL * max(1.0, robust_rms(pulls)), pulls.max() / 2)
            if not bad.any():
                break
            # To drop values is to project out the directions that they have when whitened.
            dropped = np.linalg.qr(whiten[:, kept[bad]])[0]
            whiten = dgemm(-1.0, dropped, dropped.T @ whiten, 1.0, whiten, overwrite_c=True)
            whiten[:, kept[bad]], kept = 0, kept[~bad]
        return mean + np.einsum("f,fg->g", whiten @ centred @ whiten @ self.sums, covariance), whiten

    def _covariance_of_values(self, of_features: Floats) -> Floats:
        """A few rows at a time, since a sparse product would copy all of a single-precision matrix."""
        result = np.empty((len(self.values), len(self.values)))
        for start in range(0, len(result), _ROWS_AT_ONCE):
            rows = self.sums[start : start + _ROWS_AT_ONCE]
            used = np.unique(rows.indices)
            result[start : start + _ROWS_AT_ONCE] = rows[:, used] @ of_features[used] @ self.sums.T
        return result


def beam_of(features: pd.DataFrame, measurement: Measurement) -> int:
    """Which of a model's beams was measured."""
    names = measurement.phases[0]["NAME"]
    shares = features.groupby("BEAM")["NAME"].apply(lambda known: names.isin(known).mean())
    if not shares.max() > 0.5:
        raise InputError(f"{measurement.folder}: its BPMs are not those that the model was trained on")
    return int(shares.idxmax())


def observe(features: pd.DataFrame, measurements: Sequence[Measurement]) -> Observed:
    """Place the measurements on a model's features. Refuses those analysed with other optics."""
    beams = [beam_of(features, measurement) for measurement in measurements]
    if len(set(beams)) < len(beams):
        raise InputError("both measurements are of the same beam")
    parts = []
    for beam, measurement in zip(beams, measurements, strict=True):
        blocks = features[features["BEAM"] == beam].groupby("KIND", sort=False)
        tables = [*measurement.phases, measurement.dispersion, *measurement.beta]
        by_kind = dict(zip((*PHASES, DISPERSION, *BETAS), tables, strict=True))
        for kind, block in blocks:
            place = _pairs if kind in PHASES else _points
            columns, values, errors = place(block, by_kind[str(kind)], measurement)
            parts.append((columns, values, errors))
    columns = [spanned for part in parts for spanned in part[0]]
    starts = np.cumsum([0, *map(len, columns)])
    sums = sparse.csr_array(
        (np.ones(starts[-1]), np.concatenate(columns), starts), (len(columns), len(features))
    )
    return Observed(sums, *(np.concatenate([part[n] for part in parts]) for n in (1, 2)))


def require_same_optics(differences: Floats, what: object) -> None:
    """`differences` are between the phase advances (2π) of `what` and those that a model was trained on."""
    known = wrap(differences[np.isfinite(differences)])
    if len(known) and (difference := rms(known)) > SAME_OPTICS:
        raise InputError(
            f"{what}: has other optics than the model was trained on (the phase advances differ by "
            f"{difference:.1e} × 2π rms); train a model on these optics, or use --method fit"
        )


_Placed = tuple[list[np.ndarray], Floats, Floats]


def _pairs(block: pd.DataFrame, table: pd.DataFrame, measurement: Measurement) -> _Placed:
    start, end = (pd.Index(block["NAME"]).get_indexer(table[name]) for name in ("NAME", "NAME2"))
    known = (start >= 0) & (end >= 0) & (start != end)
    table, start, end = table[known], start[known], end[known]
    if known.sum() < len(known) / 2 or not len(table):
        raise InputError(f"{measurement.folder}: most of its BPM pairs are not among the model's BPMs")
    spans = [np.arange(a, a + (b - a) % len(block)) % len(block) for a, b in zip(start, end, strict=True)]
    each, columns = block["NOMINAL"].to_numpy(), block.index.to_numpy()
    nominal = np.array([each[span].sum() for span in spans])
    require_same_optics(table["MODEL"].to_numpy(float) - nominal, measurement.folder)
    # Modulo a half, which also mends the pairs on both sides of a BPM of reversed polarity.
    deviation = wrap(2 * (table["PHASE"].to_numpy(float) - nominal)) / 2
    return [columns[span] for span in spans], deviation, table["ERROR"].to_numpy(float)


def _points(block: pd.DataFrame, table: pd.DataFrame, _: Measurement) -> _Placed:
    place = pd.Index(block["NAME"]).get_indexer(table["NAME"])
    table, at = table[place >= 0], block.iloc[place[place >= 0]]
    nominal = at["NOMINAL"].to_numpy()
    unit = nominal if block["KIND"].iloc[0] in BETAS else 1.0
    deviation = (table["VALUE"].to_numpy(float) - nominal) / unit
    return list(at.index.to_numpy()[:, None]), deviation, table["ERROR"].to_numpy(float) / unit
