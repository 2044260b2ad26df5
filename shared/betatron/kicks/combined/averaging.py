"""One mode's lines, averaged over the kicks at one momentum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from betatron.arrays import Complexes, Floats, Mask, robust_rms
from betatron.errors import InputError
from betatron.kicks.combined.placing import PlacedKick
from betatron.kicks.single.channels import SIGNIFICANT
from betatron.kicks.summary import PLANES

_DRIVE_SPREAD = 0.003  # Within it, the driven optics are linear in the drive's tune, and may be averaged.
# In 2π: by how much the advances of two kicks may differ beyond their noise, all round and at a few BPMs.
_OTHER_OPTICS, _FAR, _MOST_FAR = 2e-3, 0.015, 0.03


@dataclass(frozen=True)
class ModeLines:
    """By plane and BPM, what one mode's oscillation shows there. NaN where a BPM has no good reading.

    `errors` are the rms of the real part and of the imaginary part, and `counts` the kicks in the mean.
    """

    mode: int
    phasors: Complexes
    errors: Floats
    counts: Floats

    @property
    def main(self) -> Complexes:
        return self.phasors[self.mode]

    @property
    def relative_errors(self) -> Floats:
        """Of the main line's amplitude, and of its phase in rad."""
        return self.errors[self.mode] / np.abs(self.main)

    @property
    def measured(self) -> Mask:
        """The BPMs that have a phase."""
        return self.relative_errors * SIGNIFICANT < 1


def average_mode(kicks: Sequence[PlacedKick], mode: int) -> ModeLines:
    """The weighted mean of cₖ / fₖ, where the complex factor fₖ is each kick's own size and phase."""
    _require_one_drive(kicks, mode)
    phasors = np.array([kick.phasors[..., mode] for kick in kicks])
    weights = np.nan_to_num(np.array([kick.errors[..., mode] for kick in kicks]) ** -2.0) * np.isfinite(
        phasors
    )
    phasors = np.nan_to_num(phasors)
    mean = phasors[np.count_nonzero(weights[:, mode], axis=1).argmax()]
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(3):
            own = weights[:, mode] * np.nan_to_num(mean[mode]).conj()
            factors = (own * phasors[:, mode]).sum(axis=1) / (own @ np.nan_to_num(mean[mode]))
            total = np.einsum("kpb,k->pb", weights, np.abs(factors) ** 2)
            mean = np.einsum("kpb,k->pb", weights * phasors, factors.conj()) / total
        errors, counts = np.where(total > 0, total**-0.5, np.nan), np.count_nonzero(weights, axis=0)
        if len(kicks) > 1:
            expected = np.outer(factors, mean[mode])
            misses = np.angle(phasors[:, mode] / expected) / (2 * np.pi)
            # A kick's share in the mean takes that much from its miss.
            variances = 1 / (weights[:, mode] * np.abs(expected) ** 2) - (errors / np.abs(mean))[mode] ** 2
            sigmas = np.where(counts[mode] > 1, np.sqrt(variances.clip(min=0)) / (2 * np.pi), np.inf)
            errors = errors * _scatter(kicks, mode, misses, sigmas)
    return ModeLines(mode, mean, errors, counts)


def with_other_momenta(central: ModeLines, sides: Sequence[ModeLines], momenta: Floats) -> ModeLines:
    """Add what the lines at a lower and a higher momentum give, on a straight line through zero.

    Where that differs from the `central` lines beyond the noise, as by a chromatic effect of second order,
    it counts for as much less.
    """
    mode, shares = central.mode, np.abs(momenta[::-1]) / np.abs(momenta).sum()
    seen = central.measured & sides[0].measured & sides[1].measured
    if not seen.any():
        return central
    own = central.main[seen] / central.errors[mode, seen] ** 2
    factors = shares * [np.vdot(own, central.main[seen]) / np.vdot(own, side.main[seen]) for side in sides]
    between = np.einsum("k,kpb->pb", factors, [side.phasors for side in sides])
    variances = np.einsum("k,kpb->pb", np.abs(factors) ** 2, [side.errors**2 for side in sides])
    pulls = (between - central.phasors)[mode, seen] / np.sqrt(variances + central.errors**2)[mode, seen]
    across = (pulls * np.exp(-1j * np.angle(central.main[seen]))).imag
    excess = max(float(np.mean(across[np.abs(across) <= 4 * robust_rms(across)] ** 2)), 1)
    variances = excess * (variances + central.errors**2) - central.errors**2
    is_sound = (
        np.abs(np.angle(between * central.phasors.conj()))[mode]
        < 2 * np.pi * _FAR + 4 * central.relative_errors
    )
    share = np.nan_to_num(is_sound * central.errors**2 / (central.errors**2 + variances))
    phasors = central.phasors + share * np.nan_to_num(between - central.phasors)
    counts = central.counts + (share > 0) * (sides[0].counts + sides[1].counts)
    return ModeLines(mode, phasors, central.errors * np.sqrt(1 - share), counts)


def _require_one_drive(kicks: Sequence[PlacedKick], mode: int) -> None:
    motions = [(motion, kick.label) for kick in kicks if (motion := kick.facts.motions[mode])]
    kinds = {motion.driven: label for motion, label in motions}
    if len(kinds) > 1:
        raise InputError(f"{kinds[True]} is driven and {kinds[False]} is free; analyse each kind by itself")
    (low, first), (high, last) = (pick((one.tune, label) for one, label in motions) for pick in (min, max))
    if True in kinds and high - low > _DRIVE_SPREAD:
        raise InputError(
            f"{first} is driven at {low:.4f} in {PLANES[mode]} and {last} at {high:.4f}, so their optics "
            "differ; analyse each drive by itself"
        )


def _scatter(kicks: Sequence[PlacedKick], mode: int, misses: Floats, sigmas: Floats) -> Floats:
    """For each BPM, by how much the kicks scatter more than their noise says. Refuses other optics.

    It is judged by advances, since a small change of tune tilts the phases all round the ring.
    """
    pulls, others = [], []
    for kick, miss, sigma in zip(kicks, misses, sigmas, strict=True):
        seen = np.isfinite(miss + sigma) & (sigma > 0)
        steps, noise = np.diff(miss[seen]), np.hypot(sigma[seen][1:], sigma[seen][:-1])
        if len(steps):
            pulls.append(steps / noise)
            excess = robust_rms(steps) if robust_rms(pulls[-1]) > 2 else 0
            far = (np.abs(steps) > np.maximum(6 * noise, _FAR)).sum()
            if excess > _OTHER_OPTICS / 2 or far > max(_MOST_FAR * len(steps), 4):
                others.append((float(np.mean(steps**2)), kick.label))
    if others:
        square, label = max(others)
        raise InputError(
            f"the kicks are of mixed optics: the {PLANES[mode]} advances of {label} lie "
            f"{square**0.5:.1e} × 2π rms from the mean, far beyond their noise; analyse each optics by itself"
        )
    pooled = np.concatenate([[1.0], *pulls])
    usual = max(float(np.mean(pooled[np.abs(pooled) <= 4 * max(robust_rms(pooled), 1)] ** 2)), 1)
    seen = np.isfinite(misses + sigmas) & (sigmas > 0)
    freedom = (seen.sum(axis=0) - 1).clip(min=1)
    own = (np.where(seen, misses / sigmas, 0) ** 2).sum(axis=0) / (freedom + 1)
    return np.sqrt(np.where(own > usual * special.chdtri(freedom, 1e-4) / freedom, own, usual))
