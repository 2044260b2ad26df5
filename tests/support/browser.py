"""Chromium, driven by Playwright, for tests and benchmarks."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from xml.sax.saxutils import escape

from platformdirs import user_cache_path
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    f"--disable-{part}" for part in ("background-networking", "component-update", "sync", "quic", "gpu")
]
_FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def chromium():
    """The one that BETATRON_CHROMIUM names, or on PATH, or else one that is installed for the user, once."""
    program = os.environ.get("BETATRON_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    variables = {}
    if not program and sys.platform == "linux" and platform.freedesktop_os_release()["ID"] == "debian":
        program, variables = _debians_build()
    elif not program:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium-headless-shell"], check=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS, env=os.environ | variables)
        yield browser
        browser.close()


def _debians_build():
    """Debian's packages, unpacked into the user's cache: that needs no root, and brings the libraries too."""
    cache = user_cache_path("betatron") / "programs"
    prefix = cache / "chromium"
    if not prefix.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            state = Path(scratch)
            for folder in ("lists/partial", "archives/partial"):
                (state / folder).mkdir(parents=True)
            apt = ["apt-get", "-qq", f"-oDir::State::lists={state}/lists", f"-oDir::Cache={state}"]
            apt += ["-oDebug::NoLocking=1", "--no-install-recommends"]
            subprocess.run([*apt, "update"], check=True)
            wanted = [
                "--download-only",
                "--reinstall",
                "chromium-headless-shell",
                "chromium-common",
                "fonts-liberation",
            ]
            subprocess.run([*apt, "install", *wanted], check=True)
            for package in state.glob("archives/*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, state / "files"], check=True)
            fonts = f"<fontconfig><dir>{escape(str(prefix))}/usr/share/fonts</dir></fontconfig>"
            (state / "files/fonts.conf").write_text(fonts)
            (state / "files").rename(prefix)
    libraries = os.pathsep.join(sorted({str(library.parent) for library in prefix.rglob("lib*.so*")}))
    variables = {"LD_LIBRARY_PATH": libraries, "FONTCONFIG_FILE": str(prefix / "fonts.conf")}
    return prefix / "usr/lib/chromium/chromium-headless-shell", variables
