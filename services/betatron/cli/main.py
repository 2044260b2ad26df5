"""The `betatron` command."""

import atexit
import gc
import os
import sys

from cyclopts import App, CycloptsError, Group, Parameter
from pydantic import ValidationError

from betatron import __version__
from betatron.cli import backup, demo, history, jobs, keys, run, serve, stored, streams
from betatron.errors import BetatronError, describe

_HELP = """What is the tune, and which magnets are wrong?

For a first try:
  betatron example
  betatron tune example/ramp.npy --out tune
"""


def build_app() -> App:
    app = App(
        name="betatron",
        version=__version__,
        help=_HELP,
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        group_arguments=Group("Arguments", sort_key=0),
        group_parameters=Group("Options", sort_key=1),
        result_action="return_none",
        exit_on_error=False,
        print_error=False,
    )
    for commands in (run, jobs, stored, history, streams, keys, serve, backup, demo):
        commands.register(app)
    return app


def main() -> None:
    # What the numerical libraries import is no garbage. Searching it again and again, and once more at
    # the exit, would take a third of a small job's time. Young objects are collected as often as ever.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    try:
        build_app()(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ValidationError as error:
        sys.exit(f"betatron: {describe(error)}")
    except (BetatronError, CycloptsError, OSError) as error:
        sys.exit(f"betatron: {error}")


if __name__ == "__main__":
    main()
