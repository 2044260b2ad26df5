"""MAD-X files as people write them for small rings."""

# A line that repeats its names, with combined-function bends, ending as a job does.
SMALL_RING = """
qf: quadrupole, l=0.5, k1=0.61; qd: quadrupole, l=0.5, k1=-0.58; sf: sextupole, l=0.2, k2=1.5;
b: sbend, l=2, angle=twopi/16, k1=-0.01, e1=0.1, e2=0.15;
d: drift, l=0.5; bpm: monitor;
cell: line=(qf, d, bpm, sf, b, d, qd, d, bpm, b, d);
ring: line=(8*cell);
beam, particle=electron, energy=3;
use, period=ring;
twiss, file="ring.tfs";
stop;
"""

# Thin lenses, BPMs of one plane each, and no `beam` or `use`.
THIN_RING = """
qf: multipole, knl={0, 0.2}; qd: multipole, knl={0, -0.21}; b: sbend, l=1, angle=0.1;
bph: hmonitor; bpv: vmonitor;
cell: sequence, l=10; qf, at=0.5; bph, at=1; b, at=3; qd, at=5.5; bpv, at=6; endsequence;
ring: sequence, l=70, refer=entry;
cell, at=0; cell, at=10; cell, at=20; cell, at=30; cell, at=40; cell, at=50; cell, at=60;
endsequence;
"""
