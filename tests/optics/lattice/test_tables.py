"""Twiss tables in the forms that people have them, held to MAD-X. Spoiled ones are refused by their cause."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cpymad.madx import Madx

from benchmarks.magnet_campaign.files import optics_in_form, write_file
from benchmarks.magnet_campaign.rings import draw_design, gradient_errors, twiss
from betatron import InputError, Ring
from betatron.optics.lattice.madx.tables import write_tables

LABELS = itertools.count()
BENDS = {"gradient bends", "edges", "low energy"}
COUPLED = {"skews", "rolls", "solenoid", "vertical bends"}


@pytest.fixture(scope="module")
def madx():
    with Madx(stdout=False, stderr=False) as madx:
        yield madx


@pytest.fixture
def design_with(madx, rng):
    return lambda traits: draw_design(madx, rng, next(LABELS), set(traits), cells=8)


def assert_follows_madx(madx, design, ring, rng, form="exit", tolerance=1e-6):
    """With errors of 1%, at every BPM."""
    rows = design.table.index[design.table[["K1L", "K1SL"]].any(axis=1)]
    errors = pd.Series(rng.normal(0, 0.01, len(rows)), rows)
    madx.input(gradient_errors(design.table, errors, design.direction))
    ours = ring.twiss(errors.to_dict()).loc[ring.bpm_names]
    theirs = optics_in_form(madx, form, twiss(madx)).loc[ring.bpm_names]
    np.testing.assert_allclose(ours[["BETX", "BETY"]], theirs[["BETX", "BETY"]], rtol=tolerance)
    others = ["MUX", "MUY", "DX", *(["DY", "R11", "R22"] if ring.is_coupled else [])]
    np.testing.assert_allclose(ours[others], theirs[others], atol=10 * tolerance, rtol=0)


@pytest.mark.parametrize(
    ("traits", "form", "left_out"),
    [
        ({"turned quadrupoles", "backwards"}, "exit", {"L", "drifts"}),
        (BENDS, "exit", {"E1 E2", "ANGLE"}),
        (BENDS | {"rbends", "backwards"}, "exit", {"L", "KEYWORD"}),
        (BENDS | {"thick BPMs"}, "centre", {"E1 E2"}),
        (BENDS | {"touching bends", "repeated names"}, "centre", {"E1 E2", "drifts"}),
        ({"trims", "thick BPMs"}, "centre", {"L", "ANGLE"}),
        ({"sliced", "edges", "gradient bends"}, "centre", set()),
        (BENDS | {"thin"}, "entry", {"drifts"}),
        (set(), "entry", {"dipoles"}),
        (COUPLED | BENDS, "exit", set()),
        (COUPLED | {"backwards", "turned quadrupoles"}, "centre", {"drifts"}),
        (COUPLED | {"thin"}, "entry", set()),
        (COUPLED | BENDS | {"backwards"}, "lattice", set()),
    ],
    ids=lambda given: given if isinstance(given, str) else "+".join(sorted(given)),
)
def test_every_form_gives_madxs_optics(madx, design_with, rng, tmp_path, traits, form, left_out):
    design = design_with(traits)
    ring = Ring.load(write_file(madx, design, rng, tmp_path, form, left_out).path)
    assert ring.is_coupled == bool(traits & COUPLED)
    assert_follows_madx(madx, design, ring, rng, form)


def test_a_table_at_the_centres_is_converted_in_every_row(madx, design_with):
    exits = design_with(BENDS | COUPLED).table
    ours = Ring.load(twiss(madx, centre=True)).twiss().loc[exits.index]
    columns = ["S", "BETX", "ALFX", "MUX", "ALFY", "DX", "DPX", "DPY", "R12", "K1L", "K1SL"]
    np.testing.assert_allclose(ours[columns], exits[columns], atol=1e-7)


def test_a_table_at_the_centres_that_was_stored_as_it_came_is_converted(madx, design_with, rng, tmp_path):
    design = design_with(set())
    write_tables(tmp_path / "tables", [(twiss(madx, centre=True).loc[:, :"DPX"].reset_index(drop=True), 1)])
    assert_follows_madx(madx, design, Ring.load(tmp_path), rng)


@pytest.mark.parametrize(
    ("traits", "left_out", "fault", "cause"),
    [
        (set(), set(), "negated", "K1L is negated"),
        (BENDS, {"E1 E2", "drifts"}, "negated", "K1L is negated"),
        (set(), set(), "rows missing", "row.* missing"),
        ({"rbends"}, {"dipoles"}, "rows missing", "row.* missing|lacks a magnet's row"),
        (set(), set(), "K1 for K1L", "has K1L = .* but the optics across it show"),
        (set(), {"drifts"}, "cut off", "cut off"),
        ({"turned quadrupoles"}, {"TILT"}, None, "TILT"),
        ({"skews"}, {"R11 R12 R21 R22"}, None, "QS.* couples the planes, so the table needs R11"),
    ],
)
@pytest.mark.parametrize("form", ["exit", "centre"])
def test_a_table_that_contradicts_itself_is_refused(
    madx, design_with, rng, tmp_path, form, traits, left_out, fault, cause
):
    with pytest.raises(InputError, match=cause):
        Ring.load(write_file(madx, design_with(traits), rng, tmp_path, form, left_out, fault).path)


def test_one_wrong_entry_is_named(design_with):
    table = design_with({"trims"}).table
    main = table.index[table["K1L"].argmax()]
    weakest = table["K1L"][table["K1L"] != 0].abs().idxmin()
    for name, column, factor in ((main, "K1L", 1.1), (main, "L", 0.5), (weakest, "K1L", -1)):
        with pytest.raises(InputError, match=name):
            Ring.load(
                table.assign(**{column: table[column].mask(table.index == name, factor * table[column])})
            )
