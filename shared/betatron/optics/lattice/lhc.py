"""What the names of the LHC and the HL-LHC say: the beam, each magnet's circuits, and which are trims."""

import re
from collections.abc import Sequence

import numpy as np

from betatron.arrays import Floats
from betatron.optics.lattice.circuits import Circuits, Wires
from betatron.optics.lattice.ring import Ring

ARC_TRIMS = re.compile(r"kqt[fd]\.a\d\db\d")
SKEW = re.compile(r"kqs(x\d?)?\.[alr]\d+(b[12])?")
_MAGNET = re.compile(r"(MQ[A-Z]*)\.([A-Z]?)(\d{1,2})([LR])(\d)(?:\.B([12]))?")
_TUNE_TRIM = re.compile(r"MQT\.(1[4-9]|[2-9]\d)[LR]")


def beam_number(ring: Ring) -> int | None:
    """1 or 2, if most of the ring's BPMs have names that end in .B1 or .B2."""
    names = ring.names[ring.bpms]
    return next((n for n in (1, 2) if 2 * np.char.endswith(names, f".B{n}").sum() > len(names)), None)


def in_other_beam(name: str) -> str:
    """The name that an element or a circuit has in the other beam."""
    return re.sub(r"(?<=[Bb])[12]$", lambda match: str(3 - int(match[0])), name)


def is_shared(circuit: str) -> bool:
    """Whether the name is that of a triplet's, an arc's or a warm circuit, or of a triplet's magnet."""
    return bool(re.fullmatch(r"kt?qx.*|kq[fd]\.a\d\d|kqt\d\.[lr]\d|kq\d\.lr\d|MQX[A-Z]*\.\w+", circuit))


def named_circuits(rings: Sequence[Ring]) -> Circuits:
    """The circuits that the thick magnets' names imply. Other rings have none."""
    return Circuits.wired(rings, [_wires(ring) for ring in rings])


def usual_correctors(circuits: Circuits) -> Circuits:
    """Each beam's matching and trim circuits. With both beams measured, also the trims that they share."""
    shared = r"|ktqx\d\..*|kqx[123].*|kqt\d\.[lr]\d|kq\d\.lr\d" if len(circuits.effects) == 2 else ""
    return circuits.only(filter(re.compile(rf"kq.*b[12]{shared}").fullmatch, circuits.names))


def tune_trims(ring: Ring) -> Floats:
    """(2, nodes): d(k1l) of a lattice's tune knobs, else the LHC's, else all focusing and other magnets."""
    if "TRIM1" in ring.elements:
        trims = np.nan_to_num([ring.elements[knob].to_numpy(float)[ring.rows] for knob in ("TRIM1", "TRIM2")])
        trims *= ring.polarity * ring.direction
    else:
        names = ring.names.tolist()
        main = np.array([_main_strength(ring, name) if _TUNE_TRIM.match(name) else 0 for name in names])
        trims = np.array([main > 0, main < 0]) * ring.length
    return trims if trims.any(axis=1).all() else np.array([ring.k1l.clip(min=0), ring.k1l.clip(max=0)])


def _wires(ring: Ring) -> Wires:
    # By the names, not by `bv`: the reflected beam 2 of lhcb4.seq has bv = 1, and feels the same fields.
    sign = -1 if beam_number(ring) == 2 else ring.direction
    return {
        (circuit, node): sign * factor * ring.length[node]
        for node in np.flatnonzero(ring.length).tolist()
        if (match := _MAGNET.fullmatch(ring.names[node]))
        for circuit, factor in _factors(match, _main_strength(ring, match[0]) > 0).items()
    }


def _main_strength(ring: Ring, name: str) -> float:
    """The k1l of the arc quadrupole of this name, or of the one beside this trim. Its sign says F or D."""
    node = ring.node_of.get(name.replace("MQT.", "MQ."))
    return 0.0 if node is None else float(ring.k1l[node])


def _factors(name: re.Match[str], focuses: bool) -> dict[str, float]:
    """d(k1) / d(variable) for each of a magnet's circuits, as lhc.seq has them."""
    kind, part, cell, side, point, beam = (group or "" for group in name.groups())
    place = f"{side}{point}".lower()
    if kind in ("MQXA", "MQXB"):
        factor = -1.0 if cell == "2" else 1.0
        return {f"kqx.{place}": factor} | ({} if cell == "3" else {f"ktqx{cell}.{place}": factor})
    if kind in ("MQXFA", "MQXFB"):
        return {f"kqx2{part.lower()}.{place}": -1.0} if cell == "2" else {f"kqx{cell}.{place}": 1.0}
    if kind == "MQWA":
        return {f"kq{cell}.lr{point}": 1.0 if side == "L" else -1.0}
    first = int(point) if side == "R" else (int(point) - 2) % 8 + 1
    arc, polarity = f"a{first}{first % 8 + 1}", "f" if focuses else "d"
    if kind == "MQ":
        # The two apertures of a main quadrupole are in different circuits, so both beams share each.
        circuit = f"kq{polarity}.{arc}"
    elif kind == "MQWB":
        circuit = f"kqt{cell}.{place}"
    elif kind == "MQT":
        circuit = f"kqt{cell}.{place}b{beam}" if int(cell) <= 13 else f"kqt{polarity}.{arc}b{beam}"
    elif kind.startswith(("MQM", "MQY", "MQTL")):
        circuit = f"kq{'tl' if kind == 'MQTLI' else ''}{cell}.{place}b{beam}"
    else:
        return {}
    return {circuit: -1.0 if beam == "2" else 1.0} if beam else {}
