"""Handlers of the `spectra` and `madx` queues."""
