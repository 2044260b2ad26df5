"""What a file says about its numbers is believed, on layouts that are drawn at random."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from betatron import InputError, estimate_tune
from betatron.recordings import open_channels
from betatron.recordings.choosing import list_channels
from betatron.tune.beam import Beam
from betatron.tune.frames.recording import open_recordings, read_spectra
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY as LHC
from betatron.tune.options import TuneOptions
from tests.support.recordings import amplitude_spectra, length_of

SPS = 43375.0


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def save(rng, table, folder):
    """As Parquet, or as text in some dialect."""
    if rng.random() < 0.2:
        table.to_parquet(path := folder / "table.parquet")
        return path
    separator, decimal = pick(rng, (",", "."), (";", ","), ("\t", "."), (";", "."), ("\t", ","))
    text = table.to_csv(sep=separator, decimal=decimal, index=False, lineterminator=pick(rng, "\n", "\r\n"))
    (path := folder / "table.csv").write_text(pick(rng, "", "Fill 9000, beam 1\n\n", "# BBQ\n") + text)
    return path


def loaded(path, **options):
    with open_recordings(path, TuneOptions(**options)) as (recording,):
        samples = recording.channel.load()
        return recording, samples.read(slice(0, samples.shape[0]))


def peak(path, **options):
    """The tune and the frequency of the highest bin."""
    spectra = read_spectra(path, TuneOptions(**options))
    tune = spectra.tunes[spectra.power.mean(axis=0).argmax()]
    return tune, tune * spectra.frev


@pytest.mark.parametrize("seed", range(40))
def test_spectra_lie_where_their_frequencies_say(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frev, turns, tune = pick(rng, LHC, SPS, 1.7e6), pick(rng, 512, 600, 1024), rng.uniform(0.2, 0.38)
    tunes = np.arange(turns // 2 + 1) / turns
    rows = rng.rayleigh(size=(pick(rng, 1, 3, 9), len(tunes))) + 60 / (1 + ((tunes - tune) * turns / 2) ** 2)
    is_cropped = rng.random() < 0.6
    kept = (tunes > rng.uniform(0.05, 0.18)) & (tunes < rng.uniform(0.4, 0.48)) if is_cropped else tunes >= 0
    unit, size = pick(rng, ("Hz", frev), ("kHz", frev / 1e3), ("tune", 1))
    scale, rows = pick(rng, ("Amplitude", rows), ("Power", rows**2), ("Level (dB)", 20 * np.log10(rows)))
    axis, rows = tunes[kept] * size, rows[:, kept]
    if len(rows) == 1:
        name = "Tune" if unit == "tune" else pick(rng, "Frequency ({})", "f_{}", "FREQ [{}]").format(unit)
        table = pd.DataFrame({name: axis, scale: rows[0]})[:: pick(rng, 1, -1)]
    else:
        suffix = " kHz" if unit == "kHz" else pick(rng, "", " Hz") if unit == "Hz" else ""
        table = pd.DataFrame(rows, columns=[f"{value:.6f}{suffix}" for value in axis])
        labels = {"time": 1.7e9 + np.arange(len(rows)), "beam": 1, "fill": 9000, "mode": "RAMP"}
        for name in rng.permutation(list(labels))[: rng.integers(5)]:
            table.insert(0, name, labels[name])
    is_implied = frev == LHC or (not is_cropped and turns != 600 and unit != "tune")
    found, hertz = peak(save(rng, table, tmp_path), **({} if is_implied else {"frev": frev}))
    assert found == pytest.approx(tune, abs=1.01 / turns)
    assert hertz == pytest.approx(found * frev, rel=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_a_column_for_each_bpm_is_a_channel(tmp_path, seed):
    rng = np.random.default_rng(seed)
    bpms, turns = pick(rng, 3, 63, 64, 130), pick(rng, 70, 210)
    matrix = rng.normal(size=(turns, bpms)).round(5)
    pattern = pick(rng, "BPM.{}L1.B1", "bpm_{:03}", "BPH.{}08.H", "x{}")
    names, chosen = [pattern.format(number + 1) for number in range(bpms)], int(rng.integers(bpms))
    table = pd.DataFrame(matrix, columns=names)
    layout = "counted" if pattern == "x{}" else pick(rng, "bare", "counted", "a line each", "long")
    if layout == "a line each":
        table = table.T.rename(columns=str).rename_axis("BPM").reset_index()
    elif layout == "long":
        table = table.rename_axis(index="turn", columns="bpm").stack().rename("x").reset_index()
    elif layout == "counted":
        table.insert(0, *pick(rng, ("Turn", np.arange(turns)), ("time (s)", np.arange(turns) / LHC)))
    path = save(rng, table, tmp_path)
    assert [channel.shape for channel in list_channels(path)] == [(turns,)] * bpms
    channel = names[chosen] + "/x" * (layout == "long")
    np.testing.assert_array_equal(loaded(path, channel=channel, content="turns")[1], matrix[:, chosen])


@pytest.mark.parametrize("seed", range(10))
def test_an_unlabelled_matrix_of_bpms_is_not_taken_for_frames(seed):
    rng = np.random.default_rng(seed)
    bpms, turns, tune = rng.integers(64, 500), rng.integers(100, 1000), rng.uniform(0.1, 0.45)
    phases = np.cumsum(rng.uniform(0.1, 0.3, bpms))
    matrix = rng.uniform(0.4, 1, bpms) * np.cos(2 * np.pi * np.add.outer(tune * np.arange(turns), phases))
    matrix += rng.normal(0, 0.5, bpms) + rng.normal(0, 0.1, matrix.shape)
    with pytest.raises(InputError, match="rows could be turns, with a column for each BPM"):
        peak(matrix)
    frames = np.cos(2 * np.pi * tune * np.arange(matrix.size)) + rng.normal(0, 0.1, matrix.size)
    assert peak(frames.reshape(matrix.shape)[:bpms])[0] == pytest.approx(tune, abs=1 / bpms)


@pytest.mark.parametrize("seed", range(20))
def test_a_turn_number_may_be_missing_or_grouped(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values, first = rng.normal(size=1300).round(4), pick(rng, 0, 1, 950, 5000, 999_900)
    separator, mark = pick(rng, (",", '","'), (";", "."), (";", "'"), ("\t", ","), (";", " "), (",", ""))
    counts = [f"{first + n:,}".replace(",", mark.strip('"')) for n in range(len(values))]
    counts = [f'"{count}"' for count in counts] if '"' in mark else counts
    counts[pick(rng, 0, 7, 600)] = pick(rng, "", "NaN", "#N/A")
    cells = [str(value).replace(".", "," if mark == "." else ".") for value in values]
    lines = [f"{count}{separator}{cell}" for count, cell in zip(counts, cells, strict=True)]
    del lines[1100:1103]
    values[1100:1103] = np.nan
    (tmp_path / "turns.csv").write_text("\n".join([f"Turn{separator}x", *lines]))
    np.testing.assert_array_equal(loaded(tmp_path / "turns.csv")[1], values)


@pytest.mark.parametrize("header", [True, False])
def test_cropped_spectra_behind_a_fill_and_a_beam_give_the_tune(tmp_path, header):
    spectra, hertz = (
        amplitude_spectra(Beam(tune=0.28).simulate(length_of(12), 1)),
        np.arange(1025) * LHC / 2048,
    )
    table = pd.DataFrame(spectra, columns=hertz.round(1))
    table = table.loc[:, 2000:4500] if header else table
    table.insert(0, "beam", 1)
    table.insert(0, "fill", 9000)
    table.to_csv(tmp_path / "spectra.csv", index=False, header=header)
    found, expected = (
        estimate_tune(source).summary.last_tune for source in (tmp_path / "spectra.csv", spectra)
    )
    assert found == pytest.approx(expected, abs=1e-4)
    assert found == pytest.approx(0.28, abs=1e-3)


WAVE = np.cos(2 * np.pi * 0.27 * np.arange(500))


def write_sps(path):
    from turn_by_turn import TbtData, TransverseData, sps

    planes = (pd.DataFrame([WAVE], index=[name]) for name in ("BPH.10208", "BPV.10308"))
    sps.write_tbt(path, TbtData([TransverseData(*planes)], nturns=len(WAVE), bunch_ids=[0]))


def write_attribute(path):
    with h5py.File(path, "w") as file:
        file["x"], file.attrs["f_rev"] = WAVE, SPS


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("sps.sdds", write_sps),
        ("attribute.h5", write_attribute),
        ("scalar.npz", lambda path: np.savez(path, x=WAVE, frev_kHz=SPS / 1e3)),
        ("times.mat", lambda path: savemat(path, {"x": WAVE, "t": np.arange(500) / SPS})),
        ("title.csv", lambda path: np.savetxt(path, WAVE, header="Revolution frequency: 43.375 kHz\nx")),
        (
            "times.csv",
            lambda path: pd.DataFrame({"t [ms]": np.arange(500) / 43.375, "x": WAVE}).round(4).to_csv(path),
        ),
    ],
)
def test_the_files_revolution_frequency_is_used_unless_one_is_given(tmp_path, name, write):
    write(tmp_path / name)
    assert loaded(tmp_path / name, channel="H")[0].frev == pytest.approx(SPS, rel=1e-4)
    # As a job's options arrive, with every field set.
    assert loaded(tmp_path / name, **TuneOptions(channel="H", frev=LHC).model_dump())[0].frev == LHC


def test_a_missing_first_time_does_not_change_the_revolution_frequency(tmp_path):
    times = np.append(np.nan, np.arange(1, 500) / SPS)
    pd.DataFrame({"t": times, "x": WAVE}).to_csv(tmp_path / "a.csv", index=False)
    assert loaded(tmp_path / "a.csv")[0].frev == pytest.approx(SPS, rel=1e-6)


def test_a_tune_that_is_logged_beside_the_turns_is_no_axis(tmp_path):
    columns = {"t": np.arange(500) / LHC, "tune": np.linspace(0.269, 0.271, 500), "x": WAVE}
    np.savez(tmp_path / "a.npz", **columns)
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv")
    for name in ("a.npz", "a.csv"):
        assert peak(tmp_path / name, channel="x")[0] == pytest.approx(0.27)


def test_ascii_sdds_is_in_local_time(tmp_path):
    lines = [f"{plane} BPM.1 0 " + " ".join(map(str, np.abs(WAVE))) for plane in (0, 1)]
    (tmp_path / "a.sdds").write_text(
        "#SDDSASCIIFORMAT v1\n#Acquisition date: 2024-09-29 at 03:37:00\n" + "\n".join(lines)
    )
    for zone, start in (("Europe/Zurich", 1727573820), ("UTC", 1727573820 + 7200)):
        recording, _ = loaded(tmp_path / "a.sdds", channel="H", timezone=zone)
        assert (recording.start_time, recording.form) == (start, "turns")


def save_v73(path, arrays):
    """As MATLAB does: HDF5 behind a text header, with each matrix transposed and complex numbers paired."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            matrix = np.atleast_2d(array).T
            pairs = np.rec.fromarrays([matrix.real, matrix.imag], names="real,imag")
            file.create_dataset(name, data=pairs if np.iscomplexobj(matrix) else matrix, chunks=True)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize("write", [savemat, save_v73, lambda path, arrays: savemat(path, {"kick": arrays})])
@pytest.mark.parametrize("shape", [(500,), (500, 1), (5, 100)])
@pytest.mark.parametrize("kind", [float, complex])
def test_matlab_files_give_their_arrays(tmp_path, write, shape, kind):
    values = (WAVE if kind is float else np.exp(0.54j * np.pi * np.arange(500))).reshape(shape)
    write(tmp_path / "kick.mat", {"x": values, "frev": SPS})
    recording, found = loaded(tmp_path / "kick.mat", content="turns")
    np.testing.assert_array_equal(found, values.squeeze())
    assert recording.frev == SPS


@pytest.mark.parametrize("transposed", [False, True])
def test_arrays_of_spectra_lie_where_the_array_of_frequencies_says(tmp_path, transposed):
    hertz = np.arange(400, 800) * LHC / 2048
    spectra = np.random.default_rng(0).rayleigh(size=(70, 400)) + 30 * (np.arange(400) == 170)
    np.savez(tmp_path / "a.npz", freq=hertz, amplitude=spectra.T if transposed else spectra)
    pd.DataFrame(spectra.T, pd.Index(hertz, name="Frequency (Hz)")).to_csv(tmp_path / "a.csv")
    assert peak(tmp_path / "a.npz")[0] == peak(tmp_path / "a.csv")[0] == 570 / 2048


@pytest.mark.parametrize(
    ("name", "axis", "options", "message"),
    [
        ("Frequency", np.linspace(2, 4.5, 300), {}, "have no unit"),
        ("Frequency (Hz)", np.geomspace(100, 5000, 300), {}, "aren't evenly spaced"),
        ("Frequency (Hz)", np.linspace(5e3, 9e3, 300), {}, "give the ring's --frev"),
        ("Frequency (Hz)", np.linspace(2e3, 3e3, 300), {"window": (0.3, 0.4)}, "outside the window"),
        ("turn", 2 * np.arange(300), {}, "turn numbers go up by 2"),
        ("turn", np.arange(300)[::-1], {}, "turn numbers go up by -1"),
    ],
)
def test_an_axis_that_is_ambiguous_is_named(tmp_path, name, axis, options, message):
    pd.DataFrame({name: axis, "Amplitude": 2 + WAVE[:300]}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        peak(tmp_path / "a.csv", **options)


@pytest.mark.parametrize("name", ["sps2024_q20.sdds", "superkekb_synced.sdds"])
@pytest.mark.parametrize("plane", ["H", "V"])
def test_real_bpms_without_their_names_are_not_taken_for_frames(reference_data, name, plane):
    with open_channels(reference_data / "kicks" / name) as (channels, _):
        columns = [channel.load().read(slice(None)) for channel in channels if channel.plane == plane]
    with pytest.raises(InputError, match="a column for each BPM"):
        peak(np.transpose(columns))
