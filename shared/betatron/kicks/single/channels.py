"""Each channel's lines and noise, with its bad samples repaired, and the channels that can't be used."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from betatron.arrays import Complexes, Floats, Mask, Singles, robust_rms
from betatron.harmonics.projection import inverse, phasors_of
from betatron.kicks.single.record import Record
from betatron.kicks.single.waves import Waves

_BLOCK = 32  # Channels whose residual stays in the processor's cache.
_NOISE_TURNS, _NOISE_BINS = 1024, 100  # The bins on each side of a tune give the noise to 4%.
_SPIKE = 6.0  # In rms. Gaussian noise reaches it in one of 10⁵ channels of 6,600 turns.
_MOST_SPIKES = 0.02
_PARTS = 4
_UNSTEADY = 0.3  # Of a line, by which one part of the record may differ from the whole.
_NOISY = 8.0  # Times the plane's median noise.
SIGNIFICANT = 4.0  # A line's size over its error, below which its phase means nothing.


@dataclass(frozen=True)
class ChannelFits:
    """Of shape (channels,) or (channels, modes). `errors` are the rms of a phasor's real or imaginary part.

    Attributes:
        noise: the rms of white noise that is as dense as the residual is near the tune.
        repaired, left_out: by channel, the reason.
    """

    orbit: Floats
    orbit_errors: Floats
    phasors: Complexes
    errors: Floats
    noise: Floats
    repaired: dict[int, str]
    left_out: dict[int, str]


def fit_channels(record: Record, waves: Waves, modes: list[int]) -> ChannelFits:
    """`modes` are the planes that the `waves` belong to. Bad samples are replaced in the record."""
    values, basis, coefficients = record.values, waves.basis, waves.coefficients(record.values)
    residuals = _Residuals(waves, len(values))
    for first in range(0, len(values), _BLOCK):
        residuals.note(slice(first, first + _BLOCK), values, coefficients)
    spikes = {}
    # Many spikes hide in their own rms.
    suspects = residuals.highest > _SPIKE * residuals.rms.clip(max=2 * np.median(residuals.rms[record.live]))
    suspects[list(record.missing)] = True
    for channel in np.flatnonzero(suspects & record.live).tolist():
        if count := _repair(record, channel, basis, coefficients, residuals.rms):
            spikes[channel] = count
            residuals.note(slice(channel, channel + 1), values, coefficients)

    own = np.array([modes.index(plane) if plane in modes else 0 for plane in (0, 1)])[record.planes]
    noise = np.zeros(len(values))
    for plane in np.unique(record.planes[record.live]):
        rows = record.live & (record.planes == plane)
        noise[rows] = _noise_near(residuals.sample[rows], waves.tunes[own[rows][0]])
    phasors, variances = phasors_of(coefficients[:, 1:]), np.diag(inverse(basis @ basis.T))
    # Single precision rounds, even where a simulation has no noise.
    noise = np.maximum(noise, 1e-6 * np.abs(phasors).max(axis=1) + 1e-30)
    errors = np.outer(noise, np.sqrt(variances[1:].reshape(-1, 2).mean(axis=1)))

    many = {channel: "spiky" for channel, count in spikes.items() if count > _MOST_SPIKES * record.turns + 2}
    left_out = _unlike_the_others(record, modes, phasors, errors, noise, residuals.parts) | many | record.dead
    repaired = dict.fromkeys(spikes.keys() - left_out.keys(), "bad samples")
    orbit = coefficients[:, 0] + record.centres
    return ChannelFits(orbit, noise * np.sqrt(variances[0]), phasors, errors, noise, repaired, left_out)


class _Residuals:
    """What the fit leaves of each channel: its rms, its highest sample, some turns of it, and its `parts`.

    Those are (channels, modes, parts): each phasor's change in spans that share the wave's power equally.
    """

    def __init__(self, waves: Waves, channels: int) -> None:
        power = np.abs(waves.envelopes) ** 2
        share = np.cumsum(power, axis=1) / power.sum(axis=1, keepdims=True)
        inside = (share * _PARTS).astype(int).clip(max=_PARTS - 1)[:, None] == np.arange(_PARTS)[:, None]
        probes = inside * (2 * _PARTS * waves.waves.conj() / power.sum(axis=1, keepdims=True))[:, None]
        self._probes = np.ascontiguousarray(probes.reshape(-1, power.shape[1]).T, np.complex64).view(
            np.float32
        )
        self._basis = waves.basis.astype(np.float32)
        first = int(np.clip(np.searchsorted(share[0], 0.5) - _NOISE_TURNS // 2, 0, None))
        self._sampled = slice(
            first := min(first, max(power.shape[1] - _NOISE_TURNS, 0)), first + _NOISE_TURNS
        )
        self.rms, self.highest = np.zeros((2, channels))
        self.parts = np.zeros((channels, len(power), _PARTS), complex)
        self.sample = np.zeros((channels, min(power.shape[1], _NOISE_TURNS)), np.float32)

    def note(self, rows: slice, values: Singles, coefficients: Floats) -> None:
        left = coefficients[rows].astype(np.float32) @ self._basis
        np.subtract(values[rows], left, out=left)
        self.rms[rows] = np.sqrt(np.vecdot(left, left) / left.shape[1])
        self.highest[rows] = np.maximum(left.max(axis=1), -left.min(axis=1))
        self.parts[rows] = (left @ self._probes).view(np.complex64).reshape(len(left), -1, _PARTS)
        self.sample[rows] = left[:, self._sampled]


def _repair(record: Record, channel: int, basis: Floats, coefficients: Floats, rms: Floats) -> int:
    """Fit a channel without its missing samples and spikes, and put the fit in their place. Counts them."""
    samples = record.values[channel].astype(float)
    bad = missing = record.missing.get(channel, np.zeros(record.turns, bool))
    peers = np.flatnonzero(record.live & (record.planes == record.planes[channel]) & (rms > 0))[:32]
    size = np.median(np.linalg.norm(coefficients[peers, 1:], axis=1))
    for _ in range(6):
        good = basis[:, ~bad]
        fitted = inverse(good @ good.T) @ (good @ samples[~bad])
        left = np.abs(samples - fitted @ basis)
        spikes = ~missing & (left > _SPIKE * robust_rms(left[~missing]) + 0.2 * size)
        if len(peers) > 3 and spikes.any():
            # What the other BPMs see too is the beam's, such as the harmonics of a large kick.
            others = np.abs(record.values[peers][:, spikes] - coefficients[peers] @ basis[:, spikes])
            spikes[spikes] = left[spikes] > np.minimum(10 * np.median(others, axis=0), 4 * size)
        if (bad == (bad := missing | spikes)).all():
            break
    coefficients[channel], record.values[channel, bad] = fitted, fitted @ basis[:, bad]
    return int(bad.sum())


def _noise_near(residuals: Singles, tune: float) -> Floats:
    """The mean of each spectrum around the tune, less the bins in which all channels have a line."""
    turns = residuals.shape[1]
    bins = np.sort(np.argsort(np.abs(np.arange(3, turns // 2) - tune * turns))[: 2 * _NOISE_BINS] + 3)
    power = np.abs(fft.rfft(residuals)[:, bins]).astype(float) ** 2
    common = (power / (power.mean(axis=1, keepdims=True) + 1e-300)).mean(axis=0)
    highest = special.gammainccinv(len(power), 1e-3) / special.gammainccinv(len(power), 0.5)
    quiet = common <= max(highest, 1.5) * np.median(common)
    # The fit took the noise of about one bin.
    return np.sqrt(power[:, quiet].sum(axis=1) / (quiet.sum() - 1) / turns)


def _unlike_the_others(
    record: Record, modes: list[int], phasors: Complexes, errors: Floats, noise: Floats, parts: Complexes
) -> dict[int, str]:
    """The channels whose noise, or whose line in their own plane, is not what that plane's others see."""
    sizes, found = np.abs(phasors), dict[int, str]()
    for mode, plane in enumerate(modes):
        rows = record.live & (record.planes == plane)
        size, error, change = sizes[:, mode], errors[:, mode], np.abs(parts[:, mode]).max(axis=1)
        usual_change = np.median(change[rows] / (size[rows] + 1e-300))
        is_clear = np.median(size[rows] / error[rows]) > 3 * SIGNIFICANT
        tests: dict[str, Mask] = {
            "no oscillation": is_clear & (size < SIGNIFICANT * error + 0.01 * np.median(size[rows])),
            "noisy": noise > _NOISY * np.median(noise[rows]) + 0.02 * size,
            "unsteady": change > 5 * np.sqrt(_PARTS) * error + max(_UNSTEADY, 5 * usual_change) * size,
        }
        for reason, failed in tests.items():
            found |= dict.fromkeys(np.flatnonzero(rows & failed).tolist(), reason)
    if len(modes) == 2:
        found |= dict.fromkeys(
            np.flatnonzero(_in_the_other_plane(record, sizes, errors)).tolist(), "wrong plane"
        )
    return found


def _in_the_other_plane(record: Record, sizes: Floats, errors: Floats) -> Mask:
    """The other plane's line may well be the stronger, but not as strong as in that plane's own BPMs.

    In a BPM of both planes, the product of the two ratios doesn't depend on beta or on the kicks.
    """
    rows, planes = np.arange(len(sizes)), record.planes
    usual = np.array([np.median(sizes[record.live & (planes == plane), plane]) for plane in (0, 1)])
    own, other = (sizes + errors)[rows, planes] / usual[planes], sizes[rows, 1 - planes] / usual[1 - planes]
    ratios = np.where(record.live, other / own, 0)
    by_name = {(name, plane): ratio for name, plane, ratio in zip(record.names, planes, ratios, strict=True)}
    partners = np.array([by_name.get((name, 1 - plane), 0) for name, plane in by_name])
    is_swapped = (ratios * partners > 9) & (np.minimum(ratios, partners) > 0.5)
    is_visible = sizes[rows, 1 - planes] > SIGNIFICANT * errors[rows, 1 - planes]
    return is_visible & (is_swapped | ((ratios > 5) & (other > 0.3)))
