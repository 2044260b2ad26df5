"""The fit from start to finish."""

import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from betatron.optics.fit import diagnosis
from betatron.optics.fit.checks import check_fit, unexplained_regions
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.fit.solve import solve
from betatron.optics.observations.measured_machine import MeasuredMachine
from betatron.optics.observations.observable import PLANES


# NumPy and SciPy each have a BLAS, whose idle threads spin while the other works.
@threadpool_limits.wrap(1, "blas")
def estimate_by_fit(problem: MeasuredMachine) -> Estimate:
    fit = solve(problem)
    held_out = diagnosis.held_out_residuals(fit)
    check_fit(fit, held_out)
    rank, suspects = diagnosis.suspects(fit)
    errors = diagnosis.estimates(fit, sparse.eye_array(len(rank), format="csr"))
    return Estimate(
        "fit",
        pd.DataFrame(errors | {"RANK": rank}),
        fit.optics,
        held_out,
        optics_sigma=diagnosis.optics_sigma(fit),
        combinations=diagnosis.combinations(fit),
        suspects=suspects,
        rejected=diagnosis.rejections(fit),
        warnings=[
            f"{given.name} {letter}: no magnet errors explain the phases from {region}."
            for beam, given in enumerate(problem.beams)
            for plane, letter in enumerate(PLANES)
            for region in unexplained_regions(fit, beam, plane)
        ],
        iterations=fit.iterations,
        scale=fit.scale,
    )
