"""Handlers of the `training` queue."""
