"""Files as people have them, and files that can't be used."""

import io
import re
import shutil
import tarfile
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from betatron import BetatronError, InputError, find_magnet_errors
from betatron.files import archives
from betatron.files.tfs import write_table
from betatron.jobs.kinds.magnets import MagnetsParams
from betatron.optics.lattice.families import read_families
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.presets import PRESETS
from betatron.optics.lattice.ring import TWISS_COLUMNS
from betatron.optics.observations.measurement import Measurement
from tests.support.optics import measure, write_model, write_phases

GETLLM = ("PHASE{}", "STDPH{}", "PH{}MDL")
ERROR_DEFFS = """@ RELATIVE \t%s\tMAINFIELD

*\tPATTERN\t\tdK1\t\tdX\t\tMAINFIELD
$\t%s\t\t\t%le\t\t%le\t\t%s

\t^MQ\\.\t\t14e-4\t0\tQUAD
\t^MQT\t\t0\t0\tQUAD
\t^MS\\.\t\t0\t\t0.003\tSEXT
"""

PRIORS = MagnetsParams.model_fields["prior"].metadata[0].built_in


@pytest.fixture
def case(ring, machine, rng, tmp_path):
    (tmp_path / "model").mkdir()
    write_model(tmp_path / "model/twiss_elements.dat", ring.elements[list(TWISS_COLUMNS)])
    write_phases(tmp_path / "b1", measure(ring, machine, rng))
    return tmp_path


def assert_same(one, other):
    assert one.tunes == other.tunes
    for plane in range(2):
        pd.testing.assert_frame_equal(one.phases[plane], other.phases[plane])


def test_getllm_free_phases_go_before_driven_ones(case, ring, machine, rng):
    free, folder = Measurement.load(case / "b1"), case / "getllm"
    write_phases(folder, free, "getphase{}.out", GETLLM)
    for name in ("getphasex_free.out", "getphasey_free.out", "getNDx.out"):
        (folder / name).write_text("@ Command %s \"GetLLM.py --it's\n@ MUX %le None\n")
    assert_same(Measurement.load(folder), free)
    write_phases(folder, measure(ring, machine, rng), "getphase{}.out", GETLLM)
    write_phases(folder, free, "getphase{}_free.out", GETLLM)
    assert_same(Measurement.load(folder), free)
    assert Measurement.load(folder).driven
    assert Measurement.load(write_phases(case / "driven", free, "phase_driven_{}.tfs")).driven.alone


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Fill 1234, β* 2 m\n\n" + text.replace("\n", "\n\n") + "# checked\n",
        lambda text: text.lower().replace('"', "").replace("   ", "\t").rstrip(),
        lambda text: text.upper().replace("  ", " \xa0").replace("\n", "\0\n"),
    ],
)
def test_resaved_files_read_the_same(case, resave):
    clean, [ring] = Measurement.load(case / "b1"), load_rings(case / "model")
    for path in case.glob("*/*"):
        path.write_bytes(resave(path.read_text()).encode())
    assert_same(Measurement.load(case / "b1"), clean)
    np.testing.assert_array_equal(load_rings(case / "model")[0].maps, ring.maps)


def test_a_model_column_of_zeros_is_no_model(case):
    clean = Measurement.load(case / "b1")
    zeroed = replace(clean, phases=tuple(table.assign(MODEL=0.0) for table in clean.phases))
    read = Measurement.load(write_phases(case / "zeroed", zeroed))
    assert all(table["MODEL"].isna().all() for table in read.phases)


def test_a_beam_or_an_option_that_means_nothing_is_refused(case):
    result = find_magnet_errors(case / "model", case / "b1")
    for beam in (0, 2):
        with pytest.raises(InputError, match=f"there is no beam {beam}"):
            result.twiss(beam)
    with pytest.raises(InputError, match="`fill` needs a trained model"):
        find_magnet_errors(case / "model", case / "b1", fill="zero")


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_archives_stand_for_folders(case, form):
    packed = [shutil.make_archive(case / f"packed_{name}", form, case, name) for name in ("model", "b1")]
    pd.testing.assert_frame_equal(
        find_magnet_errors(*packed).table, find_magnet_errors(case / "model", case / "b1").table
    )
    with pytest.raises(InputError, match=f"^{packed[0]}: no x phase advances"):
        Measurement.load(packed[0])
    shutil.copytree(case / "b1", case / "b2")
    with pytest.raises(InputError, match=r"holds 2 measurements \(b1, b2\)"):
        Measurement.load(case)


def test_archives_stay_in_their_folder_and_within_bounds(tmp_path, monkeypatch):
    def refused(name, message):
        with pytest.raises(InputError, match=message), archives.unpacked(tmp_path / name):
            pass

    for entry in ("../escaped", str(tmp_path / "escaped"), "a\\..\\..\\escaped"):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr(entry, "x")
        refused("a.zip", "points outside")
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        link, through = tarfile.TarInfo("link"), tarfile.TarInfo("link/escaped")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(through, io.BytesIO())
    with archives.unpacked(tmp_path / "links.tar") as folder:
        assert not (folder / "link").is_symlink()
    assert not (tmp_path / "escaped").exists()
    assert not folder.exists()

    with tarfile.open(tmp_path / "name.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("x" * 100_000), io.BytesIO())
    refused("name.tgz", "can't be read as an archive")
    monkeypatch.setattr(archives, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 10)
    for count, size in ((2, 1 << 20), (11, 1)):
        with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for number in range(count):
                archive.writestr(str(number), bytes(size))
        refused("big.zip", "holds more than 1 MiB or 10 entries")


@pytest.mark.parametrize("name", ["model/twiss_elements.dat", "b1/phase_y.tfs"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "the file is empty"),
        (lambda text: text[: text.rindex('"') + 30], "cut off"),
        (lambda text: text[: text.index("\n", text.index("$"))], "no rows"),
        (lambda text: re.sub(r'("BPM.12R1.B1".*) \S+', r"\1", text), "a value is missing in the row"),
        (lambda text: re.sub(r'"BPM.12R1.B1"(.*) \S+', r'"BPM 12R1"\1', text), "a value is missing"),
        (lambda text: "turn,x\n1,0.5\n", "not a TFS table"),
        (lambda text: "* NAME X\n$ %s %le\n a 1\n", "has no column"),
        (lambda text: text.replace("0.", "0,"), "can't be read as a TFS table"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(case, name, damage, message):
    (case / name).write_text(damage((case / name).read_text()))
    with pytest.raises(InputError, match=f"^{case / name}: .*{message}"):
        find_magnet_errors(case / "model", case / "b1")


def test_wrong_models_are_named(case, ring, command):
    path, table = case / "model/twiss_elements.dat", ring.elements[list(TWISS_COLUMNS)]
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:200]))
    wrong = {
        "cut off": path,
        "no such file": case / "nowhere",
        "must hold one twiss_elements.dat": case / "b1",
        "no quadrupoles": write_model(case / "twiss.dat", table[table["KEYWORD"] == "MONITOR"]),
        "not the periodic optics": write_model(case / "line.tfs", table[:200]),
    }
    for message, model in wrong.items():
        with pytest.raises(InputError, match=f"^{model}: .*{message}"):
            load_rings(model)
    finished = command(
        "magnets", "--model", "collider", "--measurement", case / "gone", "--out", case / "out"
    )
    assert finished.returncode != 0
    assert "gone" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_k_modulation_goes_to_its_own_beam(case, ring, machine):
    for beam, factor in ((1, 1), (2, 2)):
        names = [f"BPMSW.1L5.B{beam}", "IP5", "MQXA.NOWHERE"]
        beta = factor * machine.beta[:, [ring.node_of["BPMSW.1L5.B1"], ring.node_of["IP5"], 0]]
        (case / f"kmod/B{beam}").mkdir(parents=True)
        table = pd.DataFrame(
            {"NAME": names, "BETX": beta[0], "ERRBETX": 0.0, "BETY": beta[1], "ERRBETY": 0.01}
        )
        write_table(case / f"kmod/B{beam}/lsa_results.tfs", table)
    result = find_magnet_errors(case / "model", case / "b1", kmod=[case / "kmod"])
    assert [len(table) for table in result.problem.beams[0].measurement.beta] == [3, 3]
    assert not result.summary.rejected
    with pytest.raises(InputError, match="the other beam's"):
        find_magnet_errors(case / "model", case / "b1", kmod=[case / "kmod/B2/lsa_results.tfs"])


def test_priors_come_from_presets_and_files(case, ring):
    assert tuple(PRESETS) == PRIORS
    (case / "error_deffs.txt").write_text(ERROR_DEFFS)
    families = {
        one.name: one.rms for one in Magnets.of([ring], read_families(case / "error_deffs.txt")).families
    }
    assert (families["MQ"], families["MQT"], families["MQXA"]) == (14e-4, 0, 20e-4)
    own = pd.DataFrame({"PATTERN": ["mqx", "MQ"], "RMS": [0.0, 2e-3], "FAMILY": ["KNOWN", "REST"]})
    write_table(case / "own.tfs", own)
    table = find_magnet_errors(case / "model", case / "b1", prior=case / "own.tfs").table
    assert table.groupby("FAMILY")["PRIOR"].max().to_dict() == pytest.approx(
        {"KNOWN": 0, "REST": 2e-3}, abs=1e-3
    )
    for column, value, message in (("RMS", 12.0, "relative"), ("PATTERN", "(M+)+X", "intricate")):
        write_table(case / "own.tfs", own.assign(**{column: value}))
        with pytest.raises(InputError, match=message):
            read_families(case / "own.tfs")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    [
        "model/twiss_elements.dat",
        "b1/phase_x.tfs",
        "prior",
        "applied",
        "circuits",
        "json",
        "b1.zip",
        "b1.tar",
    ],
)
def test_fuzzed_files_give_a_result_or_a_message(case, name, rng, count=25):
    (case / "prior").write_text(ERROR_DEFFS)
    (case / "applied").write_text("! comment\nkq4.r1b1 = kq4.r1b1 +3.2e-06;\nkq5.r1b1 = kq5.r1b1 -1e-06;\n")
    (case / "circuits").write_text("* CIRCUIT NAME FACTOR LIMIT\n$ %s %s %le %le\n k MQ.12R1.B1 1 1e-4\n")
    (case / "json").write_text('{"MQM": ["kq5.r1b1", "kq6.r1b1"], "MQY": ["kq4.r1b1"]}')
    for form in ("zip", "tar"):
        shutil.make_archive(case / "b1", form, case / "b1")
    path, [ring] = case / name, load_rings(case / "model")
    options = {"prior": {"prior": path}, "applied": {"applied": [path]}}
    options |= {"circuits": {"circuits": [path]}, "json": {"circuits": [path]}}
    words = [
        b"nan",
        b"inf",
        b"-1",
        b"0",
        b"1e308",
        b"1e-308",
        b'"',
        b"",
        b"%s",
        b"\xff\x00",
        b"\n*",
        b"[",
        b"9999",
    ]
    original = path.read_bytes()
    for _ in range(count):
        pieces = original.split(b" ")
        filled = np.flatnonzero([len(piece) for piece in pieces])
        for place in rng.choice(filled[: rng.choice([60, len(filled)])], rng.integers(1, 4)):
            pieces[place] = words[rng.integers(len(words))] + b"\n" * pieces[place].endswith(b"\n")
        path.write_bytes(b" ".join(pieces)[: rng.choice([None, None, None, rng.integers(len(original))])])
        model, measurement = path if "twiss" in name else ring, path if "b1." in name else case / "b1"
        with suppress(BetatronError):
            result = find_magnet_errors([model], [measurement], **options.get(name, {}))
            assert np.isfinite(result.table[["ERROR", "SIGMA"]]).all(axis=None)
            assert np.isfinite(result.summary.beta_beating_corrected)
