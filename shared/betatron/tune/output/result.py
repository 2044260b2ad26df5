"""What `estimate_tune` returns, and its files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from betatron.files.out_folder import filling
from betatron.reports import Report
from betatron.tune.output.report import tune_report
from betatron.tune.output.spectrogram import Spectrogram
from betatron.tune.output.summary import TuneSummary


@dataclass(frozen=True)
class TuneResult:
    """`tables` has a table for each channel, with a row a frame: frame, time (s), tune, sigma and status."""

    tables: list[pd.DataFrame]
    summary: TuneSummary
    spectrograms: list[Spectrogram]
    inputs: tuple[Path, ...] = ()  # The files that were read, which `write` never replaces.

    @property
    def table(self) -> pd.DataFrame:
        """The first channel's."""
        return self.tables[0]

    def report(self) -> Report:
        return tune_report(self.summary, self.tables, self.spectrograms)

    def write(self, folder: str | Path) -> None:
        """Write `tune.csv`, `tune2.csv` for a second channel, `summary.json` and the report."""
        with filling(Path(folder), "tune", self.inputs) as empty:
            self.write_into(empty)

    def write_into(self, folder: Path) -> None:
        """The same, into an empty folder."""
        plain = csv.WriteOptions(quoting_style="none", quoting_header="none")
        for channel, table in zip(self.summary.channels, self.tables, strict=True):
            rounded = table.round({"time": 6, "tune": 10, "sigma": 10})
            csv.write_csv(pa.Table.from_pandas(rounded), folder / channel.table, plain)
        (folder / "summary.json").write_text(self.summary.model_dump_json(indent=2))
        self.report().write(folder)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()
