"""Real measurements, with their missing BPMs, in terms of a model's features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.arrays import Floats, Indices, Mask, wrap
from betatron.errors import InputError
from betatron.optics.learning.model import require_same_optics
from betatron.optics.observations.measurement import Measurement
from betatron.optics.simulation.features import BETAS, DISPERSION, PHASES

# For each measurement, the BPMs whose turn-by-turn data is not to be used.
Hidden = Sequence[Collection[str]]


@dataclass(frozen=True)
class Observed:
    """Measured deviations from the nominal optics, each the sum of some features.

    Attributes:
        sums: (values, features). A pair of BPMs with missing ones between them is the sum of several.
        faults: (values, sources): how an error of one BPM's phase or dispersion enters the values.
        sources: the measurement and the BPM of each of those.
    """

    sums: sparse.csr_array
    values: Floats
    errors: Floats
    faults: sparse.csc_array
    sources: list[tuple[int, str]]

    def faults_of(self, hidden: Hidden) -> sparse.csc_array:
        gone = {(place, name) for place, names in enumerate(hidden) for name in names}
        return self.faults[:, np.flatnonzero([source in gone for source in self.sources])]

    def direct(self, hidden: Hidden) -> tuple[Floats, Mask]:
        """The features that were measured on their own, with zero for the others; and which those are."""
        single = np.diff(self.sums.indptr) == 1
        single[self.faults_of(hidden).indices] = False
        values, present = np.zeros(self.sums.shape[1]), np.zeros(self.sums.shape[1], bool)
        columns = self.sums.indices[self.sums.indptr[:-1][single]]
        values[columns], present[columns] = self.values[single], True
        return values, present


@dataclass(frozen=True)
class _Placed:
    """One table's values. Each sums the features `spans`, and an error at its `ends` adds this sign to it."""

    spans: list[Indices]
    values: Floats
    errors: Floats
    ends: dict[int, list[str]]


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
    parts, entries = list[_Placed](), []
    sources: dict[tuple[int, str, str], int] = {}
    for place, (beam, measurement) in enumerate(zip(beams, measurements, strict=True)):
        tables = [*measurement.phases, measurement.dispersion, *measurement.beta]
        by_kind = dict(zip((*PHASES, DISPERSION, *BETAS), tables, strict=True))
        for kind, block in features[features["BEAM"] == beam].groupby("KIND", sort=False):
            first, table = sum(len(part.values) for part in parts), by_kind[str(kind)]
            parts.append(_pairs(block, table, measurement) if kind in PHASES else _points(block, table))
            entries += [
                (sign, first + row, sources.setdefault((place, name, str(kind)), len(sources)))
                for sign, names in parts[-1].ends.items()
                for row, name in enumerate(names)
            ]
    spans = [span for part in parts for span in part.spans]
    starts, (signs, *places) = np.cumsum([0, *map(len, spans)]), np.transpose(entries)
    return Observed(
        sparse.csr_array((np.ones(starts[-1]), np.concatenate(spans), starts), (len(spans), len(features))),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.errors for part in parts]),
        sparse.csc_array((signs, places), (len(spans), len(sources)), float),
        [source[:2] for source in sources],
    )


def _pairs(block: pd.DataFrame, table: pd.DataFrame, measurement: Measurement) -> _Placed:
    start, end = (pd.Index(block["NAME"]).get_indexer(table[name]) for name in ("NAME", "NAME2"))
    known = (start >= 0) & (end >= 0) & (start != end)
    table, start, end = table[known], start[known], end[known]
    if known.sum() < len(known) / 2 or not len(table):
        raise InputError(f"{measurement.folder}: most of its BPM pairs are not among the model's BPMs")
    each, columns = block["NOMINAL"].to_numpy(), block.index.to_numpy()
    spans = [np.arange(a, a + (b - a) % len(each)) % len(each) for a, b in zip(start, end, strict=True)]
    nominal = np.array([each[span].sum() for span in spans])
    require_same_optics(table["MODEL"].to_numpy(float) - nominal, measurement.folder)
    # Modulo a half, which also mends the pairs on both sides of a BPM of reversed polarity.
    deviation = wrap(2 * (table["PHASE"].to_numpy(float) - nominal)) / 2
    ends = {-1: table["NAME"].tolist(), 1: table["NAME2"].tolist()}
    return _Placed([columns[span] for span in spans], deviation, table["ERROR"].to_numpy(float), ends)


def _points(block: pd.DataFrame, table: pd.DataFrame) -> _Placed:
    place = pd.Index(block["NAME"]).get_indexer(table["NAME"])
    table, at = table[place >= 0], block.iloc[place[place >= 0]]
    nominal, is_beta = at["NOMINAL"].to_numpy(), block["KIND"].iloc[0] in BETAS
    unit = nominal if is_beta else 1.0
    deviation, errors = (
        (table["VALUE"].to_numpy(float) - nominal) / unit,
        table["ERROR"].to_numpy(float) / unit,
    )
    # K-modulation needs no turn-by-turn data.
    ends = {} if is_beta else {1: table["NAME"].tolist()}
    return _Placed(list(at.index.to_numpy()[:, None]), deviation, errors, ends)
