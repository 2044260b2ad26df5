"""The model files that people make of a ring: sound ones in many forms, and spoiled ones."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.magnet_campaign.rings import COUPLING, twiss
from betatron.files.tfs import format_table

FORMS = {"exit": 0.55, "centre": 0.3, "entry": 0.1, "lattice": 0.05}
# How often each of these is left out.
OMISSIONS = {
    "L": 0.12, "KEYWORD": 0.1, "ANGLE": 0.2, "E1 E2": 0.4, "TILT": 0.15, "K1SL KSI": 0.15, "DY DPY": 0.3,
    "R11 R12 R21 R22": 0.2, "drifts": 0.25, "dipoles": 0.1, "digits": 0.05,
}  # fmt: skip
# What a refusal of each spoiled file must say.
FAULTS = {
    "negated": "negated",
    "rows missing": "row.*missing|lacks a magnet's row",
    "K1 for K1L": "has K1L = |agree with its K1L",
    "cut off": "cut off",
}
_SPOILED = 0.15


@dataclass
class ModelFile:
    """`causes` are patterns, of which a refusal must match one. A sound file has none."""

    path: Path
    traits: set[str]
    causes: list[str] = field(default_factory=list)


def draw_file(madx, design, rng, folder):
    form = str(rng.choice(list(FORMS), p=list(FORMS.values())))
    left_out = {name for name, share in OMISSIONS.items() if rng.random() < share}
    fault = str(rng.choice(list(FAULTS))) if rng.random() < _SPOILED else None
    return write_file(madx, design, rng, folder, form, left_out, fault)


def write_file(madx, design, rng, folder, form="exit", left_out=frozenset(), fault=None):
    """MAD-X must be using the design."""
    if form == "lattice":
        (folder / "ring.madx").write_text(f"{design.text}use, sequence={design.name};\n{design.own_errors}")
        return ModelFile(folder / "ring.madx", {form})
    table, end = optics_in_form(madx, form, design.table), design.table.iloc[-1]
    is_dipole = table["KEYWORD"].str.contains("BEND") & (table["K1L"] == 0)
    table = table[~(is_dipole & ("dipoles" in left_out))]
    table = table[~((table["KEYWORD"] == "DRIFT") & bool(left_out & {"drifts", "dipoles"}))]
    model = ModelFile(folder / "twiss.tfs", {form, *(f"no {name}" for name in left_out)})
    model.causes = _what_it_lacks(design, form, left_out, is_dipole.any())
    if fault:
        table = _spoiled(table, fault, rng)
        model.traits.add(fault)
        model.causes.append(FAULTS[fault])
    table = table.drop(columns=" ".join(left_out).split(), errors="ignore")
    headers = {"BV_FLAG": design.direction, "LENGTH": end["S"], "Q1": end["MUX"], "Q2": end["MUY"]}
    model.path.write_text(format_table(table, headers, digits=7 if "digits" in left_out else 10))
    return model


def optics_in_form(madx, form, at_exits):
    if form == "centre":
        return twiss(madx, centre=True)
    if form == "entry":
        optics = at_exits[["S", *at_exits.loc[:, "BETX":]]]
        return at_exits.assign(**optics.shift(1).fillna(optics.iloc[0]))
    return at_exits


def _what_it_lacks(design, form, left_out, has_dipoles):
    """Of the things left out, those that the manual asks for in such a ring."""
    traits, selected = design.traits, left_out & {"drifts", "dipoles"}
    bends = {"gradient bends"} & traits and "sliced" not in traits
    needed = {
        "TILT": traits & {"turned quadrupoles", "rolls", "skews", "vertical bends"},
        "R11 R12 R21 R22": traits & COUPLING,
        "K1SL KSI": traits & {"skews", "solenoid"},
        "DY DPY": traits & {"vertical bends", *COUPLING},
        "KEYWORD": traits & {"sliced", "solenoid"} or bends,
        "L": (selected and (form != "exit" or bends or "skews" in traits))
        or ("KEYWORD" in left_out and form != "exit"),
        "ANGLE": form == "centre" and bends,
    }
    causes = [rf"\b{name.split()[0]}\b" for name in left_out if needed.get(name)]
    if "dipoles" in left_out and has_dipoles and traits & {"edges", "rbends", "vertical bends"}:
        causes.append(FAULTS["rows missing"])
    return causes


def _spoiled(table, fault, rng):
    if fault == "negated":
        return table.assign(K1L=-table["K1L"])
    if fault == "K1 for K1L":
        return table.assign(K1L=table["K1L"] / table["L"].where(table["L"] > 0, 1))
    if fault == "cut off":
        return table.iloc[: int(len(table) * rng.uniform(0.3, 0.95))]
    magnets = table.index[table["K1L"] != 0]
    return table.drop(
        rng.choice(magnets, 1 + rng.binomial(len(magnets) - 1, rng.choice([0, 0.3])), replace=False)
    )
