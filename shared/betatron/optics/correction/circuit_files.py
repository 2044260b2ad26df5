"""Files that choose or wire circuits, and files of changes to them."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.errors import InputError
from betatron.files.tfs import read_text, table_from
from betatron.optics.correction.omc3_lists import CorrectorLists
from betatron.optics.lattice.circuits import Circuits, Wires, upright
from betatron.optics.lattice.lhc import SKEW, in_other_beam
from betatron.optics.lattice.madx.scripts import ELEMENT, VARIABLE, error_statements
from betatron.optics.lattice.ring import Ring, whole_magnet
from betatron.optics.linear.strengths import Strengths

MAX_CORRECTORS = 4000
# A file, or a DataFrame with its columns.
GivenTable: TypeAlias = str | os.PathLike[str] | pd.DataFrame
# How omc3 and betatron name and head the negative of a correction.
_FOR_THE_MODEL = "changeparameters_iter.madx", r"(?im)^\s*!.*\bmatch (the )?model to\b"
# These match text that has lost its spaces and capitals.
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_CHANGE = re.compile(rf"({VARIABLE})=\1([+-])\(?({_NUMBER})\)?")
_MAGNET_CHANGE = re.compile(
    rf"select,flag=error,clear;select,flag=error,range=({ELEMENT});efcomp,dkn={{0,({_NUMBER})}}"
    rf"(?:,dks={{0,{_NUMBER}}})?;"
)


def read_circuits(
    sources: Sequence[GivenTable], known: Circuits, rings: Sequence[Ring], lists: Sequence[str] = ()
) -> Circuits:
    """The circuits that these files choose from the `known` ones, or wire. The tightest limit counts.

    `lists` names those to take from omc3's JSON files.
    """
    wires: list[Wires] = [{} for _ in rings]
    limits: dict[str, float] = {}
    opened = [(source, *_opened(source, "circuits", "a list of circuits")) for source in sources]
    by_omc3 = {path: text for _, path, text in opened if text and text.lstrip().startswith(("{", "["))}
    corrector_lists = CorrectorLists(by_omc3, lists)
    for source, path, _ in opened:
        if path in by_omc3:
            if (names := corrector_lists.chosen(path, known, rings)) is None:
                continue
            rows, wiring = [(name, np.nan) for name in names], known
        else:
            rows, wiring = _read_choice(source, path, known, rings)
        if not (chosen := wiring.only(name for name, _ in rows)):
            raise InputError(
                f"{path}: names no circuit of this model; give a table of CIRCUIT, NAME and FACTOR"
            )
        wires = [new | earlier for new, earlier in zip(chosen.wires(), wires, strict=True)]
        for name, limit in rows:
            limits[name] = np.fmin(limit, limits.get(name, np.nan))
    circuits = Circuits.wired(rings, wires).only(limits)
    if len(circuits) > MAX_CORRECTORS:
        raise InputError(f"{path}: a correction can use at most {MAX_CORRECTORS} circuits")
    return replace(circuits, limits=np.array([limits[name] for name in circuits.names]))


def read_changes(source: GivenTable, circuits: Circuits) -> Floats:
    """The change of each of the circuits, from a correction's script or a table of NAME and DELTA."""
    path, text = _opened(source, "applied", "a correction")
    if text is None or re.search(r"^[ \t]*\$", text, re.M):
        table = table_from(source, path.name, ["DELTA"])
        column = next((one for one in table.columns if one.endswith("NAME")), table.columns[0])
        given = table.having_only([column, "DELTA", "LIMIT"]).names(column)
        # A table doesn't say whether a name is a variable's or a magnet's. The variable goes first.
        names = [name if _unknown([name.lower()], circuits) else name.lower() for name in given]
        changes = list(zip(names, table.numbers("DELTA"), strict=True))
    elif path.name.lower() == _FOR_THE_MODEL[0] or re.search(_FOR_THE_MODEL[1], text):
        raise InputError(
            f"{path}: by its name or heading, it matches the model to the machine, and so is the negative of "
            "the correction; give the one that went into the machine, changeparameters_iter_correct.madx"
        )
    else:
        changes = _changes_in_script(path, text)
    if not changes or not np.isfinite([change for _, change in changes]).all():
        raise InputError(f"{path}: must hold changes of strength, all of them numbers")
    if unknown := _unknown((name for name, _ in changes), circuits):
        raise InputError(
            f"{path}: {unknown[0][:60]} is no circuit of the model; give its magnets in `circuits`"
        )
    total = np.zeros(len(circuits))
    for name, change in changes:
        if name in circuits.column_of:
            total[circuits.column_of[name]] += change
    return total


def changes_as_script(
    circuits: Circuits, changes: Floats, rings: Sequence[Ring], is_skew: bool = False
) -> list[str]:
    """MAD-X statements, which `read_changes` reads back. Those for variables are in omc3's form."""
    if circuits.are_magnets:
        normal: dict[str, float] = {}
        skew: dict[str, float] = {}
        for ring, effects in zip(rings, circuits.effects, strict=True):
            seen = effects @ changes
            errors = ring.in_sequence(Strengths(0 * seen, seen) if is_skew else Strengths(seen))
            for node in np.flatnonzero(seen):
                normal[ring.names[node]], skew[ring.names[node]] = errors.k1l[node], errors.skew[node]
        return error_statements(normal, skew)
    # Optics files define one triplet by its mirror image. This unties them before either changes.
    untying = [f"{name} = {name} +0;" for name in circuits.names if name.startswith(("kqx", "ktqx", "kqsx"))]
    rows = zip(circuits.names, changes, strict=True)
    return untying + [f"{name} = {name} {change:+.9e};" for name, change in rows]


def _opened(source: GivenTable, option: str, what: str) -> tuple[Path, str | None]:
    """What messages call it, and its text if it is a file."""
    if isinstance(source, pd.DataFrame):
        return Path(option), None
    return Path(source), read_text(Path(source), what)


def _read_choice(
    source: GivenTable, path: Path, known: Circuits, rings: Sequence[Ring]
) -> tuple[list[tuple[str, float]], Circuits]:
    """Each row's circuit and limit, and the wiring to find them in."""
    table = table_from(source, path.name, ["CIRCUIT"]).having_only(["CIRCUIT", "NAME", "FACTOR", "LIMIT"])
    names = [name.lower() for name in table.names("CIRCUIT")]
    if invalid := [name for name in names if not re.fullmatch(VARIABLE, name)]:
        raise InputError(f"{path}: {invalid[0][:60]!r} is not a MAD-X variable")
    if "NAME" in table or "FACTOR" in table:
        magnets, factors = table.having(["NAME"]).names("NAME"), table.numbers("FACTOR", default=1)
        if np.isnan(factors).any():
            raise InputError(f"{path}: every FACTOR must be a number")
        _check_upright(path, magnets, rings)
        wiring: dict[tuple[str, str], float] = {}
        for name, magnet, factor in zip(names, magnets, factors, strict=True):
            if wiring.setdefault((name, magnet), factor) != factor:
                raise InputError(f"{path}: {magnet[:60]} has two factors in {name}")
        known = Circuits.wired(rings, [_wires(ring, wiring) for ring in rings])
    elif unknown := _unknown(names, known):
        raise InputError(
            f"{path}: {unknown[0]} is no circuit of this model; give its magnets in a column NAME"
        )
    return list(zip(names, np.abs(table.numbers("LIMIT")), strict=True)), known


def _check_upright(path: Path, magnets: Iterable[str], rings: Sequence[Ring]) -> None:
    beams = [(ring, upright(ring)) for ring in rings]
    for name in magnets:
        nodes = [
            (ring, node, own[node]) for ring, own in beams if (node := ring.node_of.get(name)) is not None
        ]
        if not nodes or any(ring.is_bpm[node] or node in ring.ips for ring, node, _ in nodes):
            raise InputError(f"{path}: {name[:60]} is no quadrupole of this model")
        if not all(is_upright for *_, is_upright in nodes):
            raise InputError(f"{path}: {name[:60]} is a skew quadrupole, which would couple the planes")


def _wires(ring: Ring, factors: dict[tuple[str, str], float]) -> Wires:
    """`factors` are d(k1) / d(variable) in the sequence, or d(k1·l) of a thin lens, by circuit and magnet."""
    return {
        (circuit, node): ring.polarity[node] * factor * (ring.length[node] or 1)
        for (circuit, magnet), factor in factors.items()
        if (node := ring.node_of.get(magnet)) is not None
    }


def _changes_in_script(path: Path, text: str) -> list[tuple[str, float]]:
    script = "".join(re.sub(r"(!|//).*", "", text.lower()).split())
    changes = [(whole_magnet(name.upper()), float(size)) for name, size in _MAGNET_CHANGE.findall(script)]
    for statement in _MAGNET_CHANGE.sub("", script).split(";"):
        if match := _CHANGE.fullmatch(statement):
            changes.append((match[1], float(match[3]) * (1 if match[2] == "+" else -1)))
        elif statement not in ("", "return", "eoption,add=true"):
            raise InputError(f"{path}: {statement[:60]!r} is not a change like kq4.l2b1 = kq4.l2b1 +3e-6;")
    return changes


def _unknown(names: Iterable[str], circuits: Circuits) -> list[str]:
    """Those that aren't wired, but for the LHC's skew circuits and the other beam's, which can't matter."""
    wired = circuits.column_of.keys()
    return [name for name in names if not (SKEW.fullmatch(name) or {name, in_other_beam(name)} & wired)]
