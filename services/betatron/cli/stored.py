"""`betatron datasets`, `models`, `lattices` and `uploads`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from betatron.cli.printing import AsJson, local_time, print_fields, print_json, print_table, print_written
from betatron.cli.remote import ON_A_SERVER, Limit, Search, Server, connect

Reference = Annotated[str, Parameter(name="REF", help="Its id, or its name.")]


def register(app: App) -> None:
    for collection in ("datasets", "models", "lattices", "uploads"):
        app.command(_commands(collection))
    app["uploads"].command(add)


def add(path: Path, /, *, server: Server = None) -> None:
    """Upload a file or a folder, and print its id, which jobs can take as input.

    Example: betatron uploads add example/ramp.npy

    Args:
        path: The file or folder.
    """
    print(connect(server).upload(path))


def _commands(collection: str) -> App:
    one = collection.removesuffix("s")

    def described(text: str, example: str) -> dict[str, Any]:
        return {"help": text, "help_epilogue": f"Example: betatron {collection} {example}"}

    app = App(name=collection, help=f"List, show, download and delete {collection}.", group=ON_A_SERVER)

    @app.command(name="list", **described(f"List the {collection}, newest first.", "list --limit 5"))
    def list_all(
        *, search: Search = None, limit: Limit = 20, as_json: AsJson = False, server: Server = None
    ) -> None:
        found = connect(server).stored(collection, limit, q=search)
        rows = [
            {"id": item.id, "name": item.title, "what": (item.summary or {}).get("format")}
            | {"MB": item.size / 1e6, "created": local_time(item.created_at)}
            for item in found
        ]
        print_json(found) if as_json else print_table(rows)

    @app.command(**described(f"Show one {one}, with its files and what it was made from.", "show ID"))
    def show(reference: Reference, /, *, as_json: AsJson = False, server: Server = None) -> None:
        item = connect(server).resource(collection, reference)
        print_json(item) if as_json else print_fields(item.model_dump())

    @app.command(**described(f"Download one {one}.", f"download ID --out {one}"))
    def download(
        reference: Reference, /, *, out: Annotated[Path, Parameter(help="The folder.")], server: Server = None
    ) -> None:
        print_written(connect(server).fetch(collection, reference, out))

    @app.command(**described(f"Delete one {one} for good, unless jobs depend on it.", "delete ID"))
    def delete(
        item_id: Annotated[str, Parameter(name="ID", help="Its id.")], /, *, server: Server = None
    ) -> None:
        connect(server).delete(collection, item_id)

    return app
