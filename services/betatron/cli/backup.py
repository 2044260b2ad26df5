"""`betatron backup` and `betatron restore`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from betatron.errors import BetatronError, InputError

if TYPE_CHECKING:
    from betatron.store.backup import Copied


def register(app: App) -> None:
    for command in (backup, restore):
        app.command(command, group="Service")


def backup(folder: Path, /, *, data: Path = Path("betatron-data")) -> None:
    """Copy the database, the stored files and the key into a folder, while the service runs.

    Run it again to bring the folder up to date. BETATRON_DATABASE_URL, BETATRON_ARTIFACT_URL and
    BETATRON_API_KEY, where they are set, take the place of the data folder's own.

    Example: betatron backup /mnt/safe/betatron

    Args:
        folder: A new folder, or an earlier backup.
        data: The data folder of `betatron up`.
    """
    from betatron.cli.stack import KEY_FILE, storage_urls, stored_key, write_secret
    from betatron.store.backup import back_up
    from betatron.store.contents.url import open_artifacts
    from betatron.store.database import briefly_connected
    from betatron.store.space import database_file

    database_url, artifact_url = storage_urls(data)
    with briefly_connected(database_url) as engine:
        if (file := database_file(engine)) and not file.exists():
            raise InputError(f"{file}: no such database; give --data, or set BETATRON_DATABASE_URL")
        copied = back_up(engine, open_artifacts(artifact_url), folder)
    if key := stored_key(data):
        write_secret(folder / KEY_FILE, key)
    else:
        print("The server's own key isn't in the backup, since BETATRON_API_KEY isn't set.", file=sys.stderr)
    _report(f"Backed up to {folder}", copied)


def restore(folder: Path, /, *, data: Path = Path("betatron-data")) -> None:
    """Fill a new data folder from a backup. Start the service afterwards.

    With BETATRON_DATABASE_URL and BETATRON_ARTIFACT_URL set, it fills those instead. The database must be
    empty, and need not be of the kind that was backed up.

    Example: betatron restore /mnt/safe/betatron --data betatron-data

    Args:
        folder: What `betatron backup` wrote.
        data: The data folder for `betatron up`.
    """
    from betatron.cli.stack import KEY_FILE, storage_urls, stored_key, write_secret
    from betatron.store import backup as backups
    from betatron.store.contents.url import open_artifacts
    from betatron.store.database import briefly_connected
    from betatron.store.space import database_file

    if not (folder / backups.DATABASE).is_file():
        raise InputError(f"{folder}: holds no backup")
    if data.resolve() == folder.resolve():
        raise InputError(f"{data}: is the backup itself; give --data a new folder")
    database_url, artifact_url = storage_urls(data)
    with briefly_connected(database_url) as engine:
        if (file := database_file(engine)) and file.parent == data.resolve():
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
        copied = backups.restore(folder, engine, open_artifacts(artifact_url))
    if (folder / KEY_FILE).exists():
        key = (folder / KEY_FILE).read_text()
        if data.is_dir():
            write_secret(data / KEY_FILE, key)
        if stored_key(data) != key:
            print(f"The server's former key is in {folder / KEY_FILE}.", file=sys.stderr)
    _report(f"Restored from {folder}", copied)


def _report(done: str, copied: "Copied") -> None:
    print(f"{done}: {copied.jobs:,} jobs and {copied.files:,} files, {copied.new_bytes / 1e6:,.1f} MB copied")
    if copied.missing:
        raise BetatronError(
            f"{len(copied.missing):,} of the files are missing, such as {copied.missing[0]}; "
            "was BETATRON_ARTIFACT_URL right?"
        )
