"""`betatron keys`."""

import sys
from typing import Annotated, Literal

from cyclopts import App, Parameter

from betatron.cli.printing import AsJson, print_json, print_table
from betatron.cli.remote import ON_A_SERVER, Server, connect

Name = Annotated[str, Parameter(help="Whose key it is.")]


def register(app: App) -> None:
    keys = App(
        name="keys", help="Make, list and revoke API keys, with the server's own key.", group=ON_A_SERVER
    )
    keys.command(list_keys, name="list")
    keys.command(create)
    keys.command(revoke)
    app.command(keys)


def list_keys(*, as_json: AsJson = False, server: Server = None) -> None:
    """List the keys' names and rights.

    Example: betatron keys list
    """
    keys = connect(server).connection.get("keys")["items"]
    print_json(keys) if as_json else print_table(keys)


def create(
    name: Name,
    /,
    *,
    access: Literal["read", "write"] = "read",
    as_json: AsJson = False,
    server: Server = None,
) -> None:
    """Make a key, and print it.

    Example: betatron keys create control-room --access write

    Args:
        access: Whether it may only look, or also submit, cancel and delete.
    """
    made = connect(server).connection.post("keys", {"name": name, "access": access})
    print_json(made) if as_json else print(made["key"])
    print("Keep the key now: the server stores only its hash.", file=sys.stderr)


def revoke(name: Name, /, *, server: Server = None) -> None:
    """Stop accepting a key.

    Example: betatron keys revoke control-room
    """
    connect(server).delete("keys", name)
