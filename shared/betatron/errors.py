"""The errors that users are meant to read. Anything else that escapes is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError


class BetatronError(Exception):
    """A failure whose message names its cause. It is shown without a traceback."""


class InputError(BetatronError, ValueError):
    """A file or an option that can't be used."""


class NotFoundError(BetatronError, LookupError):
    """No job, stored resource or stored file has that id or name."""


class ConflictError(BetatronError):
    """The request is well formed, but the current state doesn't allow it."""


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a parser raises on `path` into one message. `what` is like "a TFS table"."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_dir():
        raise InputError(f"{path}: is a folder, not {what}")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    try:
        yield
    except (BetatronError, MemoryError):
        raise
    except Exception as error:
        cause = describe(error) if isinstance(error, ValidationError) else " ".join(str(error).split())
        raise InputError(f"{path}: can't be read as {what}: {cause[:300]}") from error


def describe(error: ValidationError) -> str:
    """One line that names each rejected field."""
    problems = (
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()
    )
    return "; ".join(f"{field}: {message}" if field else message for field, message in problems)
