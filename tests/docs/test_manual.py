"""The manual's commands and the scripts in examples/ work as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from betatron.cli.main import build_app
from tests.support import manual

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = [page for page in PAGES if any(not block.skipped for block in manual.blocks_of(page))]
SCRIPTS = sorted(ROOT.glob("examples/*.py"))


def stem(path):
    return path.stem


@pytest.fixture
def as_a_user(example, tmp_path):
    """Runs Python in a folder that holds only `example/`, with the `betatron` command on PATH."""
    shutil.copytree(example, tmp_path / "example")

    def run(*arguments, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        finished = subprocess.run(
            [sys.executable, "-P", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PATH": path} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert finished.returncode == 0, finished.stdout[-5000:]
        return finished.stdout

    return run


@pytest.mark.parametrize("page", RUNNABLE, ids=stem)
def test_a_pages_blocks_run_in_order(page, as_a_user, request):
    needs_server = any(block.on_server and not block.skipped for block in manual.blocks_of(page))
    stack = request.getfixturevalue("stack") if needs_server else None
    as_a_user(manual.__file__, page, *((stack.url, stack.key) if stack else ("", "")))


@pytest.mark.parametrize("page", PAGES, ids=stem)
def test_blocks_that_are_not_run_still_parse(page):
    app = build_app()
    for block in (block for block in manual.blocks_of(page) if block.skipped):
        if block.language == "python":
            compile(block.code, page, "exec")
            continue
        for line in re.findall(r"^(?:\w+=\S+ )*betatron (.*)", block.code.replace("\\\n", " "), re.M):
            app.parse_args(shlex.split(re.split(r" [|&>]", line)[0], comments=True))


@pytest.mark.parametrize("page", PAGES, ids=stem)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("script", SCRIPTS, ids=stem)
def test_an_example_script_runs(script, as_a_user, request):
    stack = request.getfixturevalue("stack") if "Client(" in script.read_text() else None
    server = {"BETATRON_SERVER": stack.url, "BETATRON_API_KEY": stack.key} if stack else {}
    assert as_a_user(script, **server).strip()
