"""The API under gunicorn, with the sweep running beside it."""

import logging
import threading
import time

from flask import Flask
from gunicorn.app.base import BaseApplication

from betatron.api.app import create_app
from betatron.errors import BetatronError
from betatron.jobs.backend import Backend
from betatron.jobs.lifecycle import sweep
from betatron.settings import Settings

log = logging.getLogger(__name__)
SWEEP_SECONDS = 2


class Server(BaseApplication):
    def __init__(self, settings: Settings, host: str, port: int, processes: int) -> None:
        if settings.api_key is None:
            raise BetatronError("set BETATRON_API_KEY")
        self.settings = settings
        self.options = {
            "bind": f"{host}:{port}",
            "workers": processes,
            "threads": 16,
            "loglevel": "warning",
            "graceful_timeout": 3,
            "control_socket_disable": True,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        backend = Backend(self.settings)
        threading.Thread(target=_sweep_forever, args=(backend,), daemon=True).start()
        return create_app(backend)


def _sweep_forever(backend: Backend) -> None:
    while True:
        time.sleep(SWEEP_SECONDS)
        try:
            sweep(backend)
        except Exception as error:
            log.warning("the sweep failed, and will be repeated: %s", error)
