"""The magnet paper's pipeline: training ridge regressions and an autoencoder, and scoring them."""
