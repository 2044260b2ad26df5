"""`betatron kicks` on real files, against omc3's analysis of the same. It needs BETATRON_REFERENCE_DATA.

    python -m benchmarks.kicks.real
"""

import betatron
from benchmarks.magnet_omc3 import DATA
from betatron.arrays import robust_rms, wrap
from betatron.files.tfs import read_table

LHC, SPS = DATA / "optics/lhc2024_injection", DATA / "optics/sps2024_q20"


def compare(kicks, model, theirs, stem):
    result = betatron.analyse_kicks(kicks, model)
    for plane in result.summary.planes:
        column, ours = f"PHASE{plane.plane.upper()}", result.tables[f"phase_driven_{plane.plane}"]
        omc3 = read_table(theirs / f"{stem}_{plane.plane}.tfs").rows
        both = ours.merge(omc3, on=["NAME", "NAME2"], suffixes=("", "_OMC3"))
        difference = robust_rms(wrap((both[column] - both[f"{column}_OMC3"]).to_numpy()))
        print(
            f"  {plane.plane}: tune {plane.tune:.6f}, exciter {plane.exciter}; {plane.bpms} BPMs, omc3 "
            f"{len(omc3) + 1}; advances differ by {difference:.1e}, with error bars of {plane.phase_error:.1e}"
        )
    for label, measurement in (("the kicks", kicks), ("omc3's folder", theirs)):
        try:
            fit = betatron.find_magnet_errors(model, measurement, correct=False).summary
        except betatron.InputError as error:
            print(f"  fit of {label}: {error}")
            continue
        planes = ", ".join(f"{one.residual_held_out:.2e} over {one.pairs} pairs" for one in fit.planes)
        print(f"  fit of {label}: held out {planes}; suspects {[one.name for one in fit.suspects[:3]]}")


if __name__ == "__main__":
    print("LHC")
    compare(DATA / "kicks/lhc2024_injection", LHC / "model_b1", LHC / "b1", "phase_driven")
    print("SPS")
    compare(DATA / "kicks/sps2024_q20.sdds", SPS / "model", SPS / "measurement", "phase")
    print("SuperKEKB")
    files = [DATA / f"kicks/superkekb_{name}.sdds" for name in ("synced", "unsynced")]
    print(betatron.analyse_kicks(files).table.iloc[:, :6].to_string(float_format="{:.7g}".format))
