"""Every format of a kick gives the same matrices."""

import h5py
import numpy as np
import pandas as pd
import pytest
import sdds
import turn_by_turn

from betatron.errors import InputError
from betatron.recordings.bpm_turns import holds_bpm_turns, read_bpm_turns

NAMES = ["BPMA1", "BPMB2", "BPMC3"]
X, Y = np.random.default_rng(0).normal(size=(2, 3, 100)).round(5)
CHANNELS = [
    (name, plane, turns)
    for plane, rows in (("x", X), ("y", Y))
    for name, turns in zip(NAMES, rows, strict=True)
]


def data(bunches=1):
    planes = [
        turn_by_turn.TransverseData(pd.DataFrame(X + n, NAMES), pd.DataFrame(Y, NAMES))
        for n in range(bunches)
    ]
    return turn_by_turn.TbtData(planes, 100, list(range(7, 7 + bunches)) if bunches > 1 else None)


def by_package(datatype):
    def write(path):
        turn_by_turn.io.TBT_MODULES[datatype].write_tbt(
            path, data(), **turn_by_turn.io.additional_args(datatype)
        )
        if not path.exists():
            path.with_suffix("").rename(path)

    return write


def booster(path):
    turn_by_turn.lhc.write_tbt(path, data())
    file = sdds.read(path)
    file.definitions["acqStamp"].name = "acqStampMilli"
    file.values["acqStamp"] //= 10**6
    file.values["horPositionsConcentratedAndSorted"] = -X.ravel()
    definitions = list(file.definitions.values())
    sdds.write(
        sdds.SddsFile("SDDS1", None, definitions, [file.values[key] for key in file.definitions]), path
    )


def iota(version):
    def write(path):
        with h5py.File(path, "w") as file:
            for name, plane, turns in CHANNELS:
                word = {"x": "Horizontal", "y": "Vertical"}[plane]
                file[f"{name[3:]}/{word}" if version == 2 else f"N:IB{name[3:]}{word[0]}"] = turns

    return write


def trackone(name):
    def write(path):
        lines = [f'@ NAME %08s "{name}"', "* NUMBER TURN X PX Y PY T PT S E", "$ " + "%le " * 10]
        lines += ["#segment 1 101 1 0 start", "1 0 0 0 0 0 0 0 0 0"]
        for turn in range(100):
            for bpm, x, y in zip(NAMES, X[:, turn], Y[:, turn], strict=True):
                lines += [f"#segment 2 101 1 1 {bpm}", f"1 {turn + 1} {x} 0 {y} 0 0 0 0 0"]
            lines += ["#segment 3 101 1 2 end", f"1 {turn + 1} 0 0 0 0 0 0 0 0"]
        path.write_text("\n".join(lines) + "\n")

    return write


def superkekb(path):
    def listed(turns):
        return "{" + ",".join(map(str, turns)) + "}"

    rows = (
        f'("{name}"->{{{listed(x)},{listed(y)},{listed(x)}}})' for name, x, y in zip(NAMES, X, Y, strict=True)
    )
    path.write_text("{" + ",\n".join(rows) + "}")


def columns(label="{}/{}", title="", **options):
    table = pd.DataFrame({label.format(name, plane): turns for name, plane, turns in CHANNELS})
    return lambda path: path.write_text(title + table.to_csv(index_label="turn", **options))


def rows(header=False, **options):
    table = pd.DataFrame([[name.lower(), "HV"[plane == "y"], *turns] for name, plane, turns in CHANNELS])
    table.columns = ["name", "plane", *range(100)]
    return lambda path: table.to_csv(path, header=header, index=False, **options)


FORMATS = {
    **{f"{name}.sdds": by_package(name) for name in ("lhc", "sps", "ascii")},
    **{f"{name}.h5": by_package(name) for name in ("doros_positions", "doros_oscillations")},
    "madng.tfs": by_package("madng"),
    "booster.sdds": booster,
    "iota1.h5": iota(1),
    "iota2.h5": iota(2),
    "ptc": trackone("TRACKONE"),
    "trackone": trackone("other"),
    "kekb.data": superkekb,
    "columns.csv": columns(),
    "german.csv": columns("{}_{} [mm]", "Messung vom Montag\n\n", sep=";", decimal=","),
    "prefixed.tsv": columns("{1}:{0}", sep="\t"),
    "rows.csv": rows(),
    "rows_with_header.csv": rows(header=True),
    "rows.txt": rows(sep=" "),
    "arrays.npz": lambda path: np.savez(path, x=X, y=Y.T, names=NAMES),
    "columns.parquet": lambda path: pd.DataFrame({f"{n}.{p}": t for n, p, t in CHANNELS}).to_parquet(path),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format(name, tmp_path):
    FORMATS[name](path := tmp_path / name)
    assert holds_bpm_turns(path)
    (kick,) = read_bpm_turns(path)
    assert [[name.removeprefix("I") for name in plane] for plane in kick.names] == [NAMES, NAMES]
    np.testing.assert_allclose(kick.samples, [X, Y], atol=1e-6)


# Columns that are cut off are only fewer turns.
@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"columns.csv", "german.csv", "prefixed.tsv"}))
def test_a_file_that_is_cut_off_is_refused(name, tmp_path):
    FORMATS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(0.71 * path.stat().st_size)])
    assert holds_bpm_turns(path)
    with pytest.raises(InputError, match=name):
        list(read_bpm_turns(path))


def test_a_missing_row_would_shift_every_later_turn(tmp_path):
    columns()(path := tmp_path / "gap.csv")
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[:31] + lines[32:]))
    with pytest.raises(InputError, match="turn 31 follows turn 29"):
        list(read_bpm_turns(path))


def test_bunches_keep_their_numbers(tmp_path):
    turn_by_turn.write_tbt(tmp_path / "two.sdds", data(2))
    first, second = read_bpm_turns(tmp_path / "two.sdds")
    assert (first.bunch, second.bunch) == (7, 8)
    np.testing.assert_allclose(second.samples[0], X + 1, atol=1e-6)


def test_notes_and_models_are_no_kicks(example, tmp_path):
    (tmp_path / "notes.txt").write_text("Kicks in x and y at 17:41, after the 2nd correction.\n" * 20)
    assert not any(
        map(holds_bpm_turns, [tmp_path / "notes.txt", example / "model_b1.tfs", example / "ramp.npy"])
    )
