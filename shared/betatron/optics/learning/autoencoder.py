"""Running the denoising autoencoder, which needs no TensorFlow."""

import numpy as np

from betatron.networks import Network

# The fraction of the phase advances that the LHC's cleaning tools typically discard.
MISSING = 0.1
FILL_PASSES = 8


def fill_missing(network: Network, phases: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(samples, phases) with the network's own answer in place of each missing one.

    A zero there would be an error many times the noise, which spreads to the other outputs. So the
    answers are fed back until they settle.
    """
    filled = np.where(present, phases, 0)
    for _ in range(FILL_PASSES):
        filled = np.where(present, phases, network(filled))
    return filled


def denoise(network: Network, phases: np.ndarray, present: np.ndarray) -> np.ndarray:
    """All phase deviations (2π), from the noisy ones that are `present`."""
    return network(fill_missing(network, phases, present))
