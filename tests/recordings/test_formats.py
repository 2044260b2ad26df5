"""The same recording in every format gives the same tunes, and a bad file gets one message."""

import json
import os
from datetime import UTC, datetime, timedelta

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from betatron import InputError, estimate_tune
from betatron.recordings.choosing import list_channels
from betatron.tune.beam import Beam
from betatron.tune.frames.recording import read_spectra
from betatron.tune.frames.turns_or_spectra import form_of
from betatron.tune.options import TuneOptions
from tests.support.recordings import amplitude_spectra, frames_of, length_of, with_comb

START = datetime(2024, 9, 29, 1, 37, 9, tzinfo=UTC)
COUNT = 12
TURNS = {
    plane: np.rint(100 * Beam(tune=tune).simulate(length_of(COUNT), 1)).astype(int)
    for plane, tune in (("H", 0.28), ("V", 0.31))
}
FRAMES = {plane: frames_of(turns) for plane, turns in TURNS.items()}
STAMPS = START.timestamp() + 0.16 * np.arange(COUNT)
VARIABLE = "LHC.BQBBQ.CONTINUOUS_HS.B1:ACQ_DATA_{}"


def write_npy(path):
    np.save(path, np.column_stack([np.arange(len(TURNS["H"])), TURNS["H"], TURNS["V"]]))
    return "2"


def write_npz(path):
    np.savez_compressed(path, H=FRAMES["H"], V=FRAMES["V"], V_t=STAMPS)


def write_pytimber(path):
    with h5py.File(path, "w") as file:
        for plane, frames in FRAMES.items():
            file.create_dataset(VARIABLE.format(plane), data=frames.astype(">i4"), compression="gzip")
            file[VARIABLE.format(plane) + "_t"] = STAMPS


def write_logged(path):
    with h5py.File(path, "w") as file:
        for plane, frames in FRAMES.items():
            file[VARIABLE.format(plane) + "!values"] = frames
            file[VARIABLE.format(plane) + "!t_stamps"] = (STAMPS * 1e9).astype(np.int64)


def turn_by_turn_data():
    from turn_by_turn import TbtData, TransverseData

    tables = (pd.DataFrame([turns], index=["BPM.1L1.B1"], dtype=float) for turns in TURNS.values())
    return TbtData([TransverseData(*tables)], nturns=len(TURNS["H"]), bunch_ids=[0], meta={"date": START})


def write_doros(path):
    from turn_by_turn import doros

    doros.write_tbt(path, turn_by_turn_data())


def write_sdds(path):
    from turn_by_turn import lhc

    lhc.write_tbt(path, turn_by_turn_data())


def write_wav(path):
    soundfile.write(path, np.column_stack(list(TURNS.values())).astype(np.int16), 11246)


def write_nxcals(path):
    """As Spark leaves it: the variables mixed, and the rows in no order."""
    rows = [
        {
            "nxcals_value": {"elements": frame.tolist(), "dimensions": [len(frame)]},
            "nxcals_entity_id": 7,
            "nxcals_timestamp": round(stamp * 1e3) * 10**6,
            "nxcals_variable_name": VARIABLE.format(plane),
        }
        for plane, frames in FRAMES.items()
        for frame, stamp in zip(frames, STAMPS, strict=True)
    ]
    order = np.random.default_rng(0).permutation(len(rows))
    pq.write_table(pa.Table.from_pylist([rows[index] for index in order]), path, row_group_size=5)


def write_columns(path):
    table = pd.DataFrame({"x": TURNS["H"], "y": TURNS["V"]}).rename_axis("turn")
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path)


def write_local_times(path, **options):
    """Parquet's timestamps are local unless they say otherwise, but Spark's INT96 are UTC."""
    times = pd.to_datetime(STAMPS + 7200 * (not options), unit="s")
    table = pa.table({"time": times} | {plane: frames.tolist() for plane, frames in FRAMES.items()})
    pq.write_table(table, path, **options)


def write_timber(path, clock="UTC_TIME", separator=",", blank=True):
    def time(stamp):
        moment = datetime.fromtimestamp(stamp, UTC) + timedelta(hours=2 * (clock == "LOCAL_TIME"))
        return f"{stamp * 1000:.0f}" if clock == "UNIX Format" else f"{moment:%Y-%m-%d %H:%M:%S.%f}"[:-3]

    lines = [
        "VARIABLE: LHC.BQBBQ.CONTINUOUS_HS.B1:EIGEN_FREQ_1",
        f"Timestamp ({clock}),Value",
        f"{time(STAMPS[0])},0.28",
    ]
    for plane, frames in FRAMES.items():
        lines += [
            "",
            f"VARIABLE: {VARIABLE.format(plane)}",
            *[""] * blank,
            f"Timestamp ({clock}){separator}Value",
        ]
        lines += [
            separator.join([time(t), *map(str, frame)]) for t, frame in zip(STAMPS, frames, strict=True)
        ]
    path.write_text("\r\n".join(lines))


# How to write each file, and whether it says when it starts.
FILES = {
    "columns.npy": (write_npy, False),
    "frames.npz": (write_npz, True),
    "pytimber.h5": (write_pytimber, True),
    "logged.hdf5": (write_logged, True),
    "doros.h5": (write_doros, True),
    "bpms.sdds": (write_sdds, True),
    "audio.wav": (write_wav, False),
    "nxcals.parquet": (write_nxcals, True),
    "columns.parquet": (write_columns, False),
    "local.parquet": (write_local_times, True),
    "spark.parquet": (lambda path: write_local_times(path, use_deprecated_int96_timestamps=True), True),
    "columns.csv": (write_columns, False),
    "timber.csv": (write_timber, True),
    "timber_local.tsv": (lambda path: write_timber(path, "LOCAL_TIME", "\t", blank=False), True),
    "timber_unix.csv": (lambda path: write_timber(path, "UNIX Format"), True),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    return {name: (folder / name, write(folder / name) or "V") for name, (write, _) in FILES.items()}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_tunes(files, name):
    path, channel = files[name]
    result, expected = estimate_tune(path, channel=channel), estimate_tune(TURNS["V"]).table
    assert result.summary.last_tune == pytest.approx(0.31, abs=1e-3)
    pd.testing.assert_frame_equal(result.table.drop(columns="time"), expected.drop(columns="time"), atol=1e-6)
    np.testing.assert_allclose(result.table["time"], expected["time"], atol=2e-3)
    start = result.summary.channels[0].start_time
    assert start == (pytest.approx(START.timestamp(), abs=1e-3) if FILES[name][1] else None)


@pytest.mark.parametrize("name", FILES)
def test_several_channels_are_listed(files, name):
    path, _ = files[name]
    names = [channel.name for channel in list_channels(path)]
    assert len(names) == 2
    with pytest.raises(
        InputError, match=f"{name}: choose a channel with --channel; it has: {', '.join(names)}$"
    ):
        estimate_tune(path)


@pytest.mark.parametrize("name", FILES)
def test_an_empty_missing_or_cut_off_file_gets_one_message(files, name, tmp_path):
    content, channel = files[name][0].read_bytes(), files[name][1]
    path = tmp_path / name
    with pytest.raises(InputError, match=f"{name}: no such file"):
        estimate_tune(path)
    path.touch()
    with pytest.raises(InputError, match=f"{name}: the file is empty"):
        estimate_tune(path)
    cut = content[: int(0.8 * len(content))]
    path.write_bytes(cut[: cut.rindex(b",")] if name == "columns.csv" else cut)
    with pytest.raises(InputError, match=f"{name}: can't be read as .+: .+"):
        estimate_tune(path, channel=channel)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_a_result_or_a_message(files, name, tmp_path):
    content, channel = files[name][0].read_bytes(), files[name][1]
    rng, refused = np.random.default_rng(len(name)), 0
    for trial in range(int(os.environ.get("FUZZ_TRIALS", 16))):
        damaged = bytearray(content)
        for _ in range(rng.integers(1, 8)):
            # Headers and footers hold what parsers trust.
            at = int(
                rng.choice(
                    [rng.integers(300), rng.integers(len(damaged)), len(damaged) - rng.integers(1, 300)]
                )
            )
            junk = [rng.bytes(1), b"", b"\n", b",", b"\xff" * 4, b"e99", b"-", b'"'][rng.integers(8)]
            damaged[at : at + max(len(junk), 1)] = junk
        (path := tmp_path / f"{trial}{name}").write_bytes(damaged)
        try:
            tunes = estimate_tune(path, channel=channel).table["tune"]
            assert tunes.dropna().between(0, 0.5).all()
        except InputError as error:
            refused += 1
            assert str(error).startswith(str(path))
    assert refused


def test_both_planes_in_one_run(files, command, tmp_path):
    windows = ("--window", 0.26, 0.30, "--second-window", 0.29, 0.33)
    finished = command(
        "tune", files["timber.csv"][0], "--channel", "H", "--channel", "V", *windows, "--out", tmp_path
    )
    assert finished.returncode == 0, finished.stderr
    channels = json.loads((tmp_path / "summary.json").read_text())["channels"]
    assert [(channel["plane"], channel["beam"]) for channel in channels] == [("H", 1), ("V", 1)]
    for channel, tune in zip(channels, (0.28, 0.31), strict=True):
        table = pd.read_csv(tmp_path / channel["table"])
        assert list(table) == ["frame", "time", "tune", "sigma", "status", "raw_tune", "raw_sigma"]
        assert table["tune"].iloc[-1] == pytest.approx(tune, abs=1e-3)
    assert "Spectrogram" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("link", ["external link", "external storage", "virtual", "soft link"])
def test_hdf5_cannot_reach_another_file(tmp_path, link):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["turns"] = TURNS["H"]
    TURNS["H"].tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "links.h5", "w") as file:
        if link == "external storage":
            file.create_dataset(
                "turns", TURNS["H"].shape, int, external=[(tmp_path / "raw", 0, TURNS["H"].nbytes)]
            )
        elif link == "virtual":
            layout = h5py.VirtualLayout(TURNS["H"].shape, int)
            layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "turns", TURNS["H"].shape)
            file.create_virtual_dataset("turns", layout)
        else:
            file["a/turns" if link == "soft link" else "turns"] = h5py.ExternalLink(
                tmp_path / "other.h5", "turns"
            )
            file["alias"] = h5py.SoftLink("/a/turns")
    with pytest.raises(InputError, match="turns refers to another file"):
        estimate_tune(tmp_path / "links.h5", channel="turns")


def test_a_small_file_cannot_claim_endless_work(tmp_path):
    with h5py.File(tmp_path / "sparse.h5", "w") as file:
        file.create_dataset("turns", (1 << 40,), "f4", chunks=(1024,))
    with pytest.raises(InputError, match=r"a channel may have 8,589,934,592 numbers"):
        estimate_tune(tmp_path / "sparse.h5")


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}] * 100))
    with pytest.raises(InputError, match="pickled objects"):
        estimate_tune(tmp_path / "objects.npy")


def test_audio_must_have_a_sample_a_turn(tmp_path):
    soundfile.write(tmp_path / "resampled.wav", TURNS["H"] / 1e4, 48000)
    with pytest.raises(InputError, match="48000 samples a second"):
        estimate_tune(tmp_path / "resampled.wav")
    soundfile.write(tmp_path / "sps.wav", TURNS["H"] / 1e4, 43375)
    assert read_spectra(tmp_path / "sps.wav", TuneOptions()).frev == 43375


def test_missing_frames_keep_their_time(tmp_path):
    kept = np.r_[0:5, 9:COUNT]
    np.savez(tmp_path / "holes.npz", frames=FRAMES["H"][kept], frames_t=STAMPS[kept])
    table = estimate_tune(tmp_path / "holes.npz").table
    np.testing.assert_allclose(table["time"], 0.16 * kept + 1024 / 11245.55, atol=1e-5)


SPECTRA = amplitude_spectra(TURNS["H"])


@pytest.mark.parametrize(
    ("values", "read_as"),
    [
        (SPECTRA, "as amplitude"),
        (SPECTRA[:, :1024] ** 2, "as power"),
        (20 * np.log10(SPECTRA), "in dB"),
        (20 * np.log10(SPECTRA / np.median(SPECTRA)), "in dB"),
        (20 * np.log10(SPECTRA) - 200, "in dB"),
        (np.hstack([SPECTRA, SPECTRA[:, -2:0:-1]]), "as amplitude"),
        (FRAMES["H"] + 30_000, "frames of 2048 turns"),
        (np.clip(FRAMES["H"], -500, 1500), "frames of 2048 turns"),
        (FRAMES["H"] + np.linspace(6e3, 6e4, 2048), "frames of 2048 turns"),
        (FRAMES["H"][:1] + 30_000, "frames of 2048 turns"),
        (TURNS["H"][:3000] + np.linspace(5e3, 2e4, 3000), "one sample a turn"),
    ],
)
def test_tells_turns_from_spectra_and_their_scale(values, read_as):
    channel = estimate_tune(values).summary.channels[0]
    assert channel.read_as.endswith(read_as)
    assert channel.last_tune == pytest.approx(0.28, abs=2e-3)


@pytest.mark.parametrize(
    ("values", "asked", "answer"),
    [
        (SPECTRA[3], "--content turns or --content spectra", {"content": "spectra"}),
        (np.sqrt((SPECTRA**2).mean(axis=0)), "--content turns or --content spectra", {"content": "spectra"}),
        (
            np.tile(10 * np.log10(np.convolve((SPECTRA**2).mean(axis=0), np.hanning(21), "same")), (2, 1)),
            "--content",
            {"scale": "db"},
        ),
    ],
)
def test_asks_where_it_cannot_tell(values, asked, answer):
    with pytest.raises(InputError, match=asked):
        estimate_tune(values)
    assert estimate_tune(values, window=(0.26, 0.3), **answer).summary.last_tune == pytest.approx(
        0.28, abs=2e-3
    )


@pytest.mark.parametrize("values", [np.ones(10), np.ones((3, 3, 100)), np.array(["a"] * 100), [[1, 2], [3]]])
def test_an_array_that_is_no_recording_is_refused(values):
    with pytest.raises(InputError, match=r"^the array: "):
        estimate_tune(values)


@pytest.mark.parametrize("decibels", [0, 20, 40])
def test_a_comb_does_not_change_the_scale_of_spectra(decibels):
    spectra = amplitude_spectra(with_comb(TURNS["H"], (0.26, 0.3), decibels, 0))
    assert [form_of(spectra**power, "fft", TuneOptions()) for power in (1, 2)] == ["amplitude", "power"]


@pytest.mark.parametrize("scale", [np.sqrt, lambda power: 10 * np.log10(power)])
def test_an_averaged_spectrum_with_a_narrow_line_is_not_taken_for_turns(scale):
    rng = np.random.default_rng(0)
    for tune in rng.uniform(0.1, 0.4, 10):
        turns = np.cos(2 * np.pi * tune * np.arange(512)) + rng.normal(0, 0.3, (16, 512))
        with pytest.raises(InputError, match="could be turns or spectra"):
            form_of(
                scale((np.abs(np.fft.rfft(turns * np.hanning(512))) ** 2).mean(axis=0)), "", TuneOptions()
            )


def test_a_frame_whose_orbit_drifts_is_turns():
    frames = frames_of(Beam(slope=0.7, offset=40).simulate(length_of(20), 3))
    for unit in (1, 20):
        assert {form_of(unit * frame[None], "", TuneOptions()) for frame in frames} == {"turns"}


def test_a_constant_record_has_only_gaps_and_a_report(tmp_path):
    result = estimate_tune(np.full(9000, 0.1))
    result.write(tmp_path)
    assert (tmp_path / "tune.csv").read_text().splitlines()[1] == "0,0.091058,,,gap,,"
    assert result.report().warnings


def test_reads_an_hdf5_file_that_the_caller_has_open(tmp_path):
    with h5py.File(tmp_path / "open.h5", "w") as file:
        file["x"] = np.cos(2 * np.pi * 0.31 * np.arange(4096))
    with h5py.File(tmp_path / "open.h5"):
        assert estimate_tune(tmp_path / "open.h5").summary.last_tune == pytest.approx(0.31)
