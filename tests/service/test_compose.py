"""docker-compose.yml, as far as it can be tested with no engine. tests/compose runs the containers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from betatron.cli.programs import installed
from betatron.cli.stack import Stack, free_port
from betatron.jobs.kind import SERVICE_QUEUES
from tests.support.servers import wait_for
from tests.support.service import ROOT, Service

SECRETS = {"POSTGRES_PASSWORD": "for-postgres", "REDIS_PASSWORD": "for-redis", "BETATRON_API_KEY": "for-api"}


def compose_config(secrets):
    command = [installed("docker-compose") / "bin/docker-compose", "--env-file", os.devnull, "config"]
    return subprocess.run(
        [*command, "--format", "json"], cwd=ROOT, env=secrets, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    validated = compose_config(SECRETS)
    assert validated.returncode == 0, validated.stderr
    return json.loads(validated.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    refused = compose_config({name: value for name, value in SECRETS.items() if name != missing})
    assert refused.returncode != 0 and missing in refused.stderr


def test_only_the_api_is_reachable_and_no_service_is_root(services):
    assert services.keys() == {"api", "migrate", "lattices", "redis", "postgres", *SERVICE_QUEUES}
    assert "\nUSER 10001\n" in (ROOT / "docker/Dockerfile").read_text()
    for name, service in services.items():
        is_api = name == "api"
        assert ("ports" in service) == is_api
        assert ("outside" in service["networks"]) == (name in ("api", "lattices"))
        assert ("BETATRON_API_KEY" in service["environment"]) == is_api
        assert service.get("user") == (None if service["image"] == "betatron" else name)
        assert "container_name" not in service  # It would forbid --scale.
        assert "healthcheck" in service or service["restart"] == "no"


def test_each_service_works_with_its_own_command_and_environment(services, postgres, tmp_path):
    """Only the addresses and the folders that Docker would supply are replaced."""
    port, redis_port, database = free_port(), free_port(), postgres.new_database().rpartition("@")[2]
    places = {"postgres:5432/betatron": database, "5432": postgres.port, "@redis:": "@127.0.0.1:"}
    places |= {"6379": redis_port, "0.0.0.0": "127.0.0.1", "8000": port, "/artifacts": tmp_path / "artifacts"}
    folders = [Path(sys.executable).parent, installed("redis-server") / "bin", postgres.programs]
    image = {
        "PATH": ":".join(map(str, [*folders, "/usr/bin", "/bin"])),
        "NUMBA_CACHE_DIR": tmp_path / "numba",
    }

    def here(name, words):
        (own := tmp_path / name).mkdir(exist_ok=True)
        replaced = places | {"/tmp/": f"{own}/"}
        pattern = "|".join(map(re.escape, replaced))
        settings = [f"{key}={value}" for key, value in services[name]["environment"].items() if value]
        given = [re.sub(pattern, lambda found: str(replaced[found[0]]), word) for word in settings + words]
        fixed = [f"{key}={value}" for key, value in (image | {"TMPDIR": own}).items()]
        return ["env", "-i", "-C", str(own), *fixed, *given]

    def command(name):
        return here(name, ["betatron"] * (services[name]["image"] == "betatron") + services[name]["command"])

    def is_healthy(name):
        form, *words = services[name]["healthcheck"]["test"]
        check = here(name, ["sh", "-c", *words] if form == "CMD-SHELL" else words)
        return subprocess.run(check, capture_output=True).returncode == 0

    subprocess.run(command("migrate"), check=True)
    lasting = ["redis", "api", *SERVICE_QUEUES]
    assert not any(map(is_healthy, lasting))
    stack = Stack({name: command(name) for name in lasting}, {"BETATRON_API_KEY": "for-api"}, tmp_path, port)
    try:
        for name in lasting:
            stack.start(name)
        stack.wait_until_ready()
        for name in (*lasting, "postgres"):
            wait_for(lambda name=name: is_healthy(name))
        service = Service(stack)
        noise = np.random.default_rng(0).normal(size=8000)
        np.save(tmp_path / "turns.npy", np.cos(2 * np.pi * 0.281 * np.arange(8000)) + noise)
        params = {"file": service.upload("turns.npy", (tmp_path / "turns.npy").read_bytes()), "method": "bq"}
        job = service.post("jobs?wait=60", {"kind": "tune", "params": params | {"window": [0.26, 0.3]}})
        assert service.ended(job["id"])["summary"]["last_tune"] == pytest.approx(0.281, abs=1e-3)
        assert all(queue["workers"] == 1 for queue in service.get("workers")["queues"])
    finally:
        stack.stop(lasting[1:])
        stack.stop(["redis"])
