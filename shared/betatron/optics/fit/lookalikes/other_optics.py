"""A region in which the machine ran other optics than the model, such as a rematched insertion.

There the fit needs several faulty magnets and several faulty BPMs side by side, and which ones it picks is
chance. One wrong model is far likelier than so many faults in one place. So the region is set aside: its
readings don't count, free gradients give it whatever map the readings outside call for, and nothing is
claimed of its magnets or its optics.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import bdtrc

from betatron.arrays import Floats, Indices, Mask, rms, robust_rms, wrap
from betatron.optics.fit.solve import Fit, FitError
from betatron.optics.lattice.ring import Ring
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine

# A region has faults at so many BPMs, each within so many of the last. Some must be of the BPM itself.
_FAULTS, _GAP, _MISREAD = 4, 4, 2
# At this ring's rate of faults, so few rings would have such a run by chance.
_BY_CHANCE = 0.01
# In BPMs: how far a region reaches beyond its outermost faults.
_MARGIN = 3
# Of the ring's BPMs.
_LARGEST_SHARE = 0.25
# In 2π: BPMs whose misses differ by less have a common fault, such as a crate that counts turns wrongly.
_COMMON_MISS = 5e-3


def around_other_optics(problem: MeasuredMachine, fit_of: Callable[[MeasuredMachine], Fit]) -> Fit:
    """The fit with such a region set aside in each beam that has one. It grows while faults adjoin it."""
    while True:
        fit = fit_of(problem)
        modelled = [_modelled(fit, beam) for beam in fit.equations.beams]
        if all(map(np.array_equal, modelled, (ring.is_modelled for ring in problem.rings))):
            return fit
        problem = problem.modelled_only_at(modelled)


def unknown_strengths(problem: MeasuredMachine) -> Floats:
    """How far off each magnet may be, relative: in such a region by a whole main quadrupole, else zero."""
    sizes = np.zeros(len(problem.magnets.names))
    for ring, columns in zip(problem.rings, problem.magnets.columns, strict=True):
        at = ring.magnets
        np.maximum.at(sizes, columns, ~ring.is_modelled[at] * ring.strength_scale[at] / np.abs(ring.k1l[at]))
    return sizes


def widen_in_regions(problem: MeasuredMachine, optics_sigma: list[Floats]) -> None:
    """Make the error bars there as large as the design's largest beta there, and as its dispersion."""
    for beam, sigma in zip(problem.beams, optics_sigma, strict=True):
        beta = beam.nominal.beta[:, inside := ~beam.ring.is_modelled]
        sigma[:2, inside] = beta.max(initial=0) / beta
        sigma[2, inside] = rms(beam.nominal.dispersion[0])


def region_warnings(problem: MeasuredMachine) -> Iterator[str]:
    for beam in problem.beams:
        for region in _named(beam.ring, beam.ring.is_modelled):
            yield (
                f"{beam.name}: no magnet errors explain the phases from {region}, so the machine had other "
                "optics there than the model. Its magnets and beta are unknown, its gradients in errors.tfs "
                "only stand in for it, and the beating and the correction leave it out. Give the right model."
            )


def _modelled(fit: Fit, beam: MeasuredBeam) -> Mask:
    """The nodes that are left once this fit's regions are set aside as well."""
    ring, read = beam.ring, beam.readings
    # Places round the ring are counted in the BPMs that were read.
    bpms = np.unique(read.node[read.phases])
    count, place = len(bpms), np.searchsorted(bpms, np.arange(len(ring.s))) % len(bpms)
    in_x, in_y = (place[_misread(fit, beam, plane)] for plane in range(2))
    misread, blamed, known = (
        np.union1d(in_x, in_y),
        place[_blamed(fit, beam)],
        np.flatnonzero(~ring.is_modelled[bpms]),
    )
    faults, modelled, in_both_planes = np.union1d(misread, blamed), ring.is_modelled.copy(), 0
    for run in _runs(np.union1d(faults, known), count, _GAP):
        span, new = (run[-1] - run[0]) % count + 1, np.setdiff1d(run, known)
        by_chance = count * bdtrc(len(run) - 1, span, len(faults) / count)
        is_dense = len(run) >= _FAULTS and np.isin(run, misread).sum() >= _MISREAD and by_chance < _BY_CHANCE
        if np.isin(new, blamed).any() if len(new) < len(run) else is_dense:
            modelled &= (place - run[0] + _MARGIN) % count >= span + 2 * _MARGIN
            in_both_planes += bool(np.isin(run, in_x).any() and np.isin(run, in_y).any())
    regions = _named(ring, modelled)
    if min(in_both_planes, len(regions)) > 1 or np.mean(~modelled[bpms]) > _LARGEST_SHARE:
        raise FitError(
            f"{beam.measurement.folder}: the fit found no machine that explains it: it fails from "
            f"{', and from '.join(regions[:3])}; the model is wrong there"
        )
    return modelled


def _misread(fit: Fit, beam: MeasuredBeam, plane: int) -> Indices:
    """The BPMs whose phases disagree with the fit, and with each other, for no known reason."""
    index, read = beam.place - 1, beam.readings
    misses, rows = np.where(fit.left_out[index], fit.misses[index], fit.jumps[index]), read.phases_in(plane)
    rows = rows[misses[rows] != 0]
    rows = rows[[read.kind_at(row).fault(misses[row], fit.optics[index]) == "faulty" for row in rows]]
    runs = [
        run
        for run in _runs(rows, np.inf, _GAP)
        if len(run) < 3 or robust_rms(wrap(np.diff(misses[run]))) > _COMMON_MISS
    ]
    return read.node[np.concatenate([rows[:0], *runs])]


def _blamed(fit: Fit, beam: MeasuredBeam) -> Indices:
    """A node for each magnet or circuit that took a fault."""
    unknowns = fit.equations.unknowns
    effects = unknowns.effects[beam.place - 1][:, np.flatnonzero(fit.is_faulty[: len(unknowns.names)])]
    return effects.indices[effects.indptr[:-1][np.diff(effects.indptr) > 0]] % len(beam.ring.s)


def _runs(places: Indices, period: float, gap: int) -> list[Indices]:
    """Sorted places on a circle, split where one is over `gap` beyond the last."""
    runs = np.split(places, 1 + np.flatnonzero(np.diff(places) > gap)) if len(places) else []
    if len(runs) > 1 and places[0] + period - places[-1] <= gap:
        runs[0] = np.r_[runs.pop(), runs[0]]
    return runs


def _named(ring: Ring, modelled: Mask) -> list[str]:
    """Each region as "FIRST to LAST", by its BPMs."""
    names = ring.names[ring.bpms]
    runs = _runs(np.flatnonzero(~modelled[ring.bpms]), len(names), 1)
    return [f"{names[run[0]]} to {names[run[-1]]}" for run in runs]
