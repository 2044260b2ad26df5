"""Mistakes in the files of circuits, applied corrections and priors are refused, not dropped."""

import shutil

import pandas as pd
import pytest

from betatron import InputError, Measurement, find_magnet_errors


@pytest.mark.parametrize(
    ("option", "columns", "message"),
    [
        ("circuits", {"CIRCUIT": ["kq4.r1b1"], "LIMITS": 1e-6}, "column LIMITS is none of"),
        ("circuits", {"CIRCUIT": ["kq4.r1b1"], "FACTOR": -1.0}, "no column NAME"),
        ("circuits", {"CIRCUIT": "k", "NAME": "MQY.4R1.B1", "FACTOR": [1.0, -1.0]}, "two factors"),
        ("applied", {"NAME": ["kq4.r1b1"], "DELTA": 1e-6, "SIGN": -1.0}, "column SIGN is none of"),
        ("prior", {"PATTERN": ["MQ"], "RMS": 1e-3, "SYSTEMATICS": 1e-3}, "column SYSTEMATICS is none of"),
        ("prior", {"PATTERN": ["MQ"], "RMS": 1e-3, "dK1": 2e-3}, "column RMS is none of"),
        ("prior", {"PATTERN": ["MQX", "QF"], "RMS": 1e-3}, "QF matches the start of no"),
        ("prior", {"PATTERN": ["MQ", "MQX"], "RMS": 1e-3}, "earlier rows take all that MQX matches"),
        ("prior", {"PATTERN": ["QF", "QD"], "dK1": 1e-3, "MAINFIELD": "QUAD"}, "no pattern matches"),
        ("prior", {"PATTERN": ["MQX", "MQ"], "dK1": 1e-3, "MAINFIELD": ["QUADS", "QUAD"]}, "not 'QUADS'"),
    ],
)
def test_mistakes_in_tables(ring, option, columns, message):
    with pytest.raises(InputError, match=message):
        find_magnet_errors(ring, Measurement.simulate(ring), **{option: pd.DataFrame(columns)})


def test_a_prior_may_name_idle_magnets_the_other_beams_and_omc3s_keys(ring):
    def families(**columns):
        table = find_magnet_errors(ring, Measurement.simulate(ring), prior=pd.DataFrame(columns)).table
        return table.set_index("NAME")["FAMILY"]

    assert (
        families(PATTERN=["MQT.12", "MQY.4R1.B2", "MQY"], RMS=1e-3, FAMILY=list("ABC"))["MQY.4R1.B1"] == "C"
    )
    by_omc3 = families(PATTERN=["key:MQY.4R1.B1", "^MQS"], dK1=1e-3, FAMILY=["ONE", "SKEW"])
    assert by_omc3.index[by_omc3 == "ONE"].tolist() == ["MQY.4R1.B1"]


def test_the_negative_of_a_correction_is_not_what_was_applied(ring, tmp_path):
    measured = Measurement.simulate(ring.with_errors({"MQM.5R1.B1": 0.005}), seed=1)
    find_magnet_errors(ring, measured).write(tmp_path / "out")
    shutil.copy(tmp_path / "out/correction/changeparameters_iter.madx", tmp_path / "renamed.madx")
    change = "kq4.r1b1 = kq4.r1b1 +1e-6;"
    (tmp_path / "omc3.madx").write_text(f"! Values to match model to measurement. \n{change}")
    (tmp_path / "changeparameters_iter.madx").write_text(change)
    for name in ("renamed.madx", "omc3.madx", "changeparameters_iter.madx"):
        with pytest.raises(InputError, match="negative of the correction"):
            find_magnet_errors(ring, measured, applied=tmp_path / name)
