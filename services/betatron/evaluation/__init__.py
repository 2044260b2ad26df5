"""Handlers of the `evaluation` queue."""
