"""The files that make a lattice in MAD-X into the fitted machine."""

from pathlib import Path

import numpy as np
import pandas as pd

from betatron.files.tfs import write_table
from betatron.optics.lattice.madx.scripts import ERROR_COLUMNS, error_statements
from betatron.optics.lattice.ring import OWN_ERROR, Ring
from betatron.optics.linear.strengths import Strengths


def write_error_files(folder: Path, ring: Ring, fitted: Strengths, beam_name: str) -> None:
    """errors.tfs for `seterr`, and errors.madx where that would skip names or erase the model's errors."""
    skew = ring.k1sl if fitted.k1sl is None else fitted.k1sl
    change = ring.in_sequence(Strengths(fitted.k1l - ring.k1l, skew - ring.k1sl))
    errors = pd.DataFrame({"K1L": change.k1l, "K1SL": change.skew}, pd.Index(ring.names, name="NAME"))
    nodes = np.flatnonzero(errors.any(axis=1) | (ring.k1l != 0))
    errors = errors.iloc[nodes]
    if ring.repeats_names or ring.has_unlisted_errors:
        statements = error_statements(errors["K1L"].to_dict(), errors["K1SL"].to_dict())
        lines = [f"! The fitted errors of {beam_name.lower()}.", *statements]
        (folder / "errors.madx").write_text("\n".join(lines) + "\n")
    # `seterr` replaces all of an element's errors, and takes the columns by position.
    own = ring.elements.iloc[ring.rows[nodes]].filter(regex=f"^{OWN_ERROR}").set_axis(errors.index)
    errors = errors.add(own.rename(columns=lambda name: name.removeprefix(OWN_ERROR)), fill_value=0)
    columns = ERROR_COLUMNS[: max(map(ERROR_COLUMNS.index, errors.columns)) + 1]
    table = errors.reindex(columns=columns, fill_value=0.0).reset_index()
    write_table(folder / "errors.tfs", table, NAME="EFIELD", TYPE="EFIELD", BEAM=beam_name)
