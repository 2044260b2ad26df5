import gc
import inspect
from pathlib import Path

import numpy as np
import pytest

import betatron
from betatron.cli.run import Remote
from betatron.jobs.kinds import all_kinds
from betatron.results import checked_params


def test_a_run_gives_tables_and_a_report_and_its_temporary_files_go_with_it(example):
    result = betatron.run("magnets", model="collider", measurement=[example / "b1", example / "b2"])
    assert result.table().set_index("NAME")["ERROR"].idxmax() == result.summary["suspects"][0]["name"]
    assert "BETX" in result.table("beam2/twiss.tfs")
    assert "drawReport" in result._repr_html_()
    with pytest.raises(betatron.NotFoundError, match=r"magnets\.tfs"):
        result.table("tune.csv")
    folder = Path(result)
    del result
    gc.collect()
    assert not folder.exists()


def test_a_named_folder_outlives_its_result(example, tmp_path):
    betatron.run("channels", tmp_path, file=example / "planes.h5")
    gc.collect()
    assert [one["name"] for one in betatron.Result(tmp_path).summary["channels"]] == [
        "horizontal",
        "vertical",
    ]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"windw": 1}, "windw"),
        ({"frev": float("nan")}, "frev"),
        ({"file": object()}, "type object"),
        ({"file": np.zeros(5000)}, "file"),
    ],
)
def test_a_bad_argument_is_named(params, cause):
    with pytest.raises(betatron.InputError, match=cause):
        checked_params("tune", {"file": "a.npy"} | params)


def test_no_kind_has_a_parameter_that_the_client_or_the_command_would_take_for_its_own():
    taken = {*inspect.signature(betatron.Client.submit).parameters, *inspect.signature(Remote).parameters}
    taken = (taken | {"out", "json", "help"}) - {"kind", "params"}
    assert not [
        (kind.name, name) for kind in all_kinds().values() for name in taken & {*kind.params.model_fields}
    ]


def test_one_kind_of_job_does_not_write_over_anothers_folder(tmp_path):
    np.save(tmp_path / "turns.npy", np.arange(5000.0))
    summary = betatron.run("channels", tmp_path / "out", file=tmp_path / "turns.npy").summary
    with pytest.raises(betatron.InputError, match="out: holds what `channels` wrote"):
        betatron.run("tune", tmp_path / "out", file=tmp_path / "turns.npy")
    assert betatron.Result(tmp_path / "out").summary == summary
