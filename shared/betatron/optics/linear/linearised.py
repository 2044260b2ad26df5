"""Complex values that carry their first-order response, so that one formula gives both."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from betatron.arrays import Complexes


@dataclass(frozen=True)
class Linearised:
    """A `value` at each of some nodes, and its `change`: (3, nodes, driving terms).

    The three parts are `near`, `around` and the part at an exciter, as in `linear.response`. The
    operations are those of arrays, with the chain rule.
    """

    value: Complexes
    change: Complexes

    # So that an array times this asks this.
    __array_ufunc__ = None

    def __add__(self, other: Self) -> Self:
        return type(self)(self.value + other.value, self.change + other.change)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.change - other.change)

    def __mul__(self, other: Self | complex | np.ndarray) -> Self:
        if isinstance(other, Linearised):
            change = self.change * other.value[:, None] + other.change * self.value[:, None]
            return type(self)(self.value * other.value, change)
        return type(self)(self.value * other, self.change * np.asarray(other)[..., None])

    __rmul__ = __mul__

    def __truediv__(self, other: Self | complex | np.ndarray) -> Self:
        return self * other**-1.0

    def __pow__(self, power: float) -> Self:
        value = self.value**power
        return type(self)(value, self.change * (power * value / self.value)[:, None])

    def __abs__(self) -> Self:
        return (self * self.conj()).real ** 0.5

    def conj(self) -> Self:
        return type(self)(self.value.conj(), self.change.conj())

    @property
    def real(self) -> Self:
        return type(self)(self.value.real, self.change.real)  # type: ignore[arg-type]

    @property
    def imag(self) -> Self:
        return type(self)(self.value.imag, self.change.imag)  # type: ignore[arg-type]

    @property
    def relative_change(self) -> Complexes:
        """That of the logarithm: of the amplitude in its real part, and of the phase in its imaginary one."""
        return self.change * (1 / self.value)[:, None]
