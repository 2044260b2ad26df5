"""The API under gunicorn, with the sweep running beside it."""

import gc
import logging
import threading
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from betatron.api.app import create_app
from betatron.api.routes.jobs import MAX_WAITING
from betatron.errors import BetatronError
from betatron.jobs.backend import Backend
from betatron.jobs.kinds import all_kinds
from betatron.jobs.sweep import sweep_loops
from betatron.settings import Settings


class _RootLogger(Logger):
    """Sends gunicorn's own records the way of all others."""

    def setup(self, cfg: Any) -> None:
        self.error_log.propagate = True
        self.error_log.setLevel(logging.WARNING)


def _close_after_large_body(_: Any, request: Any) -> None:
    """If it is refused unread, gunicorn drops the connection. The client must be told not to reuse it."""
    headers = dict(request.headers)
    if "TRANSFER-ENCODING" in headers or int(headers.get("CONTENT-LENGTH", 0)) >= 1 << 16:
        request.force_close()


class Server(BaseApplication):
    """One process with many threads. For more, run several behind a proxy: they share everything."""

    def __init__(self, settings: Settings, host: str, port: int) -> None:
        if settings.api_key is None:
            raise BetatronError("set BETATRON_API_KEY")
        self.settings = settings
        self.options = {
            "bind": f"{host}:{port}",
            "workers": 1,
            "threads": MAX_WAITING + 64,
            # Longer than clients keep an idle connection, so that they never send into one that is closing.
            "keepalive": 75,
            "graceful_timeout": 2,
            "control_socket_disable": True,
            "pre_request": _close_after_large_body,
            "logger_class": _RootLogger,
        }
        all_kinds()
        gc.freeze()  # The collector would otherwise copy every page that the child shares.
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        backend = Backend(self.settings)
        for loop in sweep_loops(backend):
            threading.Thread(target=loop, daemon=True).start()
        app = create_app(backend)
        gc.freeze()  # A full collection would hold up a live frame.
        return app
