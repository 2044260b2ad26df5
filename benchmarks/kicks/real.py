"""`betatron kicks` on real files, against omc3's analysis of the same. It needs BETATRON_REFERENCE_DATA.

python -m benchmarks.kicks.real
"""

import pandas as pd

import betatron
from benchmarks.magnet_omc3 import DATA
from betatron.arrays import robust_rms, wrap
from betatron.files.tfs import read_table

LHC, SPS = DATA / "optics/lhc2024_injection", DATA / "optics/sps2024_q20"


def compare_phases(kicks, model, theirs, stem):
    result = betatron.analyse_kicks(kicks, model)
    for plane in result.summary.planes:
        column, ours = f"PHASE{plane.plane.upper()}", result.tables[f"phase_driven_{plane.plane}"]
        omc3 = read_table(theirs / f"{stem}_{plane.plane}.tfs").rows
        both = ours.merge(omc3, on=["NAME", "NAME2"], suffixes=("", "_OMC3"))
        difference = robust_rms(wrap((both[column] - both[f"{column}_OMC3"]).to_numpy()))
        print(
            f"  {plane.plane}: tune {plane.tune:.6f}, exciter {plane.exciter}; {plane.bpms} BPMs, omc3 "
            f"{len(omc3) + 1}; advances differ by {difference:.1e}; error bars {plane.phase_error:.1e}"
        )


def compare(kicks, model, theirs, stem):
    compare_phases(kicks, model, theirs, stem)
    fits = [betatron.find_magnet_errors(model, measurement, correct=False) for measurement in (kicks, theirs)]
    for plane, letter in enumerate("xy"):
        ours, omc3 = (held_out(fit, plane) for fit in fits)
        both = ours.index.intersection(omc3.index)
        print(
            f"  {letter}, held out: ours {robust_rms(ours):.2e}, omc3's {robust_rms(omc3):.2e}; "
            f"on their {len(both)} common pairs {robust_rms(ours[both]):.2e} and {robust_rms(omc3[both]):.2e}"
        )
    print("  first suspects:", *([one.name for one in fit.summary.suspects[:3]] for fit in fits))


def held_out(fit, plane):
    """The cross-validated residual of each advance, by its two BPMs."""
    beam = fit.problem.beams[0]
    rows, names = beam.readings.arrivals(plane), beam.ring.names[beam.readings.node]
    return pd.Series(fit.estimate.held_out[0][plane], [names[rows - 1], names[rows]])


if __name__ == "__main__":
    print("LHC")
    compare(DATA / "kicks/lhc2024_injection", LHC / "model_b1", LHC / "b1", "phase_driven")
    print("LHC, only the three kicks on momentum")
    central = sorted((DATA / "kicks/lhc2024_injection").iterdir())[:3]
    compare_phases(central, LHC / "model_b1", LHC / "b1", "phase_driven")
    print("SPS")
    compare(DATA / "kicks/sps2024_q20.sdds", SPS / "model", SPS / "measurement", "phase")
    print("SuperKEKB")
    files = [DATA / f"kicks/superkekb_{name}.sdds" for name in ("synced", "unsynced")]
    print(betatron.analyse_kicks(files).table.iloc[:, :6].to_string(float_format="{:.7g}".format))
