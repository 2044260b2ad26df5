"""The differences between the first and the second round of a fit, with error bars.

The fit learns how large the changes are, and where little changed, its error bars would only repeat that.
So they are taken instead with each magnet free to change by as much as its family's errors. They then say
what the measurements rule out.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.arrays import Floats, Indices
from betatron.optics.fit.findings import diagnosis
from betatron.optics.fit.findings.verdicts import Suspect
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.solve import Fit
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.measured_machine import MeasuredBeam
from betatron.optics.observations.observable import Observable
from betatron.optics.observations.readings import Readings

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class BeamChange:
    """`table` has NAME and S of each BPM, and the relative changes DBETX and DBETY of β / design β, with
    their error bars ERRDBETX and ERRDBETY. `tunes` is (2, planes): the changes, and their error bars."""

    before: MeasuredBeam
    after: MeasuredBeam
    table: pd.DataFrame
    tunes: Floats


@dataclass(frozen=True)
class Differences:
    """`magnets` has each one's CHANGE of relative error, with SIGMA, PRIOR, RESOLVED and RANK."""

    magnets: pd.DataFrame
    combinations: pd.DataFrame
    suspects: list[Suspect]
    beams: list[BeamChange]


def differences(fit: Fit, optics: list[Optics]) -> Differences:
    """`optics` are the fit's, on momentum."""
    [change] = fit.equations.unknowns.changes
    rank, suspects, doubt = diagnosis.likely_changes(fit, change)
    variance, each = fit.posterior.variance.copy(), sparse.eye_array(len(rank), format="csr")
    variance[change.terms] = np.maximum(variance[change.terms], fit.usual_variance[: len(change.terms)])
    open_minded = replace(fit, posterior=Posterior(fit.posterior.walks, variance))
    magnets = pd.DataFrame(diagnosis.estimates(open_minded, each, doubt, change.relative) | {"RANK": rank})
    combinations = diagnosis.combinations(open_minded, change.relative)
    return Differences(
        magnets.rename(columns={"ERROR": "CHANGE"}),
        combinations.rename(columns={"ERROR": "CHANGE"}),
        suspects,
        [
            _of_beam(open_minded, optics, beam.earlier[0], beam)
            for beam in fit.equations.beams
            if beam.earlier
        ],
    )


def _of_beam(fit: Fit, optics: list[Optics], before: MeasuredBeam, after: MeasuredBeam) -> BeamChange:
    def change(kind: Observable, nodes: Indices) -> Floats:
        """(2, nodes), for (before and after, nodes): that of the distance from the design, and its σ."""
        values, gradients = [], []
        for beam, at in zip((before, after), nodes, strict=True):
            fitted, effects = (
                optics[beam.place - 1],
                fit.equations.unknowns.effects_on_momentum(beam.place - 1),
            )
            values.append(kind.predict(fitted, at) - kind.predict(beam.nominal, at))
            gradients.append(Readings.of(kind, at).response(beam.ring, fitted).matrix(effects))
        return np.array(
            [values[1] - values[0], fit.posterior.sigma(sparse.csr_array(gradients[1] - gradients[0]))]
        )

    first, second = (beam.ring.names[beam.ring.modelled_bpms] for beam in (before, after))
    names = first[np.isin(first, second)].tolist()
    bpms = np.array([beam.ring.nodes_named(names) for beam in (before, after)])
    columns = {"NAME": names, "S": before.ring.s[bpms[0]]}
    for plane, letter in enumerate("XY"):
        parts = np.array_split(bpms, 1 + len(names) // _ROWS_AT_ONCE, axis=1)
        logarithm, sigma = np.hstack([change(Beta(plane), part) for part in parts])
        columns |= {f"DBET{letter}": np.expm1(logarithm), f"ERRDBET{letter}": np.exp(logarithm) * sigma}
    ends = np.array([[len(beam.ring.s) - 1] for beam in (before, after)])
    tunes = np.hstack([change(Tune(plane), ends) for plane in range(2)])
    tunes[0] += after.nominal.tunes - before.nominal.tunes
    return BeamChange(before, after, pd.DataFrame(columns), tunes)
