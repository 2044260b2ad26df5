"""Regressions and autoencoders as a method for measurements. `papers.magnet_regression` trains them."""
