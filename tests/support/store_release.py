"""python -m tests.support.store_release: keep what this release stores, for every later one to open."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import betatron
from betatron.cli.stack import running_stack
from betatron.files.out_folder import RECORD, files_in
from betatron.tune.beam import Beam
from tests.support.in_process import in_process
from tests.support.recordings import frames_of, length_of

TESTS, WINDOW = Path(__file__).parents[1], (0.26, 0.31)


def store_results(target):
    """Without their reports, for size."""
    example, ring = betatron.run("example"), {"model": ["collider"]}
    jobs = {
        "kicks": {"file": [example.folder / "kicks_b1"], "model": "collider"},
        "magnets": ring | {"measurement": [example.folder / "kicks_b1"]},
        "changes": ring | {"before": [example.folder / "b1"], "after": [example.folder / "b1_later"]},
    }
    for kind, params in jobs.items():
        result = betatron.run(kind, **params)
        shutil.copytree(
            result.folder,
            target / kind,
            ignore=shutil.ignore_patterns("report.*", RECORD, "total_*", "twiss_*"),
        )


def store_service(target, folder):
    turns = Beam(tune=0.28).simulate(length_of(5), 1).astype(np.float32)
    np.save(folder / "turns.npy", turns)
    with running_stack(folder, port=0) as stack:
        client = betatron.Client(stack.url, stack.key)
        upload = client.upload(folder / "turns.npy")
        about = {"name": "fill", "tags": ["md"], "labels": {"beam": 1}, "measured_at": "2026-05-01T12:00Z"}
        client.run("tune", file=upload, window=WINDOW, **about)
        stream = client.open_stream("B1 H", window=WINDOW)
        for frame in frames_of(turns)[:4]:
            stream.send(frame)
    with in_process(folder, None) as service:
        service.submit("tune", {"file": service.items("uploads")[0]["id"], "window": WINDOW}, name="waiting")
    with closing(sqlite3.connect(folder / "betatron.db")) as database:
        database.execute("DELETE FROM files WHERE path = 'report.html' OR key LIKE 'shared/%'")
        dump = "\n".join(database.iterdump()) + "\n"
    for file in files_in(folder / "artifacts"):
        if f"'{(key := file.relative_to(folder / 'artifacts'))}'" in dump:
            (target / "artifacts" / key).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / "artifacts" / key)
    (target / "database.sql").write_text(dump)


if __name__ == "__main__":
    store_results(TESTS / "released" / betatron.__version__)
    with tempfile.TemporaryDirectory() as scratch:
        store_service(TESTS / "store/released" / betatron.__version__, Path(scratch))
