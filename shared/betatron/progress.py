"""The progress bar of the command and the client."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Called with the fraction that is done, and what is happening.
OnProgress = Callable[[float, str], None]


@contextmanager
def progress_bar() -> Iterator[OnProgress | None]:
    """Yields None if nobody is watching."""
    in_notebook = "ipykernel" in sys.modules
    if not (in_notebook or sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    # A notebook draws standard output as a terminal does, with no need for widgets.
    console = Console(force_terminal=True, force_jupyter=False) if in_notebook else Console(stderr=True)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda fraction, message: bar.update(task, completed=fraction, description=message)
