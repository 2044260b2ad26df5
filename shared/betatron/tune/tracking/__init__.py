"""The estimator for beams that noise excites. `tracker.Tracker` is its interface.

    cleaning    rescale each spectrum, mark gaps and bursts, and remove the harmonics of the mains
    kernels/    the compiled loops: each frame's likelihood for the tune, and the filters of `motion`
    review      now and then, decide what to follow: a `resonance`, a `line` or nothing
    evidence    what the recent frames show a review, by the plain functions of `spectrum/`
    lock        what a review leaves for the loops, and for the next one

Terms:

    frame           N successive turns, whose Hann-windowed FFT is one spectrum
    midpoint frame  an extra frame halfway between two, which recovers the turns that their windows suppress
    line            a sinusoid: as narrow as the window allows
    resonance       a peak with a width of its own, as from a beam that noise excites
    floor           the smooth noise spectrum under both
    ground          the floor and the peaks that don't move with the tune
    belief          the filters' probability distribution for the tune and its rate of change
    alpha           the newest value's weight in a running mean: mean += alpha · (value − mean)

Positions and widths are in FFT bins, counted from the start of the `Band`, and rates in bins per frame.
Widths are half-widths.
"""
