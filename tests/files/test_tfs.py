"""A result's TFS table reads as it does in tfs-pandas."""

import numpy as np
import pandas as pd
import pytest
import tfs

from betatron import Result
from betatron.files.tfs import write_table


@pytest.mark.parametrize("rows", [3, 0])
def test_a_results_table_keeps_its_types_and_headers(tmp_path, rows):
    table = pd.DataFrame({"NAME": ["MQ.1", "", "a b"], "RANK": [1, 2, 3], "Error": [0.1, np.nan, np.inf]})
    write_table(tmp_path / "a.tfs", table[:rows], Q1=0.31, BEAM="1")
    ours, theirs = Result(tmp_path).table(), tfs.read(tmp_path / "a.tfs")
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=rows > 0)
    assert ours.headers == theirs.headers == {"Q1": 0.31, "BEAM": "1"}
