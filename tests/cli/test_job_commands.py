"""The commands that are made from the job kinds, and those that talk to a server."""

import json
import os
import pty
import shlex
import subprocess
import sys
import uuid

import pandas as pd
import pytest

from betatron.cli.main import build_app, main
from betatron.cli.printing import print_fields
from betatron.jobs.examples import example_params
from betatron.jobs.kinds import all_kinds


@pytest.fixture
def betatron(example, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, which is quicker, and returns what it printed or its complaint."""
    (tmp_path / "example").symlink_to(example)
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["betatron", *shlex.split(line)])
        if fails:
            with pytest.raises(SystemExit) as ending:
                main()
            return ending.value.code
        main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def on_the_server(stack, monkeypatch):
    monkeypatch.setenv("BETATRON_SERVER", stack.url)
    monkeypatch.setenv("BETATRON_API_KEY", stack.key)


@pytest.mark.parametrize("kind", all_kinds().values(), ids=all_kinds())
def test_a_kinds_example_is_in_its_help_and_means_the_same_over_http(kind, betatron):
    words = kind.name.split(".")
    shown = " ".join(betatron(f"{' '.join(words)} --help").split())
    assert f"Example: betatron {' '.join(words)} {kind.example}" in shown
    _, bound, _ = build_app().parse_args([*words, *shlex.split(kind.example)])
    given = {name: value for name, value in bound.arguments.items() if name in kind.params.model_fields}
    assert kind.params(**given) == kind.params(**example_params(kind))
    assert all(field.description for field in kind.params.model_fields.values())


def test_every_commands_help_has_an_example(betatron):
    def commands(app):
        for name in (name for name in app if not name.startswith("-")):
            yield from (
                [name] if app[name].default_command else (f"{name} {one}" for one in commands(app[name]))
            )

    lacking = [
        name
        for name in commands(build_app())
        if f"betatron {name}" not in betatron(f"{name} --help").partition("Example:")[2]
    ]
    assert not lacking


def test_help_loads_no_slow_library():
    script = "import sys; from betatron.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    finished = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    )
    assert "magnets" in finished.stdout
    assert not {"numpy", "pandas", "numba", "httpx", "sqlalchemy", "flask"} & set(finished.stderr.split())


def test_a_job_prints_a_short_summary_or_all_of_it_as_json(betatron, tmp_path):
    text = betatron("tune example/ramp.npy --window 0.26 0.31 --out a")
    summary = json.loads(betatron("tune example/ramp.npy --window 0.26 0.31 --out b --json"))
    assert summary == json.loads((tmp_path / "a/summary.json").read_text())
    assert f"last tune {summary['last_tune']:.6g}" in " ".join(text.split())
    assert "a/report.html" in text
    assert len(text.splitlines()) < 25


def test_every_warning_gets_a_line_after_the_figures(capsys):
    warnings = [f"Warning {number}." for number in range(12)]
    print_fields({"warnings": warnings, "planes": [{"tune": 0.28}]})
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[-12:]] == warnings


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tune example/ramp.npy", "--out"),
        ("tune missing.npy --out a", "missing.npy: no such file"),
        ("tune example/ramp.npy --frame-turns 3 --out a", "--frame-turns: "),
        ("tune example/ramp.npy --windwo 0.2 0.3 --out a", "--window"),
        ("tune example/ramp.npy --frev fast --out a", "--frev"),
        ("tune example/ramp.npy --label beam=1 --out a", "need --server"),
        ("tune example/ramp.npy --out example/ramp_truth.csv", "not a folder"),
        ("tune example/ramp.npy --detach --out a", "jobs wait"),
        ("magnets --model collider --out a", "--measurement"),
        ("jobs list", "BETATRON_API_KEY"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(line, cause, betatron, tmp_path):
    complaint = betatron(line, fails=True)
    assert complaint.startswith("betatron: ")
    assert cause in complaint
    assert "\n" not in complaint
    assert not (tmp_path / "a").exists()


def test_options_may_come_before_the_file():
    _, bound, _ = build_app().parse_args("tune --channel H planes.h5 --channel V --out a")
    assert (bound.args, bound.kwargs["channel"]) == (("planes.h5",), ["H", "V"])


def test_a_terminal_gets_a_progress_bar_and_a_pipe_only_the_result(example):
    screen, terminal = pty.openpty()
    line = [sys.executable, "-m", "betatron.cli.main", "channels", example / "planes.h5", "--json"]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        assert json.loads(process.stdout.read())["channels"]
    assert b"100%" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


def test_a_jobs_life_on_a_server(betatron, on_the_server, tmp_path):
    fill = uuid.uuid4().hex
    job = betatron(
        f"tune example/ramp.npy --window 0.26 0.31 --label fill={fill} --name ramp --detach"
    ).strip()
    assert "last tune" in betatron(f"jobs wait {job} --out first")
    assert json.loads(betatron(f"jobs rerun {job} method=bq window=[0.27,0.3] --json"))["method"] == "bq"
    newer, older = json.loads(betatron(f"jobs list --label fill={fill} --json"))
    assert (older["id"], newer["params"]["window"]) == (job, [0.27, 0.3])
    assert betatron(f"jobs list --label fill={fill} --sort -last_tune --limit 1").count("succeeded") == 1
    assert "ramp.npy" in betatron(f"jobs show {job}")
    assert "queued" in betatron(f"jobs log {job}")

    betatron(f"jobs delete {newer['id']}")
    betatron(f"history tunes --label fill={fill} --out tunes.csv")
    tunes = pd.read_csv(tmp_path / "first/tune.csv")["tune"].dropna()
    assert pd.read_csv(tmp_path / "tunes.csv")["tune"].tolist() == pytest.approx(tunes.tolist())
    assert "inference" in betatron("workers")


def test_stored_datasets_are_listed_downloaded_and_deleted(betatron, on_the_server, tmp_path):
    name = uuid.uuid4().hex
    betatron(f"simulate spectra --samples 100 --name {name}")
    assert name in betatron("datasets list")
    betatron(f"datasets download {name} --out copy")
    stored = json.loads(betatron(f"datasets show {name} --json"))
    assert json.loads((tmp_path / "copy/summary.json").read_text()) == stored["summary"]
    betatron(f"datasets delete {stored['id']}")
    assert name in betatron(f"datasets show {name}", fails=True)


def test_a_key_is_made_used_and_revoked(betatron, on_the_server, stack, monkeypatch):
    name = uuid.uuid4().hex
    key = betatron(f"keys create {name}").strip()
    assert name in betatron("keys list")
    monkeypatch.setenv("BETATRON_API_KEY", key)
    betatron("jobs list")
    assert "read-only" in betatron("uploads add example/b1", fails=True)
    monkeypatch.setenv("BETATRON_API_KEY", stack.key)
    betatron(f"keys revoke {name}")
    monkeypatch.setenv("BETATRON_API_KEY", key)
    assert "revoked" in betatron("jobs list", fails=True)
