"""Power circuits: which magnets each strength variable drives."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.errors import InputError, reading
from betatron.optics.ring import Floats, Ring
from betatron.optics.tables import numbers, read_table, read_text

# A wiring is a table with a row for each magnet of each circuit. FACTOR is d(k1) / d(variable), or
# d(k1·l) for a thin lens, in the sign of the MAD-X sequence. LIMIT bounds a correction; NaN is the default.
WIRING_COLUMNS = ["CIRCUIT", "NAME", "FACTOR", "LIMIT"]
ARC_TRIMS = r"kqt[fd]\.a\d\db\d"

# Variables end up in MAD-X scripts, so they can't hold anything that ends a statement.
_VARIABLE = r"[a-z][a-z0-9_.]{0,47}"
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_LHC_NAME = re.compile(r"(MQ[A-Z]*)\.([A-Z]?)(\d{1,2})([LR])(\d)(?:\.B([12]))?")
_OMC3_CATEGORIES = ("MQM", "MQT", "MQTL", "MQY")


def named_wiring(rings: Sequence[Ring]) -> pd.DataFrame:
    """The circuits that the magnets' names imply, by the LHC's and HL-LHC's conventions. It may be empty."""
    rows = []
    for ring in rings:
        for name in ring.names[ring.length > 0].tolist():
            if match := _LHC_NAME.fullmatch(name):
                circuits = _lhc_circuits(match, _main_strength(ring, name) > 0)
                rows += [(circuit, match[0], factor, np.nan) for circuit, factor in circuits.items()]
    return pd.DataFrame(rows, columns=WIRING_COLUMNS).drop_duplicates(["CIRCUIT", "NAME"])


def circuit_effects(wiring: pd.DataFrame, ring: Ring, circuits: Sequence[str]) -> sparse.csc_array:
    """(nodes, circuits): d(k1l) / d(variable), in the sign that the beam sees."""
    thick = ring.length > 0
    node, column = ring.nodes_named(wiring["NAME"]), pd.Index(circuits).get_indexer(wiring["CIRCUIT"])
    used = (node >= 0) & (column >= 0)
    node, column = node[used], column[used]
    effect = ring.direction * wiring["FACTOR"].to_numpy(float)[used] * np.where(thick, ring.length, 1)[node]
    return sparse.csc_array((effect, (node, column)), shape=(len(thick), len(circuits)))


def tune_trims(ring: Ring) -> Floats:
    """(2, nodes): d(k1l) of a lattice's tune knobs, else the LHC's, else all focusing and other magnets."""
    if "TRIM1" in ring.elements:
        trims = ring.elements[["TRIM1", "TRIM2"]].fillna(0).to_numpy(float)[ring.rows].T
    else:
        is_trim = re.compile(r"MQT\.(1[4-9]|[2-9]\d)[LR]").match
        main = np.array([_main_strength(ring, name) if is_trim(name) else 0 for name in ring.names.tolist()])
        trims = np.array([main > 0, main < 0]) * ring.length
    return trims if trims.any(axis=1).all() else np.array([ring.k1l.clip(min=0), ring.k1l.clip(max=0)])


def read_circuits(path: Path, known: pd.DataFrame, rings: Sequence[Ring]) -> pd.DataFrame:
    """The wiring of the circuits that a file chooses: a table of them, or omc3's JSON lists of names."""
    text = read_text(path, "a list of circuits")
    if text.lstrip().startswith(("{", "[")):
        with reading(path, "omc3's list of correctors"):
            lists = json.loads(text)
            if isinstance(lists, dict):
                usual = [lists[name] for name in _OMC3_CATEGORIES if name in lists]
                lists = [name for names in usual or lists.values() for name in names]
            names = [name.lower() for name in lists]
        return _chosen(path, pd.DataFrame({"CIRCUIT": pd.Series(names, dtype=str)}), known)
    table = read_table(path, ["CIRCUIT"])
    chosen = pd.DataFrame({"CIRCUIT": table["CIRCUIT"].fillna("").astype(str).str.lower()})
    if not (valid := chosen["CIRCUIT"].str.fullmatch(_VARIABLE)).all():
        raise InputError(f"{path}: {chosen['CIRCUIT'][valid.idxmin()][:60]!r} is not a MAD-X variable")
    chosen["LIMIT"] = numbers(path, table, "LIMIT").abs() if "LIMIT" in table else np.nan
    if "NAME" not in table:
        if unknown := unknown_circuits(chosen["CIRCUIT"], known):
            raise InputError(
                f"{path}: {unknown[0]} is no circuit of this model; give its magnets in a column NAME"
            )
        return _chosen(path, chosen, known)
    chosen["NAME"] = table["NAME"].astype(str).str.upper()
    chosen["FACTOR"] = numbers(path, table, "FACTOR") if "FACTOR" in table else 1.0
    if chosen["FACTOR"].isna().any():
        raise InputError(f"{path}: every FACTOR must be a number")
    if not (found := chosen["NAME"].isin(np.concatenate([ring.names for ring in rings]))).all():
        raise InputError(f"{path}: {chosen['NAME'][found.idxmin()][:60]} is no quadrupole of this model")
    return chosen[WIRING_COLUMNS]


def read_changes(path: Path) -> "pd.Series[float]":
    """Each variable's change, from lines like `kq4.l2b1 = kq4.l2b1 +3e-6;` or a table of NAME and DELTA."""
    text = read_text(path, "a correction")
    if re.search(r"^[ \t]*\$", text, re.M):
        table = read_table(path, ["DELTA"])
        names = table[next((column for column in table if column.endswith("NAME")), table.columns[0])]
        changes = list(zip(names.astype(str).str.lower(), numbers(path, table, "DELTA"), strict=True))
    else:
        changes = []
        for statement in "".join(re.sub(r"(!|//).*", "", text.lower()).split()).split(";"):
            if match := re.fullmatch(rf"({_VARIABLE})=\1([+-])\(?([+-]?{_NUMBER})\)?", statement):
                changes.append((match[1], float(match[3]) * (1 if match[2] == "+" else -1)))
            elif statement not in ("", "return"):
                raise InputError(
                    f"{path}: {statement[:60]!r} is not a change like kq4.l2b1 = kq4.l2b1 +3e-6;"
                )
    if not changes or not np.isfinite([change for _, change in changes]).all():
        raise InputError(f"{path}: must hold changes of strength, all of them numbers")
    return pd.DataFrame(changes).groupby(0, sort=False)[1].sum()


def unknown_circuits(circuits: Iterable[str], wiring: pd.DataFrame) -> list[str]:
    """Those that aren't wired, but for the LHC's skew circuits and the other beam's, which can't matter."""
    wired = set(wiring["CIRCUIT"])
    return [name for name in circuits if not (name.startswith("kqs") or {name, other_beams(name)} & wired)]


def other_beams(name: str) -> str:
    """The name that an LHC element or circuit has in the other beam."""
    return re.sub(r"(?<=[Bb])[12]$", lambda match: str(3 - int(match[0])), name)


def _chosen(path: Path, chosen: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    limits = chosen.reindex(columns=["CIRCUIT", "LIMIT"]).drop_duplicates("CIRCUIT")
    wiring = limits.merge(known.drop(columns="LIMIT"), on="CIRCUIT")
    if wiring.empty:
        raise InputError(f"{path}: names no circuit of this model; give a table of CIRCUIT, NAME and FACTOR")
    return wiring[WIRING_COLUMNS]


def _main_strength(ring: Ring, name: str) -> float:
    """The k1l of the arc quadrupole of this name, or of the one beside this trim. Its sign says F or D."""
    node = ring.node_of.get(name.replace("MQT.", "MQ."))
    return 0.0 if node is None else float(ring.k1l[node])


def _lhc_circuits(name: re.Match[str], focuses: bool) -> dict[str, float]:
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
