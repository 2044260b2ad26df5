"""`betatron history`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from betatron.cli.printing import AsJson, print_json, print_table
from betatron.cli.remote import ON_A_SERVER, Labels, Server, Since, Tags, Until, connect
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
        points: Average down to about this many rows.
    """
    filters = {"label": labels, "tag": tags, "since": since, "until": until, "points": points}
    _show("tunes", filters, out, as_json, server)


def magnets(
    *names: str,
    family: str | None = None,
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
        "label": labels,
        "tag": tags,
        "since": since,
        "until": until,
    }
    _show("magnets", filters, out, as_json, server)


def _show(what: str, filters: dict[str, Any], out: Path | None, as_json: bool, server: str | None) -> None:
    if out and out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out}: the name must end in {', '.join(_FORMATS)}")
    wanted = {"format": out.suffix.lower()[1:] if out else "json"}
    response = connect(server).connection.request("GET", f"history/{what}", filters | wanted)
    if out:
        out.write_bytes(response.content)
        return
    rows = response.json()["items"]
    print_json(rows) if as_json else print_table(rows[-_SHOWN:])
    if len(rows) > _SHOWN and not as_json:
        print(f"The last {_SHOWN} of {len(rows)} rows. For all, use --out or --json.", file=sys.stderr)
