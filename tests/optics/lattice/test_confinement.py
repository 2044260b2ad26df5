"""A user's MAD-X file is a program. These run small ones against files and a server made here."""

import socket
import subprocess
import sys

import pytest

from betatron.optics.lattice.madx import child, session
from betatron.optics.lattice.madx.session import REQUIRE_CONFINEMENT, MadxError, start_madx

landlock = pytest.importorskip("landlock")


@pytest.fixture
def madx():
    with start_madx() as running:
        if not running.confined:
            pytest.skip("this kernel has no Landlock")
        yield running


def after_confining(code, folder):
    start = f"import runpy, socket; assert runpy.run_path({child.__file__!r})['confine']()\n"
    return subprocess.run([sys.executable, "-c", start + code], cwd=folder, capture_output=True, text=True)


def test_files_are_read_only_inside_its_folder(madx, tmp_path):
    for folder in (madx.folder, tmp_path):
        (folder / "value.madx").write_text("value_read = 7;")
    with pytest.raises(MadxError, match="isn't among its files"):
        madx.call(str(tmp_path / "value.madx"))
    assert madx.evaluate("value_read") == [0]
    madx.call("value.madx")
    assert madx.evaluate("value_read") == [7]


def test_it_neither_writes_nor_removes_outside_nor_runs_commands(madx, tmp_path):
    (tmp_path / "kept").write_text("kept")
    madx.run('printf, text="%g", value=1; system, "echo > by_shell";')
    madx.run(f'removefile, file="{tmp_path / "kept"}"; copyfile, file="x", to="{tmp_path / "copy"}";')
    madx.run('a = 1; save, file="inside.madx"; assign, echo="inside.txt"; assign, echo=terminal;')
    madx.run(f'assign, echo="{tmp_path / "written"}";')
    assert (madx.folder / "inside.txt").exists() and not (madx.folder / "by_shell").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.skipif(landlock.landlock_abi_version() < 4, reason="Landlock covers TCP from Linux 6.7")
def test_tcp_is_closed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
        result = after_confining(f"socket.socket().connect({server.getsockname()!r})", tmp_path)
    assert "PermissionError" in result.stderr


def test_memory_is_limited(madx, tmp_path):
    assert "MemoryError" in after_confining(f"bytes({child.MAX_MEMORY_BYTES})", tmp_path).stderr


def test_file_size_is_limited(madx, tmp_path):
    result = after_confining(f"open('large', 'wb').truncate({child.MAX_FILE_BYTES + 1})", tmp_path)
    assert result.returncode < 0 and (tmp_path / "large").stat().st_size == 0


def test_an_endless_loop_is_stopped(madx, monkeypatch):
    monkeypatch.setattr(session, "SECONDS_PER_REQUEST", 0.3)
    with pytest.raises(MadxError, match=r"stopped after 0\.3 s"):
        madx.run("n = 1; while (n > 0) { n = 1; }")


def test_a_worker_that_cannot_confine_refuses_all_but_its_own_files(monkeypatch):
    started = session.Madx.__init__

    def unconfined(self, *arguments):
        started(self, *arguments)
        self.confined = False

    monkeypatch.setattr(session.Madx, "__init__", unconfined)
    monkeypatch.setenv(REQUIRE_CONFINEMENT, "1")
    with pytest.raises(MadxError, match="send twiss tables"), start_madx():
        pass
    with start_madx(trusted=True) as madx:
        assert madx.evaluate("1 + 1") == [2]
