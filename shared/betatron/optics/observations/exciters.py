"""Where a driven measurement's beam was excited, and at which tunes.

Seen from outside, an exciter is a thin lens that moves the tune from the natural one to its own. So the
advances of the driven motion differ from the free ones by a step and a wave that start at the exciter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import solve_triangular

from betatron.arrays import Floats, Indices, robust_rms, wrap
from betatron.errors import InputError
from betatron.optics.lattice.families import DEFAULT_RMS
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.motion import Drive
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.kinds.phase import Phase
from betatron.optics.observations.measurement import Measurement
from betatron.optics.observations.readings import Readings

# The LHC's AC dipoles, and the names that models give to others.
_AC_DIPOLES = r"MKQA\.|.*AC[._]?DIP"
_DAMPERS = (r"ADTKH\.", r"ADTKV\.")  # The LHC's, for x and y.
_KICKERS = r".*(?:KICKER|ACDIPOLE)"
# An exciter explains the files' model columns if it leaves less than this share of their wave.
_UNEXPLAINED = 0.2
# In 2π: model columns that are nearer than this to the free optics have no drive in them.
_SMALLEST_WAVE = 1e-4
# The data name an exciter if it is this much likelier than all others together, as a logarithm.
_DECISIVE = np.log(20)
# The same for a kicker against an exciter that is known by its name.
_OVERRULING = np.log(1e4)
# In 2π: the errors of magnets this near an exciter can't be told from its own lens.
_BESIDE = 0.03


def with_exciters(ring: Ring, measurement: Measurement, chosen: Sequence[str]) -> tuple[Ring, Measurement]:
    """The ring with a node at each plane's exciter, and the measurement with their names and tunes.

    `chosen` are the user's names for them. Those that this ring lacks are taken to be the other beam's.
    """
    if (driven := measurement.driven) is None:
        return ring, measurement
    names = [name for name in map(str.upper, chosen) if name in ring.element_names]
    names = names or [name for name in driven.exciters if name in ring.element_names]
    names = names or _find(ring, measurement)
    if not names:
        if not driven.alone:
            return ring, replace(measurement, driven=None)
        raise InputError(
            f"{measurement.folder}: the motion is driven, and the data don't show where: name the element "
            "as `exciter`"
        )
    exciters, tunes = (names[0], names[-1]), []
    ring, phases = ring.with_nodes(exciters), list(measurement.phases)
    for plane, (name, pairs) in enumerate(zip(exciters, driven.phases, strict=True)):
        offset, explained = _offset_in_model(ring, pairs, plane, ring.node_of[name])
        # omc3 writes the natural tunes into every file. It derived them with its model's offset.
        tunes.append(driven.tunes[plane] if driven.tunes[plane] > 0 else measurement.tunes[plane] + offset)
        if not (driven.tunes[plane] > 0 or (offset and explained and tunes[-1] > 0)):
            if not driven.alone:
                return ring, replace(measurement, driven=None)
            raise InputError(
                f"{measurement.folder}: the motion is driven, but no file gives the drive's tunes"
            )
        if driven.alone and explained:
            phases[plane] = pairs.assign(MODEL=np.nan)
    # Where the phases can tell the natural tunes, assumed ones aren't needed.
    is_hidden = all(len(magnets_beside(ring, name)) for name in exciters)
    natural_tunes = driven.natural_tunes or ("assumed" if is_hidden else "model")
    driven = replace(driven, exciters=exciters, tunes=tuple(tunes), natural_tunes=natural_tunes)
    return ring, replace(measurement, phases=(phases[0], phases[1]), driven=driven)


def magnets_beside(ring: Ring, exciter: str) -> Indices:
    """The magnet on each side of an exciter, if there is hardly any phase advance to either. Else none."""
    row = ring.element_names.get_loc(exciter)
    sides = ring.magnets[
        (np.searchsorted(ring.rows[ring.magnets], row) - np.array([1, 0])) % len(ring.magnets)
    ]
    phase = ring.elements[["MUX", "MUY"]].to_numpy(float)
    return sides if np.abs(phase[ring.rows[sides]] - phase[row]).max() < _BESIDE else sides[:0]


def ac_dipoles(ring: Ring) -> list[str]:
    """Those that are known by their names."""
    return ring.element_names[ring.element_names.str.match(_AC_DIPOLES)].tolist()


def assumed_exciters(ring: Ring, measurement: Measurement) -> Sequence[str]:
    """Those whose lens the analysis took out of the phases, or left to the fit, at an assumed strength."""
    if driven := measurement.driven:
        return driven.exciters if driven.natural_tunes == "assumed" else ()
    is_measured = measurement.headers.get("NATURAL_TUNES", "").lower() == "measured"
    return ac_dipoles(ring) if measurement.is_compensated and not is_measured else ()


def find_exciters(ring: Ring, planes: Mapping[int, tuple[pd.DataFrame, float]]) -> list[str]:
    """The exciter of each driven plane, or none at all if the data leave one of them open.

    `planes` has the driven advances, as in `Measurement.phases`, and the drive's tune less the natural one.
    The files' model columns decide if they have a drive. Else it is the AC dipole or else the damper, known
    by their names, unless the phases rule them out. Else it is the kicker that the phases point at.
    """
    names, named = ring.element_names, ac_dipoles(ring)
    if len(named) == 1:
        with_it = ring.with_nodes(named)
        node = with_it.node_of[named[0]]
        if all(all(_offset_in_model(with_it, pairs, plane, node)) for plane, (pairs, _) in planes.items()):
            return [named[0]] * len(planes)
    is_kicker = ring.elements["KEYWORD"].str.match(_KICKERS).to_numpy()
    possible = is_kicker if (is_kicker & ~names.isin(named)).any() else ring.elements["KEYWORD"] != "DRIFT"
    candidates = names[possible | names.isin(named)]
    ring = ring.with_nodes(candidates)
    nodes, in_model, seen = ring.nodes_named(candidates), [], []
    for plane, (pairs, offset) in planes.items():
        lenses, magnets, measured, modelled, errors = _signatures(ring, pairs, plane, nodes)
        if np.isfinite(modelled).all() and robust_rms(modelled) > _SMALLEST_WAVE:
            best = np.argmax((modelled @ lenses) ** 2 / (lenses**2).sum(axis=0))
            # Model columns also differ off momentum, or with other optics.
            in_model += [candidates[best]] * _offset_in_model(ring, pairs, plane, nodes[best])[1]
        # The lens's strength is known, and the magnets' errors are noise with the covariance J·Σ·Jᵀ.
        root = np.linalg.cholesky(magnets @ magnets.T + np.diag(errors**2))
        both = solve_triangular(root, np.c_[measured, offset * lenses], lower=True, check_finite=False)
        seen.append(_Advances(both[:, 0], both[:, 1:]))
    if len(in_model) == len(planes):
        return in_model
    if np.isnan(evidence := np.array([one.evidence for one in seen])).any():
        return named * len(planes) if len(named) == 1 else []
    usual = [[candidates.get_loc(named[0])] * len(planes)] if len(named) == 1 else []
    if (dampers := np.array([candidates.str.match(_DAMPERS[plane]) for plane in planes])).any(axis=1).all():
        usual.append(np.argmax(np.where(dampers, evidence, -np.inf), axis=1).tolist())
    for places in usual:
        if sum(one.odds_against(place) for one, place in zip(seen, places, strict=True)) < _OVERRULING:
            return candidates[places].tolist()
    phase, together = nominal_optics(ring).phase[list(planes)][:, nodes], evidence.sum(axis=0)
    # A place for each plane has to pay for being one among many.
    if evidence.max(axis=1).sum() - together.max() < np.log(len(candidates)) + _DECISIVE:
        found = [_decided(together, phase)] * len(planes)
    else:
        found = [_decided(own, row[None]) for own, row in zip(evidence, phase, strict=True)]
    return [] if None in found else candidates[found].tolist()


def _find(ring: Ring, measurement: Measurement) -> list[str]:
    driven = measurement.driven
    assert driven
    planes = {}
    for plane, pairs in enumerate(driven.phases):
        is_known = measurement.tunes[plane] > 0 and not driven.alone
        natural = measurement.tunes[plane] if is_known else nominal_optics(ring).tunes[plane]
        planes[plane] = pairs, float(wrap(np.array((driven.tunes[plane] or np.nan) - natural)))
    return find_exciters(ring, planes)


@dataclass(frozen=True)
class _Advances:
    """One plane's, less the nominal ones, and what each kicker's lens would add. In units of their noise."""

    measured: Floats
    lenses: Floats

    @cached_property
    def evidence(self) -> Floats:
        """The logarithm of each kicker's likelihood."""
        return -((self.measured[:, None] - self.lenses) ** 2).sum(axis=0) / 2

    def odds_against(self, kicker: int) -> float:
        """As a logarithm: that the lens is at the likeliest kicker in place of this one.

        A wrong natural tune doesn't count, so both lenses may have any strength. Nor does a magnet that is
        far off, which adds a lens and leaves the exciter's where it is.
        """
        lenses = self.lenses[:, [kicker, int(np.argmax(self.evidence))]]
        if abs(np.linalg.lstsq(lenses, self.measured)[0][0]) > 0.5:
            return 0.0
        own, other = (self.measured @ lenses) ** 2 / (lenses**2).sum(axis=0).clip(min=1e-30)
        misfit = (self.measured @ self.measured - other) / len(self.measured)
        return max(other - own, 0) / 2 / max(misfit, 1)


def _decided(evidence: Floats, phase: Floats) -> int | None:
    """The kicker that stands out. Those with no phase advance between them are as good as each other."""
    best = int(np.argmax(evidence))
    alike = np.abs(phase - phase[:, [best]]).max(axis=0) < 0.01
    odds = np.logaddexp.reduce(evidence[alike]) - np.logaddexp.reduce(evidence[~alike])
    return best if odds > _DECISIVE else None


def _forward_pairs(ring: Ring, pairs: pd.DataFrame) -> tuple[pd.DataFrame, Indices, Indices]:
    start, end = (ring.nodes_named(pairs[column]) for column in ("NAME", "NAME2"))
    forward = (start >= 0) & (end > start)
    return pairs[forward], start[forward], end[forward]


def _signatures(ring: Ring, pairs: pd.DataFrame, plane: int, nodes: Indices) -> tuple[Floats, ...]:
    """For each pair of BPMs, five things in 2π.

    How its advance changes by a lens at each node that shifts the tune by 1, and by each magnet's usual
    error. The measured advance and the files' model's, less the nominal one. And its error bar.
    """
    optics, (pairs, start, end) = nominal_optics(ring), _forward_pairs(ring, pairs)
    response = Readings.of(Phase(plane), np.r_[start, end]).response(ring, optics)
    at = np.r_[nodes, ring.magnets]
    sizes = np.r_[(-1) ** plane * 4 * np.pi / optics.beta[plane, nodes], DEFAULT_RMS * ring.k1l[ring.magnets]]
    matrix = response.matrix(sparse.csr_array((sizes, (at, np.arange(len(at)))), (len(ring.s), len(at))))
    lenses, magnets = np.hsplit(matrix[len(start) :] - matrix[: len(start)], [len(nodes)])
    nominal = optics.phase[plane, end] - optics.phase[plane, start]
    measured, modelled = (wrap(pairs[column].to_numpy(float) - nominal) for column in ("PHASE", "MODEL"))
    # Faulty BPMs must not decide it.
    errors = np.where(np.abs(measured) > 5 * robust_rms(measured), 1, np.hypot(pairs["ERROR"], 3e-4))
    return lenses, magnets, measured, modelled, errors


def _offset_in_model(ring: Ring, pairs: pd.DataFrame, plane: int, node: int) -> tuple[float, bool]:
    """The drive's tune less the natural one in the files' model columns, and whether that explains them."""
    optics, (pairs, start, end) = nominal_optics(ring), _forward_pairs(ring, pairs.dropna())

    def advances(offset: float) -> Floats:
        motion = optics.oscillation(plane, Drive(node, optics.tunes[plane] % 1 + offset) if offset else None)
        return motion.phase(end) - motion.phase(start)

    wave = wrap(pairs["MODEL"].to_numpy(float) - advances(0))
    if not len(wave) or robust_rms(wave) < _SMALLEST_WAVE:
        return 0.0, True
    offset, step = 0.0, 1e-4
    for _ in range(4):
        at = advances(offset)
        slope, left = (advances(offset + step) - at) / step, wrap(pairs["MODEL"].to_numpy(float) - at)
        offset += float(slope @ left / (slope @ slope))
    return offset, robust_rms(left) < _UNEXPLAINED * robust_rms(wave)
