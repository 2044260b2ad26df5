"""From the measurements before and after to what changed."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from threadpoolctl import threadpool_limits

from betatron.errors import InputError
from betatron.files.out_folder import paths_among
from betatron.optics.changes.differences import differences
from betatron.optics.changes.result import ChangesResult
from betatron.optics.fit.method import best_fit, estimate_of
from betatron.optics.magnet_errors import Location, Model, listed, measured_machine
from betatron.optics.observations.measurement import Measurement
from betatron.optics.options import FitOptions, MagnetOptions
from betatron.optics.output.result import MagnetsResult

Measurements: TypeAlias = Location | Measurement | Sequence[Location | Measurement]


@threadpool_limits.wrap(1, "blas")
def find_changes(
    models: Model | Sequence[Model], before: Measurements, after: Measurements, **options: Any
) -> ChangesResult:
    """Find how the magnets' errors and the optics changed between two measurements of one beam or both.

    They are fitted together, so that what they share cancels: the errors that stayed, and those of the BPMs.

    Args:
        models: as for `find_magnet_errors`. If the optics differ, give those before and then those after.
        before, after: a measurement of each beam, in the same order.
        options: `prior`, `exciter` and `momentum_offset`, as for `find_magnet_errors`.

    >>> find_changes("collider", "monday/b1", "tuesday/b1").summary.suspects  # doctest: +SKIP
    """
    lists = {name: listed(options[name]) for name in ("exciter", "momentum_offset") if name in options}
    given = MagnetOptions[Any].checked(dict(FitOptions[Any].checked(options | lists)))
    before, after = listed(before), listed(after)
    problem, _ = measured_machine(listed(models), [*before, *after], given)
    if [beam.first for beam in problem.beams] != 2 * list(range(1, len(before) + 1)):
        raise InputError("give one measurement of each beam as `before`, and of the same beams as `after`")
    fit = best_fit(problem)
    estimate = estimate_of(fit)
    both = MagnetsResult(
        fit.equations.problem, estimate, inputs=paths_among(models, before, after, *options.values())
    )
    return ChangesResult(both, differences(fit, estimate.optics))
