"""Every job kind. Each module here declares some, and must import nothing slow.

`BETATRON_KINDS` names more such modules, from outside the package, with commas between them.
"""

import os
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from betatron.errors import BetatronError, InputError
from betatron.jobs.kind import Kind


@cache
def all_kinds() -> dict[str, Kind]:
    modules = [import_module(module.name) for module in iter_modules(__path__, f"{__name__}.")]
    for name in os.environ.get("BETATRON_KINDS", "").replace(",", " ").split():
        try:
            modules.append(import_module(name))
        except ImportError as error:
            raise BetatronError(f"BETATRON_KINDS: can't import {name}: {error}") from error
    kinds = [value for module in modules for value in vars(module).values() if isinstance(value, Kind)]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: kind.name)}


def get_kind(name: str) -> Kind:
    if name not in all_kinds():
        raise InputError(f"no job kind {name!r}; choose from {', '.join(all_kinds())}")
    return all_kinds()[name]
