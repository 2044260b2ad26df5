"""How often the default estimate answers, how right it is, and how honest its sigma, by family of signals.

    python -m benchmarks.tune_campaign [--records N] [--seed S] [--method M] [--list-misses] [FAMILY ...]

Answered: the records with a tune, of those in which an FFT's highest bin is right.
Of the bound: the rms of the last answer's error over the Cramér-Rao bound.
Of nafflib's: the geometric mean of that error over nafflib's.
Development used seeds below 7000.
"""

import argparse
import zlib
from dataclasses import replace
from importlib import import_module

import numpy as np

from benchmarks.tune_campaign.scoring import figures, score

GROUPS = ("coherent", "noise_driven")  # Modules of this package.
FORMATS = {"Records": "{:,}", "Of the bound": "{:.2f}", "Of nafflib's": "{:.2f}", "CPU ms": "{:.0f}"}


def families(wanted=()):
    return {
        name: family
        for group in GROUPS
        for name, family in import_module(f"{__package__}.{group}").FAMILIES.items()
        if not wanted or name in wanted or group in wanted
    }


def draw(name, seed, number, method="auto"):
    """Any one record of the campaign."""
    record = families()[name](np.random.default_rng([seed, zlib.crc32(name.encode()), number]))
    return replace(record, options=record.options | {"method": method})


def row(name, scores):
    cells = [
        "" if np.isnan(value) else FORMATS.get(column, "{:.2%}").format(value)
        for column, value in figures(scores).items()
    ]
    return f"| {name} | {' | '.join(cells)} |"


def list_misses(name, scores):
    for number, one in enumerate(scores):
        worst = np.abs(one.pulls).max(initial=0)
        is_poor = abs(one.last_error) > 5 * one.bound
        if not worst < 5 or is_poor or one.beamless_answers or (one.fft_is_right and not len(one.pulls)):
            print(f"  {name} {number}: {len(one.pulls)} answers, {worst:.1f}σ, {one.beamless_answers} false")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--records", type=int, default=120, help="in each family")
    parser.add_argument("--seed", type=int, default=7000)
    parser.add_argument("--list-misses", action="store_true")
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    everything = []
    for name in families(arguments.families):
        scores = [
            score(draw(name, arguments.seed, n, arguments.method), with_naff=True)
            for n in range(arguments.records)
        ]
        if not everything:
            columns = figures(scores)
            print(f"| Family | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
        print(row(name, scores), flush=True)
        if arguments.list_misses:
            list_misses(name, scores)
        everything += scores
    print(row("All", everything))


if __name__ == "__main__":
    main()
