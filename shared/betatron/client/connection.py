"""HTTP requests that wait through a restart of the server, and fail with typed errors."""

import logging
import os
import ssl
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx

from betatron.errors import BetatronError, ConflictError, InputError, NotFoundError

log = logging.getLogger(__name__)
T = TypeVar("T")

PAGE_SIZE = 1000
DEFAULT_SERVER = "http://127.0.0.1:8000"
# A server that has never answered is more likely a wrong address than a restart.
_FIRST_CONTACT_SECONDS = 3.0


class AccessError(BetatronError):
    """The key is missing or wrong, or may not do this."""


class UnavailableError(BetatronError):
    """The server doesn't answer, or can't take the request now."""


_ERRORS: dict[int, type[BetatronError]] = {
    **dict.fromkeys((400, 413, 422), InputError),
    **dict.fromkeys((401, 403), AccessError),
    404: NotFoundError,
    409: ConflictError,
    507: UnavailableError,
}
_PASSING = (429, 502, 503, 504)


def address(*parts: str) -> str:
    """A path under /api/v1, in which each part stays one part."""
    return "/".join(quote(part, safe="") for part in parts)


class Connection:
    def __init__(self, server: str | None, key: str | None, patience: float) -> None:
        self.server = (server or os.environ.get("BETATRON_SERVER") or DEFAULT_SERVER).rstrip("/")
        key = (key or os.environ.get("BETATRON_API_KEY", "")).strip()
        if not self.server.startswith(("http://", "https://")):
            raise InputError(f"{self.server}: a server's address starts with http:// or https://")
        if not (key and key.isascii() and key.isprintable()):
            raise AccessError("set BETATRON_API_KEY to the key that the server showed when it started")
        self._root, self._headers = f"{self.server}/api/v1", {"Authorization": f"Bearer {key}"}
        try:
            self._http = httpx.Client(
                base_url=self._root,
                headers=self._headers,
                timeout=httpx.Timeout(120, connect=10),
                verify=_certificates(self.server),
                # HTTP_PROXY would otherwise get the requests for this machine too, and their key.
                mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},
            )
        except httpx.InvalidURL as error:
            raise InputError(f"{self.server}: {error}") from None
        self._patience, self._has_answered = patience, False

    def close(self) -> None:
        self._http.close()

    def request(
        self, method: str, path: str, query: dict[str, Any] | None = None, **body: Any
    ) -> httpx.Response:
        """Every attempt carries the same Idempotency-Key, so a repeated submission is one job."""
        headers = {"Idempotency-Key": uuid.uuid4().hex} if method == "POST" else {}
        given = _query(query or {})
        return self._with_retries(
            lambda: self._checked(self._http.request(method, path, params=given, headers=headers, **body))
        )

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, query).json()

    def post(self, path: str, body: Any = None) -> Any:
        return self.request("POST", path, json=body).json()

    def post_bytes(self, path: str, content: bytes, **query: Any) -> bytes:
        """For live frames. It builds the request itself, which saves a quarter of httpx's time."""
        headers = {"Content-Type": "application/octet-stream", "Idempotency-Key": uuid.uuid4().hex}
        url = f"{self._root}/{path}?{urlencode(_query(query), doseq=True)}"
        request = httpx.Request("POST", url, content=content, headers=self._headers | headers)
        return self._with_retries(lambda: self._checked(self._http.send(request))).content

    def items(self, path: str, limit: int | None = None, **query: Any) -> Iterator[dict[str, Any]]:
        """The items of a listing, across its pages."""
        while limit is None or limit > 0:
            page = self.get(path, limit=min(limit or PAGE_SIZE, PAGE_SIZE), **query)
            yield from page["items"]
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]
            limit = limit and limit - len(page["items"])

    def save(
        self, path: str, target: Path, on_bytes: Callable[[int], None] | None = None, **query: Any
    ) -> None:
        """Stream a download into a file. `on_bytes` is told how much of it has arrived."""

        def attempt() -> None:
            with (
                self._http.stream("GET", path, params=_query(query)) as response,
                target.open("wb") as output,
            ):
                for chunk in self._checked(response).iter_bytes():
                    output.write(chunk)
                    if on_bytes:
                        on_bytes(output.tell())

        self._with_retries(attempt)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.status_code in _PASSING:
            raise httpx.HTTPStatusError(self._message(response), request=response.request, response=response)
        self._has_answered = True
        if not response.is_success:
            raise _ERRORS.get(response.status_code, BetatronError)(self._message(response))
        return response

    def _message(self, response: httpx.Response) -> str:
        response.read()
        if response.headers.get("content-type") == "application/json" and "message" in response.json():
            return str(response.json()["message"])
        return f"{self.server} answered {response.status_code} {response.reason_phrase}"

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        deadline, pause = None, 0.05
        while True:
            try:
                return attempt()
            except httpx.HTTPStatusError as error:
                problem, patience = str(error), self._patience
            except httpx.TransportError as error:
                problem, patience = f"can't reach {self.server}: {error}", self._patience
                if not self._has_answered:
                    problem += ". Is `betatron up` running, and is BETATRON_SERVER right?"
                    patience = min(patience, _FIRST_CONTACT_SECONDS)
            if deadline is None:
                deadline = time.monotonic() + patience
                if patience > _FIRST_CONTACT_SECONDS:
                    log.warning("%s; trying again for up to %g s", problem, patience)
            if time.monotonic() >= deadline:
                raise UnavailableError(problem)
            time.sleep(pause)
            pause = min(1.0, 2 * pause)


def _certificates(server: str) -> ssl.SSLContext:
    if server.startswith("http://"):  # It needs none, and loading them takes longer than a small job.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted = httpx.create_ssl_context()
    trusted.load_default_certs()  # httpx leaves out the system's, where a laboratory puts its own.
    return trusted


def _query(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _query_value(value) for name, value in values.items() if value is not None}


def _query_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return [f"{name}={item}" for name, item in value.items()] if isinstance(value, dict) else value
