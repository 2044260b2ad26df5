"""The default estimator. `tracker.Tracker` is its interface; the other modules are its compiled stages.

Positions and widths are in FFT bins here, and rates in bins a frame.
"""
