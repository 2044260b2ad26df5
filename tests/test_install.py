"""The wheel works from outside the checkout."""

import ast
import os
import subprocess
import sys
import sysconfig
import zipfile
from importlib import import_module
from pathlib import Path

from numba.extending import is_jitted

from betatron.cli.programs import find_program

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_runs_the_demo_read_only(tmp_path):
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

    # Read-only for numba, even as root: no folder of this name can be made.
    for package in {path.parent for path in (tmp_path / "site").rglob("*.py")}:
        (package / "__pycache__").touch()

    # A bare environment that sees the dependencies but not their .pth files, so not the checkout.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "installed.pth").write_text(f"{tmp_path / 'site'}\n{sysconfig.get_path('purelib')}\n")
    demo = [tmp_path / "env/bin/python", "-m", "betatron.cli.main", "demo", "--out", "demo"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    environment["PATH"] += f"{os.pathsep}{find_program('redis-server', 'redis-server').parent}"
    finished = subprocess.run(demo, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    for job in ("tune", "magnets"):
        assert "drawReport" in (tmp_path / "demo" / job / "report.html").read_text()

    # What the workers compiled serves the command.
    for job in (
        "tune demo/example/ramp.npy --window 0.26 0.31 --out tune",
        "magnets --model collider --measurement demo/example/b1 --out magnets",
    ):
        watched = environment | {"NUMBA_DEBUG_CACHE": "1"}
        said = subprocess.check_output([*demo[:3], *job.split()], cwd=tmp_path, env=watched, text=True)
        assert f"data loaded from '{tmp_path / 'cache'}" in said and "data saved" not in said


def test_kernels_run_where_nothing_can_be_cached(tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "loop.py").write_text("import betatron.kernels as k\nprint(k.cached()(lambda x: x + 1)(41))")
    nowhere = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "__pycache__"), "NUMBA_CACHE_DIR": ""}
    ran = subprocess.run([sys.executable, tmp_path / "loop.py"], env=nowhere, capture_output=True, text=True)
    assert ran.stdout == "42\n" and "set NUMBA_CACHE_DIR" in ran.stderr


def test_a_change_to_another_file_of_the_package_compiles_anew(tmp_path):
    source = "import betatron.kernels as k\nfrom step import STEP\nprint(k.cached()(lambda x: x + STEP)(0))"
    (tmp_path / "loop.py").write_text(source)
    for step in (1, 20):
        (tmp_path / "step.py").write_text(f"STEP = {step}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "loop.py"])) == step


def test_no_kernel_takes_anything_from_another_folder():
    """Its checksum wouldn't cover that, and an image would inherit the stale kernel from the last one."""
    files = sorted((ROOT / "shared").rglob("*.py"))
    folders = {file.parent for file in files if "betatron.kernels import" in file.read_text()}
    kernels = 0
    for file in (file for file in files if file.parent in folders):
        name = ".".join(file.relative_to(ROOT / "shared").with_suffix("").parts)
        foreign = {
            alias.asname or alias.name
            for node in ast.parse(file.read_text()).body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("betatron")
            for alias in node.names
            if name.rpartition(".")[0] not in (node.module, node.module.rpartition(".")[0])
        }
        for kernel in vars(import_module(name)).values():
            if is_jitted(kernel) and kernel.__module__ == name:
                kernels += 1
                assert not foreign & set(kernel.py_func.__code__.co_names), kernel
    assert kernels
