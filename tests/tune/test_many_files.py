import h5py
import numpy as np
import pandas as pd
import pytest

from betatron import InputError, estimate_tune
from betatron.cli.main import build_app


def kick(tune):
    n = np.arange(600)
    return np.exp(-n / 200) * np.cos(2 * np.pi * tune * n) + np.random.default_rng(0).normal(0, 0.01, 600)


def test_one_command_takes_many_files(tmp_path, monkeypatch):
    names = ["b.npy", "a.npy", "=c.npy"]
    for name, tune in zip(names, (0.21, 0.22, 0.23), strict=True):
        np.save(tmp_path / name, kick(tune))
    monkeypatch.delenv("BETATRON_SERVER", raising=False)
    build_app()(
        ["tune", *(str(tmp_path / name) for name in names), "--out", str(tmp_path / "out")],
        result_action="return_value",
    )
    files, frames = (pd.read_csv(tmp_path / "out" / name) for name in ("files.csv", "tune.csv"))
    assert list(files["file"]) == ["b.npy", "a.npy", "'=c.npy"]
    assert list(files["tune"]) == pytest.approx(list(frames["tune"]))
    assert list(frames["tune"]) == pytest.approx([0.21, 0.22, 0.23], abs=2e-5)
    assert list(files["damping_turns"]) == pytest.approx([200] * 3, rel=0.02)
    assert list(frames["file"]) == list(frames["frame"]) == [0, 1, 2]
    assert frames["time"].is_monotonic_increasing


def test_dated_files_are_put_in_order(tmp_path):
    for name, date, tune in (("late", 1.7e9 + 60, 0.22), ("early", 1.7e9, 0.21)):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["x"], file["x_t"] = kick(tune), [date]
    result = estimate_tune([tmp_path / "late.h5", tmp_path / "early.h5"])
    assert result.table["tune"].tolist() == pytest.approx([0.21, 0.22], abs=2e-5)
    assert result.table["time"].diff()[1] == pytest.approx(60)
    assert result.report().facts["Start"] == "2023-11-14 22:13:20 UTC"


def test_a_bad_file_among_many_is_named(tmp_path):
    np.save(tmp_path / "good.npy", kick(0.2))
    (tmp_path / "bad.npy").touch()
    with pytest.raises(InputError, match=r"bad\.npy: the file is empty"):
        estimate_tune([tmp_path / "good.npy", tmp_path / "bad.npy"])
