"""The turns that a count skips, and a sum below a column."""

from collections.abc import Iterable, Iterator

import numpy as np

LONGEST_GAP = 1 << 20  # Turns.
JITTER = 0.25  # Of a step, by which rounding may move a time that is written with few digits.


def with_gaps(pieces: Iterable[tuple[np.ndarray, np.ndarray]], counts_turns: bool) -> Iterator[np.ndarray]:
    """From values and their counts, the values with NaN for the turns that the counts skip."""
    step, previous = None, np.nan
    for values, counts in pieces:
        if step is None:
            steps = np.diff(counts)[np.isfinite(np.diff(counts))]
            usual = np.median(steps) if len(steps) else 1.0
            even = np.abs(steps - usual) < JITTER * usual
            if counts_turns and usual != 1:
                raise ValueError(f"its turn numbers go up by {usual:g} a line; give each turn once, in order")
            step = 1.0 if counts_turns else steps[even].mean() if even.sum() > 0.9 * len(steps) else np.nan
        # How far each count is ahead of its line. One that is missing is as far ahead as the one before.
        ahead = np.r_[previous, counts / step - np.arange(1, len(counts) + 1)]
        ahead = ahead[np.maximum.accumulate(np.where(np.isfinite(ahead), np.arange(len(ahead)), 0))]
        skipped, previous = np.rint(np.diff(ahead)), ahead[-1] + len(counts)
        # A counter that starts again, or leaps, says nothing about what is missing.
        places = np.cumsum(np.where((skipped > 0) & (skipped < LONGEST_GAP), skipped + 1, 1).astype(int))
        if places[-1] > len(places) + 4 * LONGEST_GAP:
            raise ValueError("most of its turns are missing")
        filled = np.full(places[-1], np.nan)
        filled[places - 1] = values
        yield filled


def without_sum(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Leave out a last row that has no label, but is the sum of those above it."""
    total, largest, count, last = 0.0, 0.0, 0, None
    for piece in pieces:
        above, last = piece[:-1] if last is None else np.concatenate([last, piece[:-1]]), piece[-1:]
        known = np.where(np.isfinite(above), above, 0)
        total, count = total + known.sum(axis=0), count + len(above)
        largest = np.maximum(largest, np.abs(known).max(axis=0, initial=0))
        yield above
    if last is None:
        return
    is_sum = count > 2 and np.allclose(last, total, rtol=1e-5, atol=1e-9 * largest)
    # Small whole counts add up to the next one by chance.
    if not (is_sum and ((last % 1 != 0) | (np.abs(last) > largest)).any()):
        yield last
