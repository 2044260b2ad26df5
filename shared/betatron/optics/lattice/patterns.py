"""Users' regular expressions for the names of elements."""

import re
from pathlib import Path

from betatron.errors import InputError


def checked_pattern(path: Path, pattern: str) -> str:
    # Repeats within repeats, or many of them, can take a regular expression exponential time.
    if len(pattern) > 100 or re.search(r"\)[*+{]", pattern) or len(re.findall(r"[*+?{(]", pattern)) > 3:
        raise InputError(f"{path}: the pattern {pattern[:60]} is too intricate: use several simple ones")
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise InputError(f"{path}: {pattern} is not a regular expression: {error}") from None
    return pattern
