"""Results of kicks, coupled fits and changes, as each release wrote them, less reports and some tables."""

from pathlib import Path

import pytest

import betatron
from betatron.jobs.kinds import get_kind

FOLDERS = sorted(Path(__file__).with_name("released").glob("*/*"))


def kept(now, then):
    """Whether everything in `then` is still in `now`, which may have gained fields."""
    if isinstance(then, dict):
        return all(name in now and kept(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(kept, now, then))
    return now == then


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_result_opens_whole(folder):
    result = betatron.Result(folder)
    summary = get_kind(folder.name).summary.model_validate(result.summary)
    assert kept(summary.model_dump(mode="json"), result.summary)
    assert all(len(result.table(name).columns) for name in result.files if name.endswith(".tfs"))


@pytest.mark.parametrize(
    "folder", [one for one in FOLDERS if one.name == "kicks"], ids=lambda path: path.parent.name
)
def test_stored_lines_are_still_a_measurement(folder):
    lines = betatron.Result(folder).table("lines.tfs")
    assert set(betatron.Measurement.load(folder).others["lines"]["NAME"]) == set(lines["NAME"])
