"""`betatron streams`."""

from typing import Annotated

from cyclopts import App, Parameter

from betatron.cli.printing import AsJson, print_json, print_table
from betatron.cli.remote import ON_A_SERVER, Limit, Search, Server, connect

StreamId = Annotated[str, Parameter(name="ID", help="The stream's id.")]


def register(app: App) -> None:
    streams = App(name="streams", help="List, trim, close and delete live streams.", group=ON_A_SERVER)
    streams.command(list_streams, name="list")
    for command in (trim, close, delete):
        streams.command(command)
    app.command(streams)


def list_streams(
    *, search: Search = None, limit: Limit = 20, as_json: AsJson = False, server: Server = None
) -> None:
    """List the streams, the open ones first. Only a live one shows a tune.

    Example: betatron streams list --search beam=1
    """
    found = connect(server).streams(limit, q=search)
    rows = [
        {"id": one.id, "name": one.name, "state": "live" if one.live else one.state, "frames": one.frames}
        | {"tune": one.last.tune if one.live and one.last else None, "seconds since a frame": one.age}
        | {"labels": one.labels}
        for one in found
    ]
    print_json(found) if as_json else print_table(rows)


def trim(
    stream_id: StreamId,
    /,
    *,
    days: float,
    always: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    server: Server = None,
) -> None:
    """Delete a stream's old frames, for good.

    Example: betatron streams trim ID --days 7 --always

    Args:
        days: The age of the oldest frames to keep.
        always: Go on doing so.
    """
    stream = connect(server).stream(stream_id)
    stream.keep(days) if always else stream.trim(days)


def close(stream_id: StreamId, /, *, server: Server = None) -> None:
    """Let a stream take no more frames. Its history stays.

    Example: betatron streams close ID
    """
    connect(server).stream(stream_id).close()


def delete(stream_id: StreamId, /, *, server: Server = None) -> None:
    """Delete a stream and its history, for good.

    Example: betatron streams delete ID
    """
    connect(server).delete("streams", stream_id)
