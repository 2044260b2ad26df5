"""What the optics benchmarks share."""

import time
from contextlib import contextmanager

from betatron.optics.madx.sources import find_source

LATTICE = "lhc-2016-40cm"


def best_seconds(run, repeats=5, clock=time.process_time):
    """The shortest of several runs, so that compiling and other processes don't count."""
    times = []
    for _ in range(repeats):
        start = clock()
        run()
        times.append(clock() - start)
    return min(times)


@contextmanager
def plain_madx():
    """Beam 1 in cpymad, in this process, as a user's own script would have it."""
    from cpymad import libmadx
    from cpymad.madx import Madx

    source = find_source(LATTICE)
    madx, beam = Madx(libmadx=libmadx), source.recipe.beams[0]
    madx.input('option, -echo, -info, -warn; assign, echo="/dev/null";')
    for name in source.recipe.files:
        madx.call(str(source.files[name]))
    madx.globals.update(source.recipe.settings)
    madx.input(f"beam, sequence=lhcb1, particle=proton, energy={source.recipe.energy};")
    madx.input(f"seqedit, sequence=lhcb1; flatten; cycle, start={beam.start}; endedit; use, sequence=lhcb1;")
    madx.input("match; global, sequence=lhcb1, q1={}, q2={};".format(*beam.tunes))
    madx.input("vary, name=kqtf.b1; vary, name=kqtd.b1; lmdif, tolerance=1e-10; endmatch;")
    yield madx
