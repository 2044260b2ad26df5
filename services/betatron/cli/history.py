"""`betatron history`."""

import re
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from betatron.cli.printing import AsJson, print_json, print_table
from betatron.cli.remote import (
    ON_A_SERVER,
    Labels,
    Search,
    Server,
    Since,
    Tags,
    Until,
    connect,
    label_filters,
)
from betatron.errors import InputError

_FORMATS = (".csv", ".parquet", ".tfs", ".json")
_SHOWN = 20

Out = Annotated[Path | None, Parameter(help=f"A file to write: {', '.join(_FORMATS)}.")]


def register(app: App) -> None:
    history = App(name="history", help="Tunes and magnet errors across jobs.", group=ON_A_SERVER)
    history.command(tunes)
    history.command(magnets)
    app.command(history)


def tunes(
    *,
    search: Search = None,
    labels: Labels = None,
    tags: Tags = None,
    since: Since = None,
    until: Until = None,
    points: int | None = None,
    out: Out = None,
    as_json: AsJson = False,
    server: Server = None,
) -> None:
    """The tune over time, from jobs and streams.

    Example: betatron history tunes --label beam=1 --since 2026-05-01T08:00 --out tunes.csv

    Args:
        points: Average down to about this many rows. Without it, --out and --json give every frame.
    """
    if points is None and (out or as_json):
        points = 0
    filters = {
        "q": search,
        "label": label_filters(labels),
        "tag": tags,
        "since": since,
        "until": until,
        "points": points,
    }
    _show("tunes", filters, out, as_json, server)


def magnets(
    *names: str,
    family: str | None = None,
    search: Search = None,
    labels: Labels = None,
    tags: Tags = None,
    since: Since = None,
    until: Until = None,
    out: Out = None,
    as_json: AsJson = False,
    server: Server = None,
) -> None:
    """Magnets' errors over all measurements.

    Example: betatron history magnets MQXA.1R1 MQXA.3R1 --out triplet.tfs

    Args:
        names: The magnets.
        family: Or a whole family.
    """
    filters = {
        "magnet": names,
        "family": family,
        "q": search,
        "label": label_filters(labels),
        "tag": tags,
        "since": since,
        "until": until,
    }
    _show("magnets", filters, out, as_json, server)


def _show(what: str, filters: dict[str, Any], out: Path | None, as_json: bool, server: str | None) -> None:
    if out:
        _export(what, filters, out, server)
        return
    answer = connect(server).connection.get(f"history/{what}", **filters)
    rows = answer["items"]
    print_json(rows) if as_json else print_table(rows[-_SHOWN:])
    if seconds := answer.get("averaged_over"):
        print(f"Each row is the mean over {seconds:.3g} s.", file=sys.stderr)
    if len(rows) > _SHOWN and not as_json:
        print(f"The last {_SHOWN} of {len(rows)} rows. For all, use --out or --json.", file=sys.stderr)


def _export(what: str, filters: dict[str, Any], out: Path, server: str | None) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out}: the name must end in {', '.join(_FORMATS)}")
    if not out.parent.is_dir():
        raise InputError(f"{out.parent}: no such folder")
    if out.exists() and not _is_export(out):
        raise InputError(f"{out}: won't be replaced, since it isn't an earlier export; give another name")
    with tempfile.TemporaryDirectory(prefix=".betatron-", dir=out.parent) as scratch:
        arriving = Path(scratch, out.name)
        connect(server).connection.save(f"history/{what}", arriving, format=out.suffix.lower()[1:], **filters)
        arriving.replace(out)


def _is_export(path: Path) -> bool:
    """Known by its first columns, which Parquet names at the end of the file and the others at the start."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
        file.seek(max(0, path.stat().st_size - (1 << 20)))
        names = file.read() if start.startswith(b"PAR1") else start
    columns = rb"source.{1,200}?name.{1,400}?fill.{1,250}?beam.{1,250}?plane"
    return start.startswith(b'{"items":[]') or bool(re.search(columns, names, re.IGNORECASE | re.DOTALL))
