"""Neural networks. `Network` runs a trained one with NumPy alone; only `training` imports TensorFlow."""

from betatron.networks.runtime import Layer, Network

__all__ = ["Layer", "Network"]
