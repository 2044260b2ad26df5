from dataclasses import replace

from betatron import find_magnet_errors
from betatron.optics.observations.provenance import date_of
from tests.support.optics import measure, write_phases


def test_fits_of_folders_with_one_name_can_be_told_apart(ring, machine, rng, tmp_path):
    folders = [write_phases(tmp_path / year / "b1", measure(ring, machine, rng)) for year in ("2017", "2018")]
    results = [find_magnet_errors("collider", folder, prior="uniform") for folder in folders]
    first, second = (one.summary.beams[0] for one in results)
    assert (first.measurement, first.model, first.name) == ("b1", "collider", "Beam 1")
    assert first.digest != second.digest
    assert first.model_digest == second.model_digest
    assert results[0].summary.inputs["prior"] == ["uniform"]
    assert results[0].report().title == f"Magnet errors: b1 ({first.digest})"
    assert str(tmp_path) not in results[0].report().to_json().decode()


def test_the_first_kick_dates_a_measurement(ring, machine, rng):
    measured, analysed = measure(ring, machine, rng), {"DATE": "14. May 2019, 12:18:02"}
    kicks = {"FILES": "Beam1@Turn@2018_04_28@21_09_02_1.sdds Beam1@Turn@2018_04_28@21_07_31_2.sdds"}
    assert date_of(measured) is None
    assert date_of(replace(measured, headers=analysed)) == "analysed 14. May 2019, 12:18:02"
    assert date_of(replace(measured, headers=analysed | kicks)) == "2018-04-28 21:07"
