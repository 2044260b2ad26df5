"""Registering a lattice: one folder with its MAD-X files, if it has any, and its nominal optics."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from betatron.errors import InputError
from betatron.files.names import short_names
from betatron.optics.lattice.lhc import beam_number
from betatron.optics.lattice.loading import load_beams, load_rings
from betatron.optics.lattice.madx.sources import TABLES_FOLDER, find_source
from betatron.optics.lattice.madx.tables import source_tables, write_tables
from betatron.optics.lattice.manifest import BeamSummary, LatticeManifest
from betatron.optics.lattice.recipe import RECIPE_FILE, Recipe
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import nominal_optics
from betatron.reports import Figure, Report, line


def register_lattice(models: Sequence[str | Path], out: Path, files: Path | None = None) -> LatticeManifest:
    """Write a lattice that needs nothing outside `out`, and no MAD-X to open.

    Args:
        models: one lattice or MAD-X file, or a twiss table for each beam.
        files: a folder with a built-in lattice's published files, in place of the download.
    """
    out.mkdir(parents=True, exist_ok=True)
    source = find_source(models[0], files) if len(models) == 1 else None
    if files and not (source and source.trusted):
        raise InputError(f"{files}: a folder of files goes only with a built-in lattice")
    if source:
        tables = source_tables(source)
        for name, path in source.files.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, out / name)
        (out / RECIPE_FILE).write_text(_as_toml(source.recipe))
        write_tables(out / TABLES_FOLDER, tables, source.digest)
        rings = load_rings(out)
    else:
        if len(models) > 1 and any(map(find_source, models)):
            raise InputError("register one lattice at a time; a recipe can name two beams")
        rings = load_beams(models)
        store_rings(out, rings)
    manifest = LatticeManifest(has_madx=source is not None, beams=describe_beams(rings))
    manifest.write(out)
    _report(f"Lattice {short_names(models)}", rings).write(out)
    return manifest


def store_rings(folder: Path, rings: Sequence[Ring]) -> None:
    """Make the folder a lattice of twiss tables, which `load_rings` opens."""
    write_tables(folder / TABLES_FOLDER, [(ring.elements, ring.direction) for ring in rings])


def describe_beams(rings: Sequence[Ring]) -> list[BeamSummary]:
    return [
        BeamSummary(
            length=ring.s[-1],
            tune_x=ring.elements["MUX"].iloc[-1],
            tune_y=ring.elements["MUY"].iloc[-1],
            magnets=len(ring.magnets),
            bpms=len(ring.bpms),
        )
        for ring in rings
    ]


def _as_toml(recipe: Recipe) -> str:
    # Its names, numbers and lists are spelled alike in JSON and TOML.
    def lines(values: dict[str, object]) -> list[str]:
        return [f'"{key}" = {json.dumps(value, ensure_ascii=False)}' for key, value in values.items()]

    fields = recipe.model_dump(mode="json", exclude_none=True)
    settings, beams = fields.pop("settings"), fields.pop("beams")
    parts = [lines(fields), ["[settings]", *lines(settings)], *(["[[beams]]", *lines(b)] for b in beams)]
    return "\n\n".join("\n".join(part) for part in parts) + "\n"


def _report(title: str, rings: Sequence[Ring]) -> Report:
    report = Report(title, {}, [])
    for place, ring in enumerate(rings, start=1):
        optics, number = nominal_optics(ring), beam_number(ring) or place
        report.facts[f"Beam {number} tunes"] = "{:.4f}, {:.4f}".format(*optics.tunes)
        traces = [line(name, ring.s, beta) for name, beta in zip(("βx", "βy"), optics.beta, strict=True)]
        report.sections.append(Figure("Nominal optics", "s [m]", "β [m]", traces, tab=f"Beam {number}"))
    return report
