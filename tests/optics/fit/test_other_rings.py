"""Real measurements, and rings other than the collider."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from betatron import InputError, find_magnet_errors
from betatron.files.tfs import read_table, write_table
from betatron.optics.lattice.families import read_families
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx.scripts import error_table
from betatron.optics.lattice.madx.sequences import open_beam, set_errors
from betatron.optics.lattice.recipe import BeamRecipe, Recipe
from betatron.optics.lattice.ring import TWISS_COLUMNS
from betatron.optics.linear.twiss import nominal_optics
from betatron.optics.observations.measurement import read_kmod
from tests.support.optics import (
    FLAT,
    assert_same_optics,
    beta_error,
    measure,
    optics_with,
    random_errors,
    write_model,
)

RINGS = {
    "sps": (["sps.seq", "lhc_q20.str"], "sps", 26),
    "psb": (["psb.seq", "psb_fb_lhc.str"], "psb1", 1.1),
    "hllhc15": (["lhc.seq", "hllhc_sequence.madx", "opt_round_150_1500.madx"], "lhcb1", 7000),
}


@pytest.mark.parametrize("name", RINGS)
def test_other_rings_need_no_code(reference_data, name, tmp_path, rng):
    files, sequence, energy = RINGS[name]
    folder = shutil.copytree(
        reference_data / "lattices" / name, tmp_path / name, copy_function=shutil.copyfile
    )
    folder.chmod(0o700)
    (folder / "first.madx").write_text("mylhcbeam = 1;")
    beam = BeamRecipe(sequence=sequence)
    recipe = Recipe(files=["first.madx", *files], energy=energy, settings=FLAT, beams=[beam])
    with open_beam(folder, recipe, beam) as madx:
        [ring] = load_rings(write_model(tmp_path / "model.tfs", madx.twiss(TWISS_COLUMNS)))
        [true] = optics_with([ring], random_errors([ring], rng, 0.3 if name == "hllhc15" else 2))
        kinds = ring.elements["KEYWORD"].to_numpy()[ring.rows[ring.bpms]]
        bpms = [ring.bpms[kinds != other] for other in ("VMONITOR", "HMONITOR")]
        result = find_magnet_errors([ring], [measure(ring, true, rng, bpms=bpms)])
        result.write(tmp_path / "out")
        set_errors(madx, read_table(tmp_path / "out/beam1/errors.tfs").rows)
        assert_same_optics(ring, result.estimate.optics[0], madx.twiss(TWISS_COLUMNS), 1e-5)
        madx.run((tmp_path / "out/correction/changeparameters_iter_correct.madx").read_text())
        assert_same_optics(ring, result.correction.optics[0], madx.twiss(TWISS_COLUMNS), 1e-5)
    before, after = (beta_error(ring, one, true) for one in (nominal_optics(ring), result.estimate.optics[0]))
    assert after < min(before / 4, 0.005)


def test_slices_are_one_magnet(tmp_path, rng):
    cells = "".join(
        f"qf{n}: qf, at={20 * n + 2}; p{n}: monitor, at={20 * n + 4}; qd{n}: qd, at={20 * n + 12};"
        f"r{n}: monitor, at={20 * n + 14};"
        for n in range(13)
    )
    (tmp_path / "ring.madx").write_text(
        f"qf: quadrupole, l=1, k1=0.13; qd: quadrupole, l=1, k1=-0.128; ring: sequence, l=260;"
        f"{cells} endsequence;"
        "beam; use, sequence=ring; select, flag=makethin, class=quadrupole, slice=3; makethin, sequence=ring;"
    )
    beam = BeamRecipe(sequence="ring")
    with open_beam(tmp_path, Recipe(files=["ring.madx"], energy=450, beams=[beam]), beam) as madx:
        [ring] = load_rings(write_model(tmp_path / "model.tfs", madx.twiss(TWISS_COLUMNS)))
        set_errors(madx, error_table({f"QF5..{slice}": 0.03 * 0.13 / 3 for slice in (1, 2, 3)}))
        errors = 0.03 * (random_errors([ring], rng).index == "QF5")
        [true] = optics_with([ring], pd.Series(errors))
        assert_same_optics(ring, true, madx.twiss(TWISS_COLUMNS))
    result = find_magnet_errors([ring], [measure(ring, true, rng, noise=2e-4)])
    assert result.table["FAMILY"].value_counts().to_dict() == {"QF": 13, "QD": 13}
    assert result.summary.suspects[0].name == "QF5"
    assert result.correction.table["NAME"][result.correction.table["DELTA"].idxmin()] == "QF5"
    assert "each quadrupole by itself" in result.summary.warnings[0]

    names = ring.names[ring.magnets]
    write_table(
        tmp_path / "circuits.tfs", pd.DataFrame({"CIRCUIT": "k" + pd.Series(names).str[:-3], "NAME": names})
    )
    options = {"circuits": [tmp_path / "circuits.tfs"], "max_change": 0.05}
    summary = find_magnet_errors([ring], [measure(ring, true, rng, noise=2e-4)], **options).summary
    assert summary.beta_beating_corrected < summary.beta_beating / 2


@pytest.mark.parametrize(
    ("case", "beam", "prototype"),
    [("lhc2012_40cm", "b2", 1.7), ("lhc2017_may_40cm", "b1", 0.9), ("lhc2018_injection", "b1", 1.7)],
)
def test_real_measurements_are_predicted(reference_data, case, beam, prototype):
    folder = reference_data / "optics" / case
    summary = find_magnet_errors(folder / f"model_{beam}", folder / beam).summary
    assert summary.residual_held_out < prototype * 1e-3
    # What no correction can see is in both.
    before, after = (
        one**2 - summary.beta_sigma**2 for one in (summary.beta_beating, summary.beta_beating_corrected)
    )
    assert 0 < after < 0.8**2 * before
    assert all(
        re.match("beam1/ holds beam 2|Beam .: the exciter acts unlike|The coupling.* at the limit", one)
        for one in summary.warnings
    )
    assert not any(re.match(r"MQY\.[56]L4", one.name) for one in summary.suspects)


def test_real_faults_are_named(reference_data):
    data = reference_data / "optics"
    lhc = find_magnet_errors(data / "lhc2015_injection/model_b1", data / "lhc2015_injection/b1").summary
    assert {one.name for one in lhc.rejected if one.reason == "reversed"} == {"BPMSW.1L5.B1", "BPM.31R8.B1"}
    sps = find_magnet_errors(data / "sps2024_q20/model", data / "sps2024_q20/measurement").summary
    assert sps.beta_beating_corrected < sps.beta_beating / 2
    assert ("BPH.33208", "off by a turn") in {(one.name, one.reason) for one in sps.rejected}
    odd = find_magnet_errors(data / "lhc2024_injection/model_b1", data / "lhc2024_injection/b1").summary
    # The amplitudes of its kicks show that IR1's triplets had the opposite polarity to the model's.
    assert re.match(
        r"Beam 1: no magnet errors explain the phases from BPM.1\dL1.B1 to BPM.1\dR1", odd.warnings[0]
    )
    assert odd.suspects == []
    assert "IP1" not in {star.name for star in odd.beta_star}


def test_real_mistakes_are_refused(reference_data, tmp_path):
    data = reference_data / "optics"
    for plane in "xy":
        shutil.copy(data / f"lhc2012_40cm/b1/getphase{plane}.out", tmp_path)
    rings = load_rings(data / "lhc2012_40cm/model_b1")
    mistakes = {
        "the x plane is noise": data / "lhc2012_aug/b1",
        "other beam's model": data / "lhc2012_40cm/b2",
        "analysed with other optics": data / "lhc2015_injection/b1",
        "as driven motion does": tmp_path,
    }
    for message, folder in mistakes.items():
        with pytest.raises(InputError, match=message):
            find_magnet_errors(rings, folder)


def test_omc3s_own_side_files_are_read(reference_data):
    data = reference_data / "optics"
    assert [len(x) for x, _ in read_kmod(data / "kmod/ip1_meas1")] == [3, 3]
    [(x, y)] = read_kmod(data / "kmod/references/b1_imported")
    np.testing.assert_allclose(x.set_index("NAME").loc["IP5"], [0.233149749, 0.018022283])
    assert len(y) == 6
    assert read_families(data / "priors/6500GeV.tfs")[0].rms == 18e-4
    case, circuits = data / "lhc2018_injection", data / "circuits"
    result = find_magnet_errors(
        case / "model_b1",
        case / "b1",
        circuits=[circuits / "correctors_b1/beta_correctors.json"],
        applied=sorted(circuits.glob("changeparameters_examples/*mqt*")),
    )
    assert result.summary.correctors == 148
