"""Real servers for tests and benchmarks, on loopback."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import httpx
import psycopg

from betatron.cli.programs import installed
from betatron.cli.stack import free_port


def wait_for(condition, seconds=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


class Postgres:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.programs = installed("postgresql") / "bin"
        # PostgreSQL refuses to run as root, so root gives it another id in a user namespace.
        self.as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        initdb = [self.programs / "initdb", "-D", folder, "-U", "betatron", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run([*self.as_user, *initdb], check=True, capture_output=True)
        self.start()

    def start(self):
        server = [
            self.programs / "postgres",
            "-D",
            self.folder,
            "-p",
            str(self.port),
            "-h",
            "127.0.0.1",
            "-k",
            "",
        ]
        self.process = subprocess.Popen([*self.as_user, *server], stderr=subprocess.DEVNULL)
        ready = [
            self.programs / "pg_isready",
            "-q",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "betatron",
        ]
        wait_for(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    @contextmanager
    def crashed(self):
        """It stops with no checkpoint, as in a crash, and afterwards recovers from its write-ahead log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        try:
            yield
        finally:
            self.start()

    def new_database(self):
        """The URL of an empty database."""
        name, address = f"test_{uuid.uuid4().hex}", f"betatron@127.0.0.1:{self.port}"
        with psycopg.connect(f"postgresql://{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://{address}/{name}"


@contextmanager
def seaweedfs(folder):
    """An S3 server. Yields an artifact URL that gives the client its endpoint and its credentials."""
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "s3cret"}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.config": folder / "s3.json",
    }
    options |= {"master.volumeSizeLimitMB": 1000, "volume.max": 50, "master.telemetry": "false"}
    options |= {"master.peers": "none", "s3.port.iceberg": 0}
    command = [installed("seaweedfs") / "bin" / "weed", "server", "-s3"]
    command += [f"-{name}={value}" for name, value in options.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def answers(method, url):
        with suppress(httpx.TransportError):
            return httpx.request(method, url, trust_env=False).status_code < 500
        return False

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            wait_for(lambda: answers("GET", endpoint), 120)
            # A folder under the filer's /buckets is a bucket.
            wait_for(lambda: answers("POST", f"http://127.0.0.1:{ports['filer.port']}/buckets/betatron/"))
            yield f"s3://test:s3cret@betatron/artifacts?endpoint={endpoint}&region=us-east-1"
        finally:
            server.kill()


def new_prefix(s3_url):
    """The URL of an empty store in the same bucket."""
    return s3_url.replace("/artifacts?", f"/{uuid.uuid4().hex}?")
