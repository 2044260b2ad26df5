"""R², MAE and bias, for each family and for the combinations of magnets that the optics can tell apart."""

import re

import numpy as np
import pandas as pd

from betatron.optics.learning.manifest import Score
from betatron.optics.simulation.dataset import TRIM_FAMILY

TRIPLETS, OUTER_PAIR, INNER_PAIR = "Triplet magnets", "Q1+Q3", "Q2A+Q2B"
SYSTEMATIC, ARCS, ALL = "Triplets' systematic part", "MQ", "All, as Δk1l in 1/m"
_PAIRS = {
    OUTER_PAIR: (r"MQXA\.1([LR]\d)", r"MQXA.3\1"),
    INNER_PAIR: (r"MQXB\.A2([LR]\d)", r"MQXB.B2\1"),
}


def score(group: str, true: np.ndarray, predicted: np.ndarray) -> Score:
    """The scores of a prediction, pooled over arrays shaped (samples, values).

    With t the true values and r = true − predicted, each less its own column's mean,

        R² = 1 − ⟨r²⟩ / ⟨t²⟩,    bias = ⟨r t⟩ / ⟨t²⟩.

    So the bias is the fraction by which predictions fall short of the true values. The mean absolute error
    (MAE) and the rms figures are in the values' own units, with no mean removed.
    """
    residual = true - predicted
    spread, scatter = true - true.mean(axis=0), residual - residual.mean(axis=0)
    variance = _mean(spread**2) or np.inf
    return Score(
        group=group,
        size=true.shape[1],
        r2=1 - _mean(scatter**2) / variance,
        mae=_mean(np.abs(residual)),
        bias=_mean(scatter * spread) / variance,
        rms_true=_mean(true**2) ** 0.5,
        rms_predicted=_mean(predicted**2) ** 0.5,
        rms_residual=_mean(residual**2) ** 0.5,
    )


def magnet_groups(targets: pd.DataFrame) -> dict[str, np.ndarray]:
    """The groups of magnets that are scored, by name.

    Each is an array of indices into `targets`. The errors of the magnets in one row are averaged to give one
    scored value: a row holds a single magnet, a pair such as Q1 and Q3, or all the triplet magnets.
    """
    names, family = targets["NAME"].tolist(), targets["FAMILY"].to_numpy(str)
    groups = {}
    if (is_triplet := np.char.startswith(names, "MQX")).any():
        groups[TRIPLETS] = np.flatnonzero(is_triplet)[:, None]
        place = {name: column for column, name in enumerate(names)}
        for group, (first, second) in _PAIRS.items():
            found = [
                (match[0], match.expand(second)) for name in names if (match := re.fullmatch(first, name))
            ]
            groups[group] = np.array([[place[one], place[other]] for one, other in found if other in place])
        groups[SYSTEMATIC] = groups[TRIPLETS].T
    groups |= {str(name): np.flatnonzero(family == name)[:, None] for name in np.unique(family)}
    return {group: columns for group, columns in groups.items() if len(columns)}


def combined(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Average `values`, shaped (samples, targets), over each row of one of the `magnet_groups`."""
    return values.take(columns.ravel(), axis=1).reshape(len(values), *columns.shape).mean(axis=2)


def magnet_scores(targets: pd.DataFrame, true: np.ndarray, predicted: np.ndarray) -> list[Score]:
    """First all magnets together, in absolute terms so that weak trims don't count most; then each group."""
    magnets = np.count_nonzero(targets["FAMILY"] != TRIM_FAMILY)
    k1l = targets["K1L"].to_numpy(np.float32)[:magnets]
    scores = [score(ALL, k1l * true[:, :magnets], k1l * predicted[:, :magnets])]
    for group, columns in magnet_groups(targets).items():
        scores.append(score(group, combined(true, columns), combined(predicted, columns)))
    return scores


def feature_scores(features: pd.DataFrame, true: np.ndarray, predicted: np.ndarray) -> list[Score]:
    """For all these features together, and for each kind of each beam."""
    scores = [score("All", true, predicted)]
    for (beam, kind), columns in features.groupby(["BEAM", "KIND"], sort=False).indices.items():
        scores.append(score(f"Beam {beam + 1} {kind}", true[:, columns], predicted[:, columns]))
    return scores


def _mean(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64))
