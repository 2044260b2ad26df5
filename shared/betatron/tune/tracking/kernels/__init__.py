"""The loops that run on every frame, compiled with numba.

A new installation compiles them once, in a time that grows with their length. So they hold only what NumPy
can't do fast enough, work on arrays that the caller provides, and decide as little as they can.
"""
