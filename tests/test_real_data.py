"""Both main jobs on real LHC data, through the command, in-process and on a server."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tfs

from betatron.optics.lattice.madx.sequences import open_beam, set_errors
from betatron.optics.lattice.recipe import BeamRecipe, Recipe

BUMPS = ("x1", "x2", "x5", "x8", "sep1", "sep2", "sep5", "sep8", "a2", "a8", "o2", "o8", "alice", "lhcb")


@pytest.fixture
def both_ways(command, stack, tmp_path):
    def run(*arguments):
        for name, server in (("here", None), ("there", stack)):
            finished = command(*arguments, "--out", tmp_path / name, on=server)
            assert finished.returncode == 0, finished.stderr
        return tmp_path / "here", tmp_path / "there"

    return run


def test_doros_record_ends_on_the_injection_tune(reference_data, both_ways):
    record, channel = reference_data / "tune/doros_2024-09-29.h5", "LHC.BPM.1L1.B1_DOROS/horOscillationData"
    here, there = both_ways("tune", record, "--channel", channel, "--window", 0.26, 0.30)
    table = pd.read_csv(here / "tune.csv")
    assert list(table) == ["frame", "time", "tune", "sigma", "status", "raw_tune", "raw_sigma"]
    assert table["tune"].iloc[-1] == pytest.approx(0.28, abs=3e-4)
    pd.testing.assert_frame_equal(table, pd.read_csv(there / "tune.csv"))
    assert json.loads((there / "summary.json").read_text())["frames"] == len(table)


def test_errors_of_2015_injection_reproduce_the_measurement_in_madx(reference_data, both_ways):
    case = reference_data / "optics/lhc2015_injection"
    beams = [("--model", case / f"model_b{n}", "--measurement", case / f"b{n}") for n in (1, 2)]
    here, there = both_ways("magnets", *beams[0], *beams[1])
    pd.testing.assert_frame_equal(tfs.read(here / "magnets.tfs"), tfs.read(there / "magnets.tfs"), atol=1e-8)

    for number, bv, start in ((1, 1, "MSIA.EXIT.B1"), (2, -1, "MKI.A5R8.B2")):
        knobs = (f"kqtf.b{number}", f"kqtd.b{number}")
        beam = BeamRecipe(
            sequence=f"lhcb{number}", bv=bv, start=start, tunes=(64.28, 59.31), tune_knobs=knobs
        )
        flat = {f"on_{bump}": 0 for bump in BUMPS}
        recipe = Recipe(files=["main.seq", "opt_inj.madx"], energy=450, settings=flat, beams=[beam])
        with open_beam(reference_data / "lattices/lhc2015", recipe, beam) as madx:
            set_errors(madx, tfs.read(here / f"beam{number}/errors.tfs"))
            optics = madx.twiss(("NAME", "BETX", "BETY", "MUX", "MUY", "DX")).set_index("NAME")
        written = tfs.read(here / f"beam{number}/twiss.tfs", index="NAME")
        at_bpms = optics.loc[written.index]
        np.testing.assert_allclose(at_bpms[["BETX", "BETY"]], written[["BETX", "BETY"]], rtol=1e-5)
        np.testing.assert_allclose(at_bpms[["MUX", "MUY"]], written[["MUX", "MUY"]], atol=1e-6)
        np.testing.assert_allclose(at_bpms["DX"], written["DX"], atol=1e-4)
        for plane in "XY":
            measured = tfs.read(case / f"b{number}/getphase{plane.lower()}_free.out")
            phase = optics[f"MU{plane}"]
            advance = phase[measured["NAME2"]].to_numpy() - phase[measured["NAME"]].to_numpy()
            residual = (measured[f"PHASE{plane}"] - advance + 0.5) % 1 - 0.5
            assert 1.4826 * residual.abs().median() < 1.8e-3


def test_the_boosters_measurements_together_and_compared(reference_data, both_ways):
    case = reference_data / "optics/psb2026"
    model, (first, *later) = (
        ("--model", case / "model"),
        (case / name for name in ("first", "second", "third")),
    )
    here, there = both_ways("changes", *model, "--before", first, "--after", later[-1])
    pd.testing.assert_frame_equal(tfs.read(here / "changes.tfs"), tfs.read(there / "changes.tfs"), atol=1e-8)
    assert json.loads((there / "summary.json").read_text())["planes"][0]["tune"] == pytest.approx(
        -1.08e-3, abs=1e-4
    )
    for folder in (here, there):
        shutil.rmtree(folder)
    here, there = both_ways("magnets", *model, "--measurement", first, *later)
    pd.testing.assert_frame_equal(tfs.read(here / "magnets.tfs"), tfs.read(there / "magnets.tfs"), atol=1e-8)
    assert (there / "measurement3/twiss_corrected.tfs").exists()
    assert (there / "correction3/changeparameters_iter.tfs").exists()
