"""Dates are read in the one way that fits them all, or refused."""

import numpy as np
import pandas as pd
import pytest

from betatron.recordings.times import seconds

CLEAR = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y", "%b %d, %Y"]
DOUBTFUL = ["%d-%m-%Y", "%m-%d-%Y", "%d/%m/%Y", "%m/%d/%Y", "%y-%m-%d", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y"]


@pytest.mark.parametrize("date", CLEAR + DOUBTFUL)
def test_a_date_across_midnight_is_right_or_refused(date):
    rng = np.random.default_rng(len(date))
    for _ in range(15):
        midnight = pd.Timestamp("2020-01-01") + pd.Timedelta(days=int(rng.integers(3000)))
        times = midnight + pd.to_timedelta(np.arange(-3, 3) * 0.25, "s")
        cells = list(times.strftime(f"{date} {rng.choice(['%H:%M:%S.%f', '%I:%M:%S.%f %p'])}"))
        try:
            found = seconds(cells, "UTC")
        except ValueError as error:
            assert date in DOUBTFUL and "could be the month" in str(error)
        else:
            np.testing.assert_allclose(found, [time.timestamp() for time in times], rtol=0, atol=1e-6)


@pytest.mark.parametrize("cell", ["09-05-2024 10:00:00", "24-09-05 10:00:00", "5/9/24 10:00"])
def test_a_date_with_two_readings_is_refused(cell):
    with pytest.raises(ValueError, match="write dates as 2024-09-29"):
        seconds([cell], "UTC")


@pytest.mark.parametrize("cells", [["23:59:59,5", "00:00:00,0", "00:00:00,5"], ["86399.5", "0", "0.5"]])
def test_times_of_day_go_on_past_midnight(cells):
    assert list(np.diff(seconds(cells, "UTC"))) == [0.5, 0.5]
