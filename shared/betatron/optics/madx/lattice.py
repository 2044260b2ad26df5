"""One beam of a recipe, loaded in MAD-X."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from betatron.errors import InputError
from betatron.optics.madx.session import Madx, MadxError, start_madx
from betatron.optics.recipe import BUILT_IN, Beam, Recipe
from betatron.optics.tables import write_table


@contextmanager
def open_beam(folder: Path, recipe: Recipe, beam: Beam) -> Iterator[Madx]:
    """MAD-X with this beam in use, and its tunes matched."""
    with start_madx(trusted=folder in BUILT_IN.values()) as madx:
        shutil.copytree(folder, madx.folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        madx.folder.chmod(0o700)
        for name in recipe.files:
            if not (folder / name).is_file():
                raise InputError(f"{folder / name}: no such file")
            madx.run(f'call, file="{name}";')
        if beam.sequence.lower() not in madx.sequences():
            raise InputError(f"{folder}: the MAD-X files define no sequence {beam.sequence}")
        madx.run("".join(f"{name} = {value!r};" for name, value in recipe.settings.items()))
        madx.run(
            f"beam, sequence={beam.sequence}, particle={recipe.particle}, "
            f"energy={recipe.energy!r}, bv={beam.bv};"
        )
        if beam.start:
            madx.run(f"seqedit, sequence={beam.sequence}; flatten; cycle, start={beam.start}; endedit;")
        madx.run(f"use, sequence={beam.sequence};")
        match_tunes(madx, beam)
        yield madx


def match_tunes(madx: Madx, beam: Beam) -> None:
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


def error_table(errors: Mapping[str, float]) -> pd.DataFrame:
    """A table for `seterr`, from each magnet's error in `k1*l` (1/m).

    MAD-X takes the columns by position, so the three zero columns are needed.
    """
    return pd.DataFrame({"NAME": list(errors), "K0L": 0.0, "K0SL": 0.0, "K1L": errors.values(), "K1SL": 0.0})


def set_errors(madx: Madx, table: pd.DataFrame) -> None:
    write_table(madx.folder / "betatron_errors.tfs", table, NAME="EFIELD", TYPE="EFIELD")
    madx.run('readmytable, file="betatron_errors.tfs", table=field_errors; seterr, table=field_errors;')
