"""Compiling a loop once for all later processes."""

import warnings
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit

Loop = TypeVar("Loop", bound=Callable[..., Any])


def cached(signatures: Any = None, **options: Any) -> Callable[[Loop], Loop]:
    """`numba.njit`, cached beside the package or, where that is read-only, in the user's cache folder."""

    def compiled(function: Loop) -> Any:
        # Numba notices changes only to the function's own file, not to what it takes from the others.
        function.__qualname__ += f"_{checksum(Path(function.__code__.co_filename).parent):08x}"
        try:
            return njit(signatures, cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Numba's way to say that no folder can be written.
            warnings.warn("every start compiles anew; set NUMBA_CACHE_DIR to a writable folder", stacklevel=1)
            return njit(signatures, nogil=True, **options)(function)

    return compiled


@cache
def checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))
