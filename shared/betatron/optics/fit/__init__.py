"""The posterior of the magnet errors given measured optics, and what follows from it."""
