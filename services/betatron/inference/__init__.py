"""Handlers of the `inference` queue."""
