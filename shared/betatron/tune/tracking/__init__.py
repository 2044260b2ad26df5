"""The default tune estimator. `tracker.Tracker` is its interface; the other modules are its compiled stages.

`follow` takes each frame's spectrum through them in this order:

    levels      rescale the spectrum, and skip it if it is a broadband burst
    comb        remove the harmonics of the mains frequency
    lines       mask narrow lines, or follow one if the beam shows no resonance
    search      find a resonance anywhere in the tune window
    resonance   fit its line shape (`peak`, `companions`), and get the likelihood of each tune
    motion      combine that likelihood with the earlier frames, in a bank of Kalman filters

For a whole record, `smoother` then adds what the later frames say.

Terms:

    frame           N successive turns, whose Hann-windowed FFT is one spectrum
    midpoint frame  an extra frame halfway between two, which recovers the turns that their windows suppress
    line            a sinusoid: as narrow as the window allows
    resonance       a peak with a width of its own, as from a beam that noise excites
    floor           the smooth noise spectrum under both
    belief          the filters' probability distribution for the tune and its rate of change
    alpha           the newest value's weight in a running mean: mean += alpha · (value − mean)

Positions and widths are in FFT bins (tune × N), and rates in bins per frame. Widths are half-widths.
"""
