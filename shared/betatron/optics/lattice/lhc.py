"""What the names of the LHC and the HL-LHC say: the beam, the circuits, and which of them may correct."""

import re
from collections.abc import Sequence

import numpy as np

from betatron.arrays import Floats, Mask
from betatron.optics.lattice.circuits import Circuits, Wires, single_magnets
from betatron.optics.lattice.ring import Ring, whole_magnet

ARC_TRIMS = re.compile(r"kqt[fd]\.a\d\db\d")
SKEW = re.compile(r"kqs(x\d?)?\.[alr]\d+(l\d)?(b[12])?")
_MAGNET = re.compile(r"(MQ[A-Z]*)\.([A-Z]?)(\d{1,2})([LR])(\d)(?:\.B([12]))?")
_TUNE_TRIM = re.compile(r"MQT\.(1[4-9]|[2-9]\d)[LR]")
_INSERTION_CELL = r"(?:[1-9]|1[0-3])"
_CIRCUMFERENCE = 26658.883  # m
# Injection has β* of 11 m at IP1 and IP5, and of 6 m in the HL-LHC.
_SQUEEZED_BETA = 5.0  # m
# Quadrupoles whose strength operation has fixed, from omc3's notes on its correctors of 2025.
_IN_DUMP_KICK = r"4L6\.B1|4R6\.B2"
_IN_INJECTION_BUMP = r"5L2\.B1|5R8\.B2"
_IN_TELESCOPE = r"[456][LR][15]\.B[12]"
# In m, for tables without lengths: those of idle magnets can't be seen in the optics.
_SKEW_LENGTHS = {"MQS": 0.32, "MQSX": 0.223, "MQSXF": 0.401}


def beam_number(ring: Ring) -> int | None:
    """1 or 2, if most of the ring's BPMs have names that end in .B1 or .B2."""
    names = ring.names[ring.bpms]
    return next((n for n in (1, 2) if 2 * np.char.endswith(names, f".B{n}").sum() > len(names)), None)


def in_other_beam(name: str) -> str:
    """The name that an element or a circuit has in the other beam."""
    return re.sub(r"(?<=[Bb])[12]$", lambda match: str(3 - int(match[0])), name)


def magnets_of_both_beams(rings: Sequence[Ring]) -> list[str]:
    """The names of these rings' magnets, idle ones too, and those that they have in the other beam."""
    names = single_magnets(rings).names
    return [*names, *map(in_other_beam, names)]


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


def skew_circuits(rings: Sequence[Ring]) -> Circuits:
    """The skew circuits that the magnets' names imply. Their `effects` are on k1sl."""
    return Circuits.wired(rings, [_skew_wires(ring) for ring in rings])


def is_squeezed(ring: Ring) -> bool | None:
    """Whether β* at IP1 or IP5 is below that of injection. None if the ring isn't the LHC.

    Anywhere in the drift around an IP, β* = β / (1 + α²). The header ENERGY can't tell: omc3's
    models of squeezed optics may say 450 GeV.
    """
    if abs(ring.s[-1] / _CIRCUMFERENCE - 1) > 1e-3:
        return None
    rows = ring.elements.iloc[ring.rows[_named(ring, r"IP[15]|BPM\w*\.1[LR][15]\.B[12]")]]
    waists = [rows["BET" + plane] / (1 + rows["ALF" + plane] ** 2) for plane in "XY"]
    return bool((np.array(waists) < _SQUEEZED_BETA).any())


def reserved(ring: Ring) -> Mask:
    """The nodes that the LHC's operation keeps out of corrections, in this optics. Other rings have none."""
    if (squeezed := is_squeezed(ring)) is None:
        return np.zeros(len(ring.s), bool)
    places = f"{_IN_DUMP_KICK}|{_IN_TELESCOPE if squeezed else _IN_INJECTION_BUMP}"
    return _named(ring, rf"MQ[A-Z]*\.[A-Z]?(?:{places})")


def known_trims(ring: Ring) -> Mask:
    """The nodes that may be idle and still serve as upright trims: a lattice's tune knobs, and the LHC's."""
    in_knobs = ring.elements.filter(["TRIM1", "TRIM2"]).any(axis=1).to_numpy(bool)[ring.rows]
    return in_knobs | _named(ring, r"MQ(?:T[A-Z]*|WB)\.[A-Z]?\d+[LR]\d\.B[12]")


def insertion(ring: Ring, name: str) -> Mask:
    """The quadrupoles up to Q13 on both sides of IR5, say, or IP5. Any other name has none."""
    if not (point := re.fullmatch(r"I[RP]([1-8])", name)):
        return np.zeros(len(ring.s), bool)
    return _named(ring, rf"MQ[A-Z]*\.[A-Z]?{_INSERTION_CELL}[LR]{point[1]}(?:\.B[12])?")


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


def _named(ring: Ring, pattern: str) -> Mask:
    matches = re.compile(pattern).fullmatch
    return np.array([matches(whole_magnet(name)) is not None for name in ring.names.tolist()])


def _sign(ring: Ring) -> int:
    """From a strength in lhc.seq to the one that the beam sees."""
    # By the names, not by `bv`: the reflected beam 2 of lhcb4.seq has bv = 1, and feels the same fields.
    return -1 if beam_number(ring) == 2 else ring.direction


def _arc(side: str, point: str) -> tuple[int, str]:
    """The point at which the arc on this side of a point begins, and its name in circuits."""
    first = int(point) if side == "R" else (int(point) - 2) % 8 + 1
    return first, f"a{first}{first % 8 + 1}"


def _skew_wires(ring: Ring) -> Wires:
    wires, sign = {}, _sign(ring)
    for node, name in enumerate(ring.names.tolist()):
        if (match := _MAGNET.fullmatch(name)) and match[1] in _SKEW_LENGTHS:
            kind, _, _, side, point, beam = match.groups()
            place, (first, arc) = f"{side}{point}".lower(), _arc(side, point)
            # In every other arc, the pairs at both ends are in series.
            circuit = f"kqs.{arc if beam and first % 2 != int(beam) % 2 else place}b{beam}"
            size = sign * (-1 if beam == "2" else 1) * (ring.length[node] or _SKEW_LENGTHS[kind])
            wires[circuit if kind == "MQS" else f"kqsx3.{place}", node] = size
    return wires


def _wires(ring: Ring) -> Wires:
    sign = _sign(ring)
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
    arc, polarity = _arc(side, point)[1], "f" if focuses else "d"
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
