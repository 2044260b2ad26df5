"""`betatron kicks` against omc3 0.29, on three tracked kicks of the LHC: time, memory and accuracy.

    python -m benchmarks.kicks.peer --work kicks

It also has omc3 correct and plot from betatron's files. It needs BETATRON_REFERENCE_DATA.
"""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import turn_by_turn

import betatron
from benchmarks.kicks.accuracy import beta_misses
from benchmarks.kicks.machines import tracked_machines
from benchmarks.magnet_machines import arguments, rms
from benchmarks.magnet_omc3 import DATA, on_one_core
from benchmarks.optics_support import best_seconds
from betatron.files.tfs import read_table
from betatron.optics.lattice.recipe import BUILT_IN, read_recipe

MACHINE = ["--accel", "lhc", "--year", 2016, "--beam", 1, "--energy", 6500]


class Omc3:
    """Runs each step once, and keeps its CPU seconds in the folder."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.model, self._log = folder, folder / "model", folder / "seconds.json"
        self.seconds = json.loads(self._log.read_text()) if self._log.exists() else {}

    def run(self, step, module, *options):
        if step not in self.seconds:
            self.seconds[step] = on_one_core(f"omc3.{module}", *options)
            self._log.write_text(json.dumps(self.seconds))

    def prepare(self):
        settings, flat = read_recipe(BUILT_IN["lhc-2016-40cm"]).settings, self.folder / "flat.madx"
        flat.write_text("".join(f"{name} = {value};\n" for name, value in settings.items()))
        tunes = ["--nat_tunes", 64.28, 59.31, "--drv_tunes", 64.27, 59.322, "--driven_excitation", "acd"]
        optics = ["--modifiers", DATA / "lattices/lhc2016/opt_400_10000_400_3000.madx", flat]
        self.run(
            "model",
            "model_creator",
            *MACHINE,
            "--type",
            "nominal",
            *tunes,
            *optics,
            "--outputdir",
            self.model,
        )
        self.run("imports", "hole_in_one", "--help")

    def analyse(self, label, kicks):
        lines, out = self.folder / f"{label}_lines", self.folder / label
        harpy = [
            "--harpy",
            "--clean",
            "--autotunes",
            "transverse",
            "--natdeltas",
            0.01,
            -0.012,
            0,
            "--unit",
            "mm",
        ]
        harpy += ["--model", self.model / "twiss_elements.dat", "--n_jobs", 1, "--outputdir", lines]
        self.run(f"harpy {label}", "hole_in_one", *harpy, "--files", *sorted(kicks.iterdir()))
        files = [path.with_suffix("") for path in sorted(lines.glob("*.linx"))]
        optics = ["--optics", *MACHINE, "--model_dir", self.model, "--outputdir", out]
        self.run(f"optics {label}", "hole_in_one", *optics, "--files", *files)
        return out

    def correct(self, label, measurement):
        machine, response = [*MACHINE, "--model_dir", self.model], self.folder / "response.h5"
        self.run("response", "response_creator", *machine, "--creator", "madx", "--outfile_path", response)
        inputs = [
            "--fullresponse_path",
            response,
            "--meas_dir",
            measurement,
            "--optics_params",
            "PHASEX",
            "PHASEY",
            "Q",
        ]
        out = self.folder / f"correction_{label}"
        self.run(f"correction {label}", "global_correction", *machine, *inputs, "--output_dir", out)
        return read_table(out / "changeparameters_iter.tfs").rows.set_index("NAME")["DELTA"]


def accuracy(omc3, case, machine, kicks):
    theirs = omc3.analyse(case, kicks)
    free = omc3.folder / f"{case}_free"
    shutil.copytree(theirs, free, ignore=shutil.ignore_patterns("*driven*", "f10*"), dirs_exist_ok=True)
    for label, measurement in (("the kicks", kicks), ("omc3's folder", theirs), ("omc3's free phases", free)):
        misses, pulls = beta_misses(
            betatron.find_magnet_errors(omc3.model, measurement, correct=False), machine.truth
        )
        print(f"{case}, from {label}: {rms([misses]):.3%} left, {np.mean(np.abs(pulls) < 1):.0%} within bars")


def speed(omc3, kicks, work):
    first, seconds = sorted(kicks.iterdir())[0], omc3.seconds

    def read_and_transform():
        planes = turn_by_turn.read_tbt(first).matrices[0]
        return np.fft.rfft(planes.X.to_numpy()), np.fft.rfft(planes.Y.to_numpy())

    ours, floor = best_seconds(lambda: betatron.analyse_kicks(first)), best_seconds(read_and_transform)
    harpy = (seconds["harpy lhc"] - seconds["imports"]) / 3
    print(
        f"One kick: {ours:.3f} s, {ours / floor:.2f} of reading it and its FFT, 1/{harpy / ours:.0f} of harpy"
    )
    command = ["magnets", "--model", omc3.model, "--measurement", kicks, "--out", work / "magnets"]
    whole = min(on_one_core("betatron.cli.main", *command) for _ in range(2))
    steps = {
        step: round(seconds[step], 1)
        for step in ("model", "harpy lhc", "optics lhc", "response", "correction lhc")
    }
    print(f"Kicks to correction: {whole:.2f} s, {sum(steps.values()) / whole:.0f} times faster than {steps}")


def memory(omc3, machine, work, count):
    many = machine.write_kicks(work / "many_kicks", np.random.default_rng(0), count=count)
    command = ["kicks", many, "--model", omc3.model, "--out", work / "many"]
    process = subprocess.Popen(
        [sys.executable, "-m", "betatron.cli.main", *command], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    shutil.rmtree(many)
    assert status == 0
    print(f"{count} kicks: {usage.ru_maxrss / 1024:.0f} MB, {usage.ru_utime + usage.ru_stime:.1f} s")


def omc3_reads_our_files(omc3, kicks, work):
    betatron.analyse_kicks(kicks, omc3.model).write(ours := work / "measured")
    changes = pd.concat([omc3.correct("lhc", omc3.folder / "lhc"), omc3.correct("ours", ours)], axis=1)
    print(f"omc3's corrections from its files and from ours correlate by {changes.corr().iloc[0, 1]:.3f}")
    shown = ["phase", "total_phase", "beta_amplitude", "orbit"]
    plots = ["--folders", ours, "--optics_parameters", *shown, "--output", work / "plots"]
    omc3.run("plots", "plotting.plot_optics_measurements", *plots)
    print("omc3 plotted", sorted(path.name for path in (work / "plots").glob("*.pdf")))


if __name__ == "__main__":
    given = arguments(__doc__, seed=1, kicks=24)
    peer = Omc3(given.work / f"omc3_{given.seed}")
    peer.prepare()
    for name in ("lhc_coupled", "lhc"):
        tracked = tracked_machines(given.work, name, 1, given.seed)[0]
        folder = tracked.write_kicks(peer.folder / f"{name}_kicks", np.random.default_rng(given.seed))
        accuracy(peer, name, tracked, folder)
    omc3_reads_our_files(peer, folder, peer.folder)
    speed(peer, folder, peer.folder)
    memory(peer, tracked, peer.folder, given.kicks)
