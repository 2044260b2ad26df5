"""A name says where the beam was driven only until the phases say otherwise."""

import numpy as np
import pytest

from betatron import Measurement, Ring, analyse_kicks, find_magnet_errors
from betatron.kicks.simulation import ramped_drive, response, write_sdds
from betatron.optics.observations.exciters import with_exciters

AC_DIPOLE, DAMPER = ("MKQA.6L4.B1", "MKQA.6L4.B1"), ("ADTKH.C5L4.B1", "ADTKV.B5R4.B1")


def kick(path, ring, exciters, rng, errors=None):
    """Of the ring with errors of 0.03% in its magnets, beside any that are given."""
    random = dict(zip(ring.magnet_names, rng.normal(0, 3e-4, len(ring.magnet_names)), strict=True))
    twiss = ring.with_nodes(exciters).twiss(random | (errors or {}))
    twiss.loc["END"] = {"MUX": twiss.Q1, "MUY": twiss.Q2}
    drives = twiss.loc["END", ["MUX", "MUY"]].to_numpy(float) + np.array([-0.01, 0.012])
    clean = np.array(
        [
            response(twiss, ring.bpm_names, plane, exciters[plane], ramped_drive(drives[plane], 400, 300))
            for plane in (0, 1)
        ]
    )[..., 400:700]
    write_sdds(path, ring.bpm_names, *rng.normal(clean / clean.std(), 0.03), 0.0)
    return path


@pytest.mark.parametrize(
    ("exciters", "errors"), [(DAMPER, {}), (AC_DIPOLE, {}), (AC_DIPOLE, {"MQ.21R6.B1": 0.03})]
)
def test_the_lhcs_damper_is_told_from_its_ac_dipole(reference_data, tmp_path, rng, exciters, errors):
    ring = Ring.load(reference_data / "optics/lhc2024_injection/model_b1")
    result = analyse_kicks(kick(tmp_path / "kick.sdds", ring, exciters, rng, errors), ring)
    assert [plane.exciter[:5] for plane in result.summary.planes] == [name[:5] for name in exciters]
    tables = {
        name: result.tables[name].filter(regex="^(?!.*MDL)") for name in ("phase_driven_x", "phase_driven_y")
    }
    for table in tables.values():
        table.attrs = {name: table.attrs[name] for name in ("Q1", "Q2")}
    found = with_exciters(ring, Measurement.from_tables(**tables), ())[1].driven.exciters
    assert [name[:5] for name in found] == [name[:5] for name in exciters]


def test_another_kicker_overrules_the_name_and_no_magnet_is_blamed(rings, tmp_path, rng):
    table, other = rings[0].elements.copy(), rings[0].bpm_names[20]
    table.loc[rings[0].element_names == other, "KEYWORD"] = "TKICKER"
    ring = Ring.load(table)
    result = find_magnet_errors(ring, kick(tmp_path / "kick.sdds", ring, (other, other), rng), correct=False)
    assert result.problem.beams[0].measurement.driven.exciters == (other, other)
    assert not result.summary.suspects


def test_real_kicks_and_folders_keep_the_ac_dipole(reference_data):
    kicks = sorted((reference_data / "kicks/lhc2024_injection").iterdir())[:3]
    summary = analyse_kicks(kicks, reference_data / "optics/lhc2024_injection/model_b1").summary
    assert tuple(plane.exciter for plane in summary.planes) == AC_DIPOLE
    case = reference_data / "optics/lhc2012_40cm"
    driven = with_exciters(Ring.load(case / "model_b1"), Measurement.load(case / "b1"), ())[1].driven
    assert driven.exciters == AC_DIPOLE
