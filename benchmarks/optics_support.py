"""What the optics benchmarks share."""

import time

LATTICE = "lhc-2016-40cm"


def best_seconds(run, repeats=5, clock=time.process_time):
    """The shortest of several runs, so that compiling and other processes don't count."""
    times = []
    for _ in range(repeats):
        start = clock()
        run()
        times.append(clock() - start)
    return min(times)
