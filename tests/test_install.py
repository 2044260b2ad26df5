"""The wheel works from outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_runs_the_demo(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    sources = {
        path.relative_to(ROOT / half).as_posix()
        for half in ("shared", "services")
        for path in (ROOT / half).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert sources <= packed

    # A bare environment that sees the dependencies but not their .pth files, so not the checkout.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "installed.pth").write_text(f"{tmp_path / 'site'}\n{sysconfig.get_path('purelib')}\n")
    demo = [tmp_path / "env/bin/python", "-m", "betatron.cli.main", "demo", "--out", "demo"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(demo, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    for job in ("tune", "magnets"):
        assert "drawReport" in (tmp_path / "demo" / job / "report.html").read_text()
