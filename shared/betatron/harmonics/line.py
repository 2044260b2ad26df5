"""One line: its tune, and how its amplitude and phase evolve."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

Effect = Literal["damping", "decoherence", "recoherence", "profile", "detuning", "drift", "ripple"]
ENVELOPES: tuple[Effect, ...] = ("damping", "decoherence", "recoherence")  # Those of a free oscillation.
PARAMETERS: dict[Effect, tuple[str, ...]] = {
    "damping": ("damping",),
    "decoherence": ("decoherence",),
    "recoherence": ("synchrotron_tune", "recoherence_cos", "recoherence_sin"),
    "profile": (),  # Its knots are fitted apart: the errors of a real envelope don't reach the tune.
    "detuning": ("detuning",),
    "drift": ("drift",),
    "ripple": ("ripple_tune", "ripple_cos", "ripple_sin"),
}
LOG_LIMIT = 80.0  # Keeps an envelope's square within floating point, and clear of slow subnormal numbers.


@dataclass(frozen=True)
class Line:
    """The wave profile(n) · exp(growth(n) + i·angle(n)) at turn n.

        growth = −damping·n − decoherence·n² / (1 − iθ) − 2(ln(1 − iθ) + iθ)
                 + recoherence_cos·(cos s − 1) + recoherence_sin·sin s
        angle  = 2π(tune·n + drift·n²/2) + ripple_cos·(cos r − 1) + ripple_sin·sin r

    with θ = detuning·n, s = 2π·synchrotron_tune·n and r = 2π·ripple_tune·n.

    - A Gaussian spread σ of tunes gives a decoherence of 2π²σ².
    - A Gaussian bunch whose tunes rise by μ at an amplitude of one beam size, kicked by Z beam sizes, has a
      detuning of 4πμ and a decoherence of (Z·detuning)²/2. `tune` is then the mean of its particles' tunes.
    - A chromaticity Q′ and a momentum spread σδ give a recoherence_cos of (Q′σδ/Qs)².
    - `profile` is any other envelope, such as an AC dipole's ramps: its values every `knot_turns` turns,
      joined by straight lines. Without one, the wave is 1 at turn 0.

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
    detuning: float = 0.0
    profile: tuple[float, ...] = field(default=(), repr=False)
    knot_turns: float = field(default=0.0, repr=False)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of what is fitted, the tune first."""
        return ("tune", *(name for effect in self.effects for name in PARAMETERS[effect]))

    @property
    def unknowns(self) -> int:
        return len(self.parameters) + len(self.profile)

    @property
    def damping_turns(self) -> float:
        """In which damping and decoherence bring the amplitude to 1/e. Infinite if they never do."""
        discriminant = self.damping**2 + 4 * (self.decoherence + self.detuning**2)
        rate = (self.damping + np.sqrt(discriminant)) / 2 if discriminant > 0 else 0.0
        return float(1 / rate) if rate > 0 else np.inf

    def envelope(self, turns: np.ndarray) -> np.ndarray:
        growth = -(self.damping + self.decoherence * turns) * turns
        if self.detuning:
            spread = 1 + (self.detuning * turns) ** 2
            growth = -(self.damping + self.decoherence * turns / spread) * turns - np.log(spread)
        if self.synchrotron_tune:
            growth += _periodic(self.synchrotron_tune, self.recoherence_cos, self.recoherence_sin, turns)
        envelope = np.exp(np.clip(growth, -LOG_LIMIT, LOG_LIMIT))
        if self.profile:
            envelope *= np.interp(turns, self.knot_turns * np.arange(len(self.profile)), self.profile)
        return envelope

    def wave(self, turns: np.ndarray) -> np.ndarray:
        wave = _rotation(self.tune, turns)
        if self.drift or self.ripple_tune or self.detuning:
            theta = self.detuning * turns
            bend = 2 * (np.arctan(theta) - theta) - self.decoherence * turns**2 * theta / (1 + theta**2)
            wave *= np.exp(1j * (self.angle_of_shifts(turns) + bend))
        return wave * self.envelope(turns)

    def angle_of_shifts(self, turns: np.ndarray) -> np.ndarray:
        """What the tune's drift and ripple add to the angle, in rad."""
        angle = np.pi * self.drift * turns**2
        if self.ripple_tune:
            angle += _periodic(self.ripple_tune, self.ripple_cos, self.ripple_sin, turns)
        return angle

    def log_derivatives(self, turns: np.ndarray) -> np.ndarray:
        """Of ln `wave`, with a row for each of `parameters`."""
        rows = [2j * np.pi * turns]
        fading: Any = 1 / (1 - 1j * self.detuning * turns) if self.detuning else 1.0
        for effect in self.effects:
            if effect == "damping":
                rows.append(-turns)
            elif effect == "decoherence":
                rows.append(-(turns**2) * fading)
            elif effect == "detuning":
                rows.append(1j * turns * (2 * (fading - 1) - self.decoherence * (turns * fading) ** 2))
            elif effect == "drift":
                rows.append(1j * np.pi * turns**2)
            elif effect != "profile":
                tune, cos, sin = (getattr(self, name) for name in PARAMETERS[effect])
                rows.extend(_periodic_derivatives(tune, cos, sin, turns) * (1j if effect == "ripple" else 1))
        return np.array(rows)

    def moved(self, steps: np.ndarray) -> Self:
        """With these added to `parameters`."""
        moves = zip(self.parameters, steps.tolist(), strict=True)
        return replace(self, **{name: getattr(self, name) + step for name, step in moves})

    def plus(self, effect: Effect, *values: float) -> Self:
        """With one more effect, whose parameters start at `values`, if those are given."""
        starts: dict[str, Any] = dict(zip(PARAMETERS[effect], values, strict=False))
        effects = tuple(name for name in PARAMETERS if name in (*self.effects, effect))
        return replace(self, effects=effects, **starts)

    def minus(self, *effects: Effect) -> Self:
        zeros: dict[str, Any] = {name: 0.0 for effect in effects for name in PARAMETERS[effect]}
        zeros |= {"profile": ()} if "profile" in effects else {}
        return replace(self, effects=tuple(name for name in self.effects if name not in effects), **zeros)


def _rotation(tune: float, turns: np.ndarray) -> np.ndarray:
    """exp(2πi·tune·n). For successive turns it is a product of two short tables, at a tenth of the cost."""
    if len(turns) < 256 or turns[-1] - turns[0] != len(turns) - 1:
        return np.exp(2j * np.pi * tune * turns)
    size = int(np.sqrt(len(turns))) + 1
    coarse, fine = np.exp(2j * np.pi * tune * np.array([turns[0] + size * np.arange(size), np.arange(size)]))
    return np.outer(coarse, fine).ravel()[: len(turns)]


def _periodic(tune: float, cos: float, sin: float, turns: np.ndarray) -> np.ndarray:
    rotation = _rotation(tune, turns)
    return cos * (rotation.real - 1) + sin * rotation.imag


def _periodic_derivatives(tune: float, cos: float, sin: float, turns: np.ndarray) -> np.ndarray:
    rotation = _rotation(tune, turns)
    cosine, sine = rotation.real, rotation.imag
    return np.array([2 * np.pi * turns * (sin * cosine - cos * sine), cosine - 1, sine])
