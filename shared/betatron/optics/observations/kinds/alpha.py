"""The Twiss parameter α. Nothing measures it, but the fit needs it for the waist at an IP."""

from betatron.arrays import Floats, Indices
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.observable import Observable


class Alpha(Observable):
    title = "alpha"

    def predict(self, optics: Optics, nodes: Indices) -> Floats:
        return optics.alpha[self.plane, nodes]

    def derivatives(self, optics: Optics, nodes: Indices) -> Floats:
        """α = −Re(u*·u') / Im(u*·u'), for the mode's own coordinate u."""
        mode = optics.oscillation(self.plane)
        product = mode.linearised(2 * self.plane, nodes).conj() * mode.linearised(2 * self.plane + 1, nodes)
        return -(product.real / product.imag).change.real
