"""Finding server programs, and installing conda-forge's builds where the machine has none."""

import asyncio
import fcntl
import shutil
import sys
from pathlib import Path

from platformdirs import user_cache_path

from betatron.errors import BetatronError


def find_program(name: str, package: str) -> Path:
    """`name` from PATH, else from a private install of the conda-forge `package`."""
    found = shutil.which(name)
    return Path(found) if found else installed(package) / "bin" / name


def installed(package: str) -> Path:
    """The prefix of a conda-forge package in the user's cache, installed on first use."""
    cache = user_cache_path("betatron") / "programs"
    cache.mkdir(parents=True, exist_ok=True)
    prefix, complete = cache / package, cache / f"{package}.complete"
    with (cache / f"{package}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing {package} from conda-forge into {prefix} (once)", file=sys.stderr)
            try:
                asyncio.run(_install(package, prefix))
            except Exception as error:
                raise BetatronError(f"can't install {package} ({error}); put it on PATH yourself") from error
            complete.touch()
    return prefix


async def _install(package: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
