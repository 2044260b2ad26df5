"""`BaggedRidge` against scikit-learn's `BaggingRegressor(Ridge())`, on simulated machines of the 2016 LHC.

Both get the same arrays and the same threads. The argument is the number of samples; the paper's is 80,000.
"""

import sys
import time

from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge

import betatron
from benchmarks.optics_support import LATTICE
from betatron.optics.learning.ridge import BaggedRidge
from betatron.optics.simulation.dataset import Dataset
from betatron.papers.magnet_regression.scores import ALL, ARCS, TRIPLETS, magnet_scores
from betatron.papers.magnet_regression.training import split


def main(samples=80_000):
    made = betatron.run("simulate.optics", model=[LATTICE], samples=samples, seed=1)
    dataset = Dataset(made.folder)
    training, test = split(dataset)
    x, y, times = dataset.measured(training), dataset.errors(training), []
    plain = BaggingRegressor(Ridge(1e-3), n_estimators=10, max_samples=0.8, random_state=0)
    for model in (BaggedRidge(), plain):
        wall, cpu = time.perf_counter(), time.process_time()
        model.fit(x, y)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        scores = magnet_scores(dataset.targets, dataset.errors(test), model.predict(dataset.measured(test)))
        r2 = ", ".join(f"{one.group}: {one.r2:.4f}" for one in scores if one.group in (ALL, TRIPLETS, ARCS))
        print(
            "{}: {:.1f} s, {:.1f} s of CPU; R² of {}".format(type(model).__name__, *times[-1], r2), flush=True
        )
    wall, cpu = (theirs / ours for ours, theirs in zip(*times, strict=True))
    print(f"{wall:.1f} times faster, {cpu:.1f} times in CPU time (target 5)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
