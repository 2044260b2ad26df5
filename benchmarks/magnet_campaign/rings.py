"""Random rings as MAD-X text, and the machines that errors make of them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from cpymad.madx import TwissFailed

from betatron.files.tfs import write_table

COLUMNS = (
    "name", "keyword", "s", "l", "angle", "e1", "e2", "tilt", "k1l", "k1sl", "ksi", "k2l",
    "betx", "alfx", "mux", "bety", "alfy", "muy", "dx", "dpx", "dy", "dpy", "r11", "r12", "r21", "r22",
)  # fmt: skip
# How often a ring has each of these.
TRAITS = {
    "thin": 0.15, "sliced": 0.1, "gradient bends": 0.3, "edges": 0.4, "rbends": 0.2, "touching bends": 0.2,
    "turned quadrupoles": 0.2, "idle skews": 0.2, "skews": 0.08, "rolls": 0.06, "solenoid": 0.08,
    "vertical bends": 0.06, "low energy": 0.3, "backwards": 0.3, "repeated names": 0.2, "trims": 0.25,
    "one-plane BPMs": 0.15, "instruments": 0.1, "thick BPMs": 0.15, "own errors": 0.08,
}  # fmt: skip
# In cells. Few rings are larger, and none of them needs `efcomp`, whose time grows as the square of the ring.
LARGE = 33
COUPLING = {"skews", "rolls", "solenoid"}


@dataclass
class Design:
    """`text` defines the sequence `name`, and `own_errors` is to be run after each `use`."""

    name: str
    traits: set[str]
    text: str = ""
    own_errors: str = ""
    direction: int = 1
    table: pd.DataFrame = field(default_factory=pd.DataFrame)

    def use(self, madx):
        madx.input(f"use, sequence={self.name}; {self.own_errors}")


def twiss(madx, centre=False):
    """By numbered name, or None if the ring is unstable."""
    try:
        found = madx.twiss(centre=centre)
    except TwissFailed:
        return None
    columns = {column.upper(): found[column] for column in COLUMNS}
    for column in ("NAME", "KEYWORD"):
        columns[column] = [text.partition(":")[0].upper() for text in columns[column]]
    uses, index = Counter(), []
    for name in columns["NAME"]:
        uses[name] += 1
        index.append(name if uses[name] == 1 else f"{name}[{uses[name]}]")
    return pd.DataFrame(columns, index)


def gradient_errors(table, relative, direction):
    """Statements that add these relative errors, by row, to the magnets of a twiss table."""
    sizes = table.loc[relative.index, ["K1L", "K1SL"]].mul(direction * relative, axis=0)
    return "eoption, add=true;" + "".join(
        f"select, flag=error, clear; select, flag=error, range={name}{'' if name.endswith(']') else '[1]'};"
        f"efcomp, dkn={{0, {normal!r}}}, dks={{0, {skew!r}}};\n"
        for name, normal, skew in sizes.itertuples()
    )


def spoil(madx, design, relative, scratch):
    """Use the design with these further relative errors, by row."""
    design.use(madx)
    if design.traits & {"repeated names", "own errors"}:
        madx.input(gradient_errors(design.table, relative, design.direction))
        return
    sizes = design.table.loc[relative.index, ["K1L", "K1SL"]].mul(design.direction * relative, axis=0)
    table = {"NAME": sizes.index, "K0L": 0 * relative, "K0SL": 0 * relative, **sizes}
    write_table(scratch / "true.tfs", table, TYPE="EFIELD")
    madx.input(f'readmytable, file="{scratch}/true.tfs", table=spoiled; seterr, table=spoiled;')


def clear_of_resonances(table, coupled, margin):
    if table is None or not min(table["BETX"].min(), table["BETY"].min()) > 0:
        return False
    qx, qy = table["MUX"].iloc[-1], table["MUY"].iloc[-1]
    lines = np.array([2 * qx, 2 * qy, *([2 * (qx - qy), qx + qy] if coupled else [])])
    return np.abs(lines - lines.round()).min() > 2 * margin


def draw_design(madx, rng, label, traits=None, cells=None):
    """A stable ring of 8 to 1,000 BPMs, most often a small one. MAD-X is left using it."""
    if traits is None:
        traits = {name for name, share in TRAITS.items() if rng.random() < share}
    cells = cells or int(np.exp(rng.uniform(*np.log((LARGE, 501) if rng.random() < 0.02 else (4, LARGE)))))
    if cells > LARGE:
        traits = traits - {"repeated names", "own errors"}
    if "one-plane BPMs" in traits:
        cells = max(cells, 8)
    for attempt in range(200):
        design = Design(f"ring{label}_{attempt}", traits, direction=-1 if "backwards" in traits else 1)
        design.text = _Layout(design, rng, cells + attempt // 5).text()
        madx.input(design.text)
        design.use(madx)
        design.table = twiss(madx)
        if design.table is not None and "own errors" in traits:
            magnets = design.table.index[design.table["K1L"] != 0]
            errors = pd.Series(rng.normal(0, 2e-3, len(magnets)), magnets)
            design.own_errors = gradient_errors(design.table, errors, design.direction)
            design.use(madx)
            design.table = twiss(madx)
        if clear_of_resonances(design.table, traits & COUPLING, 0.07):
            return design
    raise RuntimeError(f"no stable ring with {traits}")


class _Layout:
    """Each half cell has a quadrupole, a BPM, a place for a corrector, and a bend."""

    def __init__(self, design, rng, cells):
        self.design, self.has, self.rng, self.cells, self.bv = (
            design,
            design.traits.__contains__,
            rng,
            cells,
            design.direction,
        )
        self.half = np.exp(rng.uniform(np.log(4), np.log(40)))
        self.focusing = 2 * np.sin(np.radians(rng.uniform(50, 105, 2)) / 2) / self.half
        self.focusing[1] = -(0.7 * self.focusing[0] + 0.3 * self.focusing[1])
        self.in_bends = rng.uniform(0.1, 0.8) * self.has("gradient bends")
        self.quadrupole_length, self.angle = rng.uniform(0.03, 0.15) * self.half, np.pi / cells
        self.faces = rng.uniform(-0.2, 0.7, 2) * min(self.angle * rng.uniform(1, 2), 0.5) * self.has("edges")
        self.fringe = rng.choice([0, 0.5]) * self.has("edges")
        self.definitions, self.places = {}, []

    def text(self):
        special = dict(zip(self.rng.permutation(2 * self.cells), self._correctors(), strict=False))
        for number in range(2 * self.cells):
            start, letter = number * self.half, "fd"[number % 2]
            self._quadrupole(f"q{letter}", number, start + 0.1 * self.half)
            self._bpm(number, start + 0.2 * self.half)
            if number in special:
                self._place(special[number][0], number, special[number][1], start + 0.28 * self.half)
            self._bend(f"b{letter}", number, start + 0.65 * self.half)
        name, energy = self.design.name, 1.1 if self.has("low energy") else 450
        lines = [f"{element}: {text};" for element, text in self.definitions.items()]
        lines += [f"{name}: sequence, l={2 * self.cells * self.half};"]
        lines += [f"{element}, at={at:.12g};" for element, at in self.places]
        beam = f"beam, sequence={name}, particle=proton, energy={energy}, bv={self.bv};"
        return "\n".join([*lines, "endsequence;", beam, ""])

    def _place(self, kind, number, definition, at, part="", repeats=False):
        """Names are unique to the ring, since one MAD-X holds many rings."""
        tag = self.design.name.removeprefix("ring")
        name = f"{kind}{'' if repeats and self.has('repeated names') else number}.{tag}{part}"
        self.definitions.setdefault(name, definition)
        self.places.append((name, at))

    def _quadrupole(self, kind, number, at):
        k1l = self.bv * (1 - self.in_bends) * self.focusing[number % 2] * self.rng.normal(1, 0.02)
        tilt = self.rng.normal(0, 0.03 / self.cells**0.5) * self.has("rolls")
        if self.has("turned quadrupoles") and number % 2:
            k1l, tilt = -k1l, tilt + np.pi / 2
        length = self.quadrupole_length
        if self.has("sliced"):
            for part in (1, 2, 3):
                lens = f"multipole, knl={{0, {k1l / 3}}}, tilt={tilt}"
                self._place(kind, number, lens, at + (part - 2) * 0.375 * length, f"..{part}")
        elif self.has("thin"):
            self._place(kind, number, f"multipole, knl={{0, {k1l}}}, tilt={tilt}", at, repeats=True)
        else:
            self._place(
                kind, number, f"quadrupole, l={length}, k1={k1l / length}, tilt={tilt}", at, repeats=True
            )

    def _bpm(self, number, at):
        keyword = "hv"[number % 2] + "monitor" if self.has("one-plane BPMs") else "monitor"
        keyword = "instrument" if self.has("instruments") and number % 3 == 1 else keyword
        self._place("bpm", number, f"{keyword}, l={0.04 * self.half * self.has('thick BPMs')}", at)

    def _bend(self, kind, number, at):
        length, k1l = 0.5 * self.half, self.bv * self.in_bends * self.focusing[number % 2]
        angle, (e1, e2) = self.bv * self.angle, self.bv * self.faces
        if self.has("sliced"):
            edge = f"dipedge, h={self.angle / length}, fint={self.fringe}, hgap=0.03"
            self._place("entry", number, f"{edge}, e1={self.faces[0]}", at - length / 2)
            for part in (1, 2):
                lens = f"multipole, knl={{{angle / 2}, {k1l / 2}}}, lrad={length / 2}"
                self._place(kind, number, lens, at + (part - 1.5) * length * 2 / 3, f"..{part}")
            self._place("exit", number, f"{edge}, e1={self.faces[1]}", at + length / 2)
            return
        keyword = "rbend" if self.has("rbends") and not self.has("touching bends") else "sbend"
        parts = 2 if self.has("touching bends") else 1
        bend = f"{keyword}, l={length / parts}, angle={angle / parts}, k1={k1l / length}, e1={e1 / parts}"
        bend += f", e2={e2 / parts}, fint={self.fringe}, hgap=0.03"
        for part in range(parts):
            centre = at + (part - (parts - 1) / 2) * length / parts
            self._place(kind + "ab"[part], number, bend, centre, repeats=True)

    def _correctors(self):
        """The kinds and definitions of the elements that only some half cells have."""
        length, rng = 0.06 * self.half, self.rng
        main, found = self.focusing[0] / length, [("sx", f"sextupole, l={length}, k2=0.1")]
        if self.has("idle skews"):
            found += [
                ("qsk", f"quadrupole, l={length}, tilt=pi/4"),
                ("mqs", f"quadrupole, l={length}, k1s=0"),
            ]
        if self.has("skews"):
            one, other = rng.normal(0, 0.04 * main, 2)
            found += [("qsa", f"quadrupole, l={length}, k1s={one}")]
            found += [("qsb", f"quadrupole, l={length}, k1={other}, tilt=pi/4")]
        if self.has("solenoid"):
            found += [("sol", f"solenoid, l={length}, ks={rng.normal(0, 0.1) / length}")]
        if self.has("vertical bends"):
            found += [("bv", f"sbend, l={length}, angle={sign * 0.02}, tilt=pi/2") for sign in (1, -1)]
        if self.has("trims"):
            found += [
                ("qt", f"quadrupole, l={length}, k1={rng.normal(0, size * main)}") for size in (0, 0.02, 0.1)
            ]
        return found
