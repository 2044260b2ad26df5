"""Tables as people save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatron import InputError
from betatron.recordings import open_channels

VALUES = np.round(np.random.default_rng(0).normal(0, 1, 80), 4)
ROWS = np.round(np.random.default_rng(1).normal(0, 1, (5, 70)), 4)


def read(tmp_path, text, timezone="Europe/Zurich"):
    (tmp_path / "table.csv").write_bytes(text.encode())
    with open_channels(tmp_path / "table.csv", timezone) as (channels, _):
        loaded = {channel.name: channel.load() for channel in channels}
        return {
            name: (samples.read(slice(0, samples.shape[0])), samples.stamps)
            for name, samples in loaded.items()
        }


def lines(pattern, start=0):
    return "".join(pattern.format(n=number, v=value) + "\n" for number, value in enumerate(VALUES, start))


@pytest.mark.parametrize(
    "text",
    [
        lines("{v}"),
        lines("{v}").replace(".", ","),
        "80\n" + lines("{n}.0\t{v}"),
        "x,turn\n" + lines("{v},{n}"),
        "\ufeffTurn,X\r\n" + lines("{n},{v}").replace("\n", "\r\n"),
        "Fill 9000, beam 1\n\nturn;x\n" + lines("{n};{v}\n;").replace(".", ","),
        "# turn x\n" + lines("  {n:4}   {v:.4E} ", 1),
        lines("{n} {v}").replace(".", ","),
        ",0\n" + lines("{n},{v}"),
        '"t","x"\n' + lines('"{n}e-4","{v}",'),
        "when,bpm,x\n" + lines("2024-09-29T01:37:09.{n:04}Z,BPM1,{v}"),
        "x,bpm,state\n" + lines("{v},BPM1,checked"),
        "turn,x\n" + lines('{n},"{v}"').replace(".", ","),
    ],
)
def test_a_column_reads_the_same_however_it_is_saved(tmp_path, text):
    ((values, _),) = read(tmp_path, text).values()
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize(
    ("header", "first", "start"),
    [
        ("", "", None),
        ("," + ",".join(map(str, range(70))), "{n},", None),
        ("time," + ",".join(f"v{n}" for n in range(70)), "172757382{n}000,", 1727573820),
        ("", "29.09.2024 03:37:0{n},", 1727573820),
        ("", "09/29/2024 03:37:0{n},", 1727573820),
        ("", "2024-09-29T03:37:0{n}+02:00,", 1727573820),
    ],
)
def test_rows_read_the_same_behind_a_time_or_an_index(tmp_path, header, first, start):
    text = "\n".join([header, *(first.format(n=n) + ",".join(map(str, row)) for n, row in enumerate(ROWS))])
    ((values, stamps),) = read(tmp_path, text).values()
    np.testing.assert_array_equal(values, ROWS)
    assert stamps is None if start is None else list(stamps) == [start + n for n in range(5)]


@pytest.mark.parametrize(
    "text",
    [
        "turn,x\n-,mm\n" + lines("{n},{v}"),
        "t;x\n[s];[a.u.]\n" + lines("{n};{v}"),
        "turn,x,y\n" + lines("{n},{v},"),
        "x\nn/a\n" + lines("{v}"),
    ],
)
def test_a_column_keeps_its_name(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text)["x"][0], VALUES)


@pytest.mark.parametrize("name", ["Q", "level", "turns", "t", "BPM", "count", "f"])
def test_a_signal_may_have_the_name_of_a_label(tmp_path, name):
    np.testing.assert_array_equal(read(tmp_path, f"n,{name}\n" + lines("{n},{v}"))[name][0], VALUES)


DATED = "when,bpm,x\n" + lines("2024-09-29T01:37:09.{n:04}Z,BPM1,{v}")


@pytest.mark.parametrize(
    "text",
    [
        DATED + "Total,,7.5\n",
        DATED + "Moyenne,,0.1\n,,1.0\n",
        "bpm,x\n" + lines("BPM1,{v}") + "Mean:,0.1\nStd,1.0\n",
        "signal,x\n" + lines("sum,{v}"),
        "turn;x\n" + lines("{n};{v}") + ";0.1\nExported by the logbook\n",
        "x\n" + lines("{v}") + f"{VALUES.sum():.4f}\n",
    ],
)
def test_totals_below_a_column_are_no_turns(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text)["x"][0], VALUES)


@pytest.mark.parametrize(("first", "label"), [("2024-09-29 03:37:0{n},", "Total,"), ("", "")])
def test_totals_below_rows_are_no_frame(tmp_path, first, label):
    rows = [first.format(n=n) + ",".join(map(str, row)) for n, row in enumerate(ROWS)]
    text = "\n".join([*rows, label + ",".join(f"{total:.4f}" for total in ROWS.sum(axis=0))])
    ((values, _),) = read(tmp_path, text).values()
    np.testing.assert_array_equal(values, ROWS)


def test_missing_values_and_skipped_turns_are_gaps(tmp_path):
    text = lines("{n},{v}").splitlines()
    text[5], text[6], text[20:23] = "5,", "6,#N/A", []
    ((values, _),) = read(tmp_path, "\n".join(text)).values()
    np.testing.assert_array_equal(
        values, np.where(np.isin(np.arange(80), [5, 6, 20, 21, 22]), np.nan, VALUES)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("{n},{v}") + "80,oops\n", "line 81: 'oops' is not a number"),
        ("turn,x\n0,#DIV/0!\n" + lines("{n},{v}", 1), "line 2: '#DIV/0!' is not a number"),
        ("x\n#DIV/0!\n" + lines("{v}"), "line 2: '#DIV/0!' is not a number"),
        ("f,x\n#VALUE!,1.5\n" + lines("{n},{v}", 1), "line 2: '#VALUE!' is not a number"),
        ("f,x\nabout 0,1.5\n" + lines("{n},{v}", 1), "line 2: 'about 0' is not a number"),
        (
            "\n".join(",".join(map(str, row)) for row in [["#DIV/0!", *ROWS[0, 1:]], *ROWS]),
            "line 1: '#DIV/0!'",
        ),
        ("f,x\n" + lines("{n} Hz,{v}"), "line 2: '0 Hz' is not a number"),
        (lines("{n},{v}") + "80\n", "line 81 has 1 values, where the others have 2"),
        ("".join(f"{n * 7 % 13 + 1},{n * 5 % 11 + 1}\n" for n in range(80)), "could be one number or two"),
        ("01/02/2024 10:00:00," + ",".join(map(str, ROWS[0])), "could be the month"),
        ("2024-10-27 02:30:00," + ",".join(map(str, ROWS[0])), "clock change"),
        ("".join(f"{n};{950 + n * 37 % 99:,}\n" for n in range(80)), "1,024 may group thousands"),
        ("Dear colleague,\nhere is the tune.\n", "no lines of numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises((InputError, ValueError), match=message):
        read(tmp_path, text)


@given(st.sampled_from([",", ";", "\t", " ", "|"]), st.integers(1, 4), st.booleans(), st.integers(0, 1000))
def test_any_table_round_trips(tmp_path_factory, separator, columns, named, seed):
    table = np.random.default_rng(seed).normal(0, 10.0 ** (seed % 9 - 4), (70, columns))
    header = [separator.join("abcd"[:columns])] * named
    text = "\n".join(header + [separator.join(map(repr, row)) for row in table.tolist()])
    found = read(tmp_path_factory.mktemp("text"), text)
    assert list(found) == list(("abcd" if named else "0123")[:columns])
    np.testing.assert_array_equal(np.transpose([values for values, _ in found.values()]), table)


def test_a_spreadsheets_day_numbers_are_dates(tmp_path):
    days = 45564 + (3 * 3600 + 37 * 60 + 0.16 * np.arange(5)) / 86400
    text = "\n".join(f"{day:.10f}," + ",".join(map(str, row)) for day, row in zip(days, ROWS, strict=True))
    ((values, stamps),) = read(tmp_path, text).values()
    np.testing.assert_array_equal(values, ROWS)
    np.testing.assert_allclose(stamps - 1727573820, 0.16 * np.arange(5), atol=1e-4)


def test_another_columns_decimal_mark_shows_that_counts_are_grouped(tmp_path):
    counts = 950 + np.arange(80) * 37 % 99
    text = "t;x\n" + "".join(f"{n / 1e4:.4f};{count:,}\n" for n, count in enumerate(counts))
    np.testing.assert_array_equal(read(tmp_path, text)["x"][0], counts)
