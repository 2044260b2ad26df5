"""Real servers for tests and benchmarks, on loopback."""

import os
import signal
import subprocess
import time
import uuid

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

    def new_database(self):
        """The URL of an empty database."""
        name, address = f"test_{uuid.uuid4().hex}", f"betatron@127.0.0.1:{self.port}"
        with psycopg.connect(f"postgresql://{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://{address}/{name}"
