"""What is the tune: recordings, spectra, estimators and simulators."""
