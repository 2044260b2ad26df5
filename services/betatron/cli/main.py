"""The `betatron` command."""

import sys

from cyclopts import App
from pydantic import ValidationError

from betatron import __version__
from betatron.cli import demo, run, serve
from betatron.errors import BetatronError, describe


def main() -> None:
    app = App(name="betatron", version=__version__, help="What is the tune, and which magnets are wrong?")
    for commands in (run, serve, demo):
        commands.register(app)
    try:
        app()
    except ValidationError as error:
        sys.exit(f"betatron: {describe(error)}")
    except (BetatronError, OSError) as error:
        sys.exit(f"betatron: {error}")


if __name__ == "__main__":
    main()
