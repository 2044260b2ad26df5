"""Models that learn from simulated optics: bagged ridge regressions, and a denoising autoencoder."""
