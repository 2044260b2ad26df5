"""No run replaces an input, or a file that betatron didn't write."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import betatron
from betatron.files.out_folder import RECORD, files_in, filling

RELEASED = Path(__file__).parents[1]


def write(out, *names, text="by the job", kind="magnets", inputs=()):
    with filling(out, kind, inputs) as new:
        for name in names:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_in(folder)}


def test_a_second_run_removes_the_firsts_files_and_none_of_the_users(tmp_path):
    write(tmp_path, "summary.json", "beam2/twiss.tfs", "correction/knob.madx", "edited.tfs")
    for name in ("notes.txt", "beam2/notes.txt", "edited.tfs"):
        (tmp_path / name).write_text("mine")
    write(tmp_path, "summary.json", "beam1/twiss.tfs")
    assert betatron.Result(tmp_path).files == ["beam1/twiss.tfs", "summary.json"]
    kept = {"beam1/twiss.tfs", "summary.json", "notes.txt", "beam2/notes.txt", "edited.tfs"}
    assert contents(tmp_path).keys() == kept
    assert not (tmp_path / "correction").exists()


@pytest.mark.parametrize("mine", ["summary.json", "z.tfs", "z.tfs/inside", "beam1"])
@pytest.mark.parametrize("kind", ["magnets", None])
def test_a_users_file_in_the_way_is_named_and_nothing_changes(tmp_path, mine, kind):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text('{"file": "mine"}')
    with pytest.raises(betatron.InputError, match=f"{mine.split('/')[0]}: won't be replaced"):
        write(tmp_path, "a.tfs", "beam1/twiss.tfs", "summary.json", "z.tfs", kind=kind)
    assert list(contents(tmp_path)) == [mine]


def test_a_copied_folder_is_reused_but_an_edit_of_the_same_size_is_kept(tmp_path):
    write(tmp_path / "out", "summary.json", "a.tfs")
    for name in ("copy", "edited"):
        shutil.copytree(tmp_path / "out", tmp_path / name, copy_function=shutil.copyfile)
    write(tmp_path / "copy", "summary.json", text="again")
    assert contents(tmp_path / "copy") == {"summary.json": b"again"}
    (tmp_path / "edited/a.tfs").write_text("by the JOB")
    with pytest.raises(betatron.InputError, match="edited"):
        write(tmp_path / "edited", "summary.json", "a.tfs", text="again")


def test_an_earlier_runs_file_that_is_an_input_is_neither_replaced_nor_removed(tmp_path):
    out = tmp_path / "out"
    write(out, "summary.json", "correction/knob.madx")
    (tmp_path / "link").symlink_to(out / "correction/knob.madx")
    for given in (out / "correction", tmp_path / "link"):
        with pytest.raises(betatron.InputError, match=r"knob\.madx: .* is an input"):
            write(out, "summary.json", "correction/knob.madx", text="again", inputs=[given])
    write(out, "summary.json", text="again", inputs=[tmp_path / "link", out, tmp_path])
    assert contents(out) == {"summary.json": b"again", "correction/knob.madx": b"by the job"}


def test_a_users_equal_file_does_not_become_the_jobs(tmp_path):
    (tmp_path / "a.tfs").write_text("by the job")
    write(tmp_path, "summary.json", "a.tfs")
    write(tmp_path, "summary.json")
    assert "a.tfs" in contents(tmp_path)


@pytest.mark.parametrize("with_record", [False, True])
@pytest.mark.parametrize(
    ("folder", "kind"),
    [("optics/released/errors", "magnets"), ("optics/released/dataset", "simulate.optics")],
)
def test_a_folder_of_an_earlier_release_is_reused_by_its_own_kind(tmp_path, folder, kind, with_record):
    out = shutil.copytree(RELEASED / folder, tmp_path / "out", copy_function=shutil.copyfile)
    if not with_record:
        (out / RECORD).unlink()
    with pytest.raises(betatron.InputError, match="name another folder"):
        write(out, "summary.json", text='{"file": "ramp.npy", "frames": 3}', kind="tune")
    text = json.dumps(json.loads((out / "summary.json").read_text()) | {"new": 1})
    write(out, *contents(out), text=text, kind=kind)
    assert set(contents(out).values()) == {text.encode()}


def test_the_command_and_the_library_spare_a_recording_named_like_the_result(tmp_path, command):
    np.savetxt(tmp_path / "tune.csv", np.cos(2 * np.pi * 0.28 * np.arange(5000)))
    before = contents(tmp_path)
    assert "is an input" in command("tune", "tune.csv", "--method", "bq", "--out", ".", cwd=tmp_path).stderr
    with pytest.raises(betatron.InputError, match="is an input"):
        betatron.estimate_tune(tmp_path / "tune.csv", method="bq").write(tmp_path)
    assert contents(tmp_path) == before
