"""Whether the magnet fit is ever confidently wrong, on random rings and model files that MAD-X judges.

    python -m benchmarks.magnet_campaign [--cases N] [--seed S]

The cases have the seeds S to S + N - 1. Each must end with its claims holding, or with a refusal that names
the true cause; those that don't are listed. Development used seeds below 10,000, and from 200,000 to 300,999.
"""

import argparse

import numpy as np
from cpymad.madx import Madx

from benchmarks.magnet_campaign.judging import run_case
from betatron.arrays import rms

# MAD-X forgets no ring, and slows down with them.
CASES_PER_PROCESS = 25
CLAIMS = {
    "errors": "Each magnet's error",
    "beta": "Beta at each BPM",
    "beating": "The rms beating",
    "corrected": "The same after the correction, applied in MAD-X",
    "files": "Beta with `errors.tfs` loaded in MAD-X",
}


def run(seeds):
    for start in range(0, len(seeds), CASES_PER_PROCESS):
        with Madx(stdout=False, stderr=False) as madx:
            for seed in seeds[start : start + CASES_PER_PROCESS]:
                outcome = run_case(madx, seed)
                if outcome.worst > 5 or (outcome.refusal and not outcome.names_its_cause):
                    print(outcome, flush=True)
                yield outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=400_000)
    options = parser.parse_args()
    print_tables(list(run(range(options.seed, options.seed + options.cases))))


def print_tables(outcomes):
    print("\n| Files | Cases | Fitted | Refused with the true cause | Refused otherwise | Beyond 5σ |")
    print("|---|---|---|---|---|---|")
    for title, sound in (("Sound", True), ("Spoiled, or lacking what the ring needs", False)):
        some = [one for one in outcomes if one.is_sound == sound]
        refused, named = sum(bool(one.refusal) for one in some), sum(one.names_its_cause for one in some)
        counts = len(some), len(some) - refused, named, refused - named, sum(one.worst > 5 for one in some)
        print(f"| {title} | {' | '.join(map(str, counts))} |")
    print("\n| Claim | Claims | rms pull | Within 3σ | Largest |\n|---|---|---|---|---|")
    for kind, title in CLAIMS.items():
        pulls = np.abs(np.concatenate([[], *(one.pulls.get(kind, []) for one in outcomes)]))
        if len(pulls):
            spread = f"{rms(pulls):.2f} | {np.mean(pulls < 3):.2%} | {pulls.max():.1f}"
            print(f"| {title} | {len(pulls):,} | {spread} |")


if __name__ == "__main__":
    main()
