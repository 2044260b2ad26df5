"""One beam of a recipe, loaded in MAD-X."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path

import pandas as pd

from betatron.errors import InputError
from betatron.files.tfs import write_table
from betatron.optics.lattice.madx.scripts import ERROR_COLUMNS, FIELD_ERRORS, is_element_name
from betatron.optics.lattice.madx.session import Madx, MadxError, start_madx
from betatron.optics.lattice.madx.sources import LatticeFiles, find_source, folder_source
from betatron.optics.lattice.recipe import BeamRecipe, Recipe
from betatron.optics.lattice.ring import numbered

# Users' jobs end like this, which would end MAD-X.
_STOP = re.compile(rb"(^|;)([ \t]*)(?:stop|exit|quit)\s*;", re.IGNORECASE | re.MULTILINE)


def open_beam(folder: Path, recipe: Recipe, beam: BeamRecipe) -> AbstractContextManager[Madx]:
    """`load_beam` for a folder of MAD-X files that has no recipe of its own."""
    return load_beam(folder_source(folder, recipe), beam)


@contextmanager
def load_beam(source: LatticeFiles, beam: BeamRecipe) -> Iterator[Madx]:
    """MAD-X with this beam in use, with the errors that its files assign, and with its tunes matched."""
    recipe = source.recipe
    with _loaded(source) as madx:
        if beam.sequence.lower() not in (directions := madx.sequences()):
            raise InputError(f"{source.origin}: the MAD-X files define no sequence {beam.sequence}")
        madx.run("".join(f"{name} = {value!r};" for name, value in recipe.settings.items()))
        madx.own_errors = _assigned_errors(madx, beam.sequence, beam.start)
        bv = beam.bv or directions[beam.sequence.lower()] or madx.evaluate("beam->bv")[0]
        particle = f"particle={recipe.particle}, energy={recipe.energy!r}, bv={bv}"
        # A bare `beam` keeps whatever the files defined.
        madx.run(f"beam, sequence={beam.sequence}, {particle};" if recipe.energy else "beam;")
        cycle = f"cycle, start={beam.start};" if beam.start else ""
        madx.run(f"seqedit, sequence={beam.sequence}; flatten; {cycle} endedit;")
        madx.run(f"use, sequence={beam.sequence};")
        _restore_errors(madx, madx.own_errors)
        match_tunes(madx, beam)
        yield madx


def beam_sources(models: Sequence[str | Path]) -> list[tuple[LatticeFiles, BeamRecipe]]:
    """For each beam, its MAD-X files and its part of their recipe. Empty if a model is only a table."""
    sources = [source for source in map(find_source, models) if source]
    if len(sources) < len(models):
        return []
    return [(source, beam) for source in sources for beam in resolve_beams(source)]


@lru_cache(4)
def resolve_beams(source: LatticeFiles) -> list[BeamRecipe]:
    """The recipe's beams. If it names none: the longest sequences, of those with a beam if any has."""
    if source.recipe.beams:
        return source.recipe.beams
    with _loaded(source) as madx:
        directions = madx.sequences()
        names = sorted(name for name, direction in directions.items() if direction) or sorted(directions)
        lengths = madx.lengths(names)
    names = [name for name, length in zip(names, lengths, strict=True) if length >= 0.99 * max(lengths)]
    if not names:
        raise InputError(f"{source.origin}: defines no sequence; it must be a whole MAD-X lattice")
    if len(names) > 2:
        raise InputError(f"{source.origin}: has the sequences {', '.join(names[:8])}; `use` the ring")
    return [BeamRecipe(sequence=name) for name in names]


@contextmanager
def _loaded(source: LatticeFiles) -> Iterator[Madx]:
    with start_madx(source.trusted) as madx:
        for name, path in source.files.items():
            copy = madx.folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_STOP.sub(rb"\1\2return;", path.read_bytes().removeprefix(b"\xef\xbb\xbf")))
        try:
            for name in source.recipe.files:
                madx.call(name)
            yield madx
        except MadxError as error:
            raise MadxError(f"{source.origin}: {error}") from None


def match_tunes(madx: Madx, beam: BeamRecipe) -> None:
    """Bring the tunes to the recipe's, if it names tunes and knobs."""
    if not (beam.tunes and beam.tune_knobs):
        return
    madx.run(
        f"match; global, sequence={beam.sequence}, q1={beam.tunes[0]!r}, q2={beam.tunes[1]!r};"
        + "".join(f"vary, name={knob}, step=1e-7;" for knob in beam.tune_knobs)
        + "lmdif, calls=60, tolerance=1e-18; endmatch;"
    )
    if not madx.evaluate("tar")[0] < 1e-10:
        raise MadxError(f"the tunes of {beam.sequence} can't be matched with {', '.join(beam.tune_knobs)}")


def set_errors(madx: Madx, table: pd.DataFrame) -> None:
    """Assign a table of NAME and then numbers, in MAD-X's order of columns, in place of earlier errors."""
    write_table(madx.folder / "betatron_errors.tfs", table, TYPE="EFIELD")
    madx.run('readmytable, file="betatron_errors.tfs", table=field_errors; seterr, table=field_errors;')


def _assigned_errors(madx: Madx, sequence: str, start: str | None) -> pd.DataFrame:
    """The `ERROR_COLUMNS` of each element that has any, by its name in the flat ring cycled to `start`."""
    names, errors = madx.errors(sequence.lower())
    first = names.index(start.upper()) if start and start.upper() in names else 0
    cycled = pd.Series(names, dtype=object).iloc[[*range(first, len(names)), *range(first)]]
    index = numbered(cycled).loc[list(errors)]
    table = pd.DataFrame(list(errors.values()), pd.Index(index, name="NAME"), ERROR_COLUMNS, dtype=float)
    return table[table.any(axis=1)]


def _restore_errors(madx: Madx, errors: pd.DataFrame) -> None:
    """Assign again what a `use` erased. `seterr` is the faster way, but reaches only a name's first use."""
    if odd := [name for name in errors.index if not is_element_name(name)]:
        raise MadxError(f"{odd[0][:60]!r} has errors, but can't be the name of a MAD-X element")
    later = errors.index.str.endswith("]")
    if not later.all():
        set_errors(madx, errors[~later].reset_index())
    for name, row in errors[later].iterrows():
        normal, skew = (", ".join(map(repr, row[FIELD_ERRORS[part::2]].tolist())) for part in (0, 1))
        alignment = ", ".join(f"{key}={value!r}" for key, value in row.drop(FIELD_ERRORS).items())
        madx.run(
            f"select, flag=error, clear; select, flag=error, range={name};"
            f"efcomp, dkn={{{normal}}}, dks={{{skew}}}; ealign, {alignment};"
        )
