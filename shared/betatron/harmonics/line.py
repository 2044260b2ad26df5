"""One line: its tune, and how its amplitude and phase evolve."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

Effect = Literal["damping", "decoherence", "recoherence", "drift", "ripple"]
ENVELOPES: tuple[Effect, ...] = ("damping", "decoherence", "recoherence")  # These leave the phase alone.
PARAMETERS: dict[Effect, tuple[str, ...]] = {
    "damping": ("damping",),
    "decoherence": ("decoherence",),
    "recoherence": ("synchrotron_tune", "recoherence_cos", "recoherence_sin"),
    "drift": ("drift",),
    "ripple": ("ripple_tune", "ripple_cos", "ripple_sin"),
}
LOG_LIMIT = 80.0  # Keeps an envelope's square within floating point, and clear of slow subnormal numbers.


@dataclass(frozen=True)
class Line:
    """The wave exp(growth(n) + i·angle(n)) at turn n, which is 1 at turn 0.

        growth = −damping·n − decoherence·n² + recoherence_cos·(cos s − 1) + recoherence_sin·sin s
        angle  = 2π(tune·n + drift·n²/2) + ripple_cos·(cos r − 1) + ripple_sin·sin r

    with s = 2π·synchrotron_tune·n and r = 2π·ripple_tune·n. A Gaussian spread σ of tunes gives a decoherence
    of 2π²σ². A chromaticity Q′ and a momentum spread σδ give a recoherence_cos of (Q′σδ/Qs)².

    `effects` names the terms that are fitted, beside the tune.
    """

    tune: float
    effects: tuple[Effect, ...] = ()
    damping: float = 0.0
    decoherence: float = 0.0
    synchrotron_tune: float = 0.0
    recoherence_cos: float = 0.0
    recoherence_sin: float = 0.0
    drift: float = 0.0
    ripple_tune: float = 0.0
    ripple_cos: float = 0.0
    ripple_sin: float = 0.0

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of what is fitted, the tune first."""
        return ("tune", *(name for effect in self.effects for name in PARAMETERS[effect]))

    @property
    def damping_turns(self) -> float:
        """In which damping and decoherence bring the amplitude to 1/e. Infinite if they never do."""
        discriminant = self.damping**2 + 4 * self.decoherence
        rate = (self.damping + np.sqrt(discriminant)) / 2 if discriminant > 0 else 0.0
        return float(1 / rate) if rate > 0 else np.inf

    def envelope(self, turns: np.ndarray) -> np.ndarray:
        growth = -(self.damping + self.decoherence * turns) * turns
        if self.synchrotron_tune:
            growth += _periodic(self.synchrotron_tune, self.recoherence_cos, self.recoherence_sin, turns)
        return np.exp(np.clip(growth, -LOG_LIMIT, LOG_LIMIT))

    def wave(self, turns: np.ndarray) -> np.ndarray:
        angle = 2 * np.pi * (self.tune + self.drift / 2 * turns) * turns
        if self.ripple_tune:
            angle += _periodic(self.ripple_tune, self.ripple_cos, self.ripple_sin, turns)
        return self.envelope(turns) * np.exp(1j * angle)

    def log_derivatives(self, turns: np.ndarray) -> np.ndarray:
        """Of ln `wave`, with a row for each of `parameters`."""
        rows = [2j * np.pi * turns]
        for effect in self.effects:
            if effect == "damping":
                rows.append(-turns)
            elif effect == "decoherence":
                rows.append(-(turns**2))
            elif effect == "drift":
                rows.append(1j * np.pi * turns**2)
            else:
                tune, cos, sin = (getattr(self, name) for name in PARAMETERS[effect])
                rows.extend(_periodic_derivatives(tune, cos, sin, turns) * (1j if effect == "ripple" else 1))
        return np.array(rows)

    def moved(self, steps: np.ndarray) -> Self:
        """With these added to `parameters`."""
        moves = zip(self.parameters, steps.tolist(), strict=True)
        return replace(self, **{name: getattr(self, name) + step for name, step in moves})

    def plus(self, effect: Effect, *values: float) -> Self:
        """With one more effect, whose parameters start at `values`, if those are given."""
        starts = dict(zip(PARAMETERS[effect], values, strict=False))
        effects = tuple(name for name in PARAMETERS if name in (*self.effects, effect))
        return replace(self, effects=effects, **starts)

    def minus(self, effect: Effect) -> Self:
        zeros = dict.fromkeys(PARAMETERS[effect], 0.0)
        return replace(self, effects=tuple(name for name in self.effects if name != effect), **zeros)


def _periodic(tune: float, cos: float, sin: float, turns: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * tune * turns
    return cos * (np.cos(angle) - 1) + sin * np.sin(angle)


def _periodic_derivatives(tune: float, cos: float, sin: float, turns: np.ndarray) -> np.ndarray:
    cosine, sine = np.cos(2 * np.pi * tune * turns), np.sin(2 * np.pi * tune * turns)
    return np.array([2 * np.pi * turns * (sin * cosine - cos * sine), cosine - 1, sine])
