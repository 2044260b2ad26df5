"""The tune of a beam that keeps its phase, because it was kicked or is driven.

The tracker has been over the record already. `choice.with_oscillations` replaces its answers wherever lines,
fitted by `betatron.harmonics`, explain the turns better than a resonance does:

    cleaning       mark spikes and dead stretches as missing, and cut the record at its kicks
    interference   find the harmonics of the mains and the known lines, if they are there
    comb           fit those harmonics, to subtract them
    oscillation    fit the lines, and say which is the beam's
    evidence       say whether a fit is worth making, and weigh its line against a broad resonance
    resonance      the same against a narrow one
    rows           give each frame its tune and sigma
    planes         tell a plane's own line from the other plane's
    choice         run those over a recording, and merge the result with the tracker's
"""
