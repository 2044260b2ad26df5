"""SimGAN: refiners that make simulated spectra look like recorded ones."""
