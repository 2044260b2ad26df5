"""What `estimate_tune` returns, and its files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from betatron.files.out_folder import filling
from betatron.manifest import write_summary
from betatron.reports import Report
from betatron.tune.output.report import tune_report
from betatron.tune.output.spectrogram import Spectrogram
from betatron.tune.output.summary import TuneSummary

DIGITS = 14  # A long, clean line's sigma is about 1e-12.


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
        """Write `tune.csv`, `tune2.csv` for a second channel, `files.csv` for several files, and the rest."""
        with filling(Path(folder), "tune", self.inputs) as empty:
            self.write_into(empty)

    def write_into(self, folder: Path) -> None:
        """The same, into an empty folder."""
        plain = csv.WriteOptions(quoting_style="none", quoting_header="none")
        for channel, table in zip(self.summary.channels, self.tables, strict=True):
            rounded = table.round(dict.fromkeys(table.columns, DIGITS) | {"time": 6})
            csv.write_csv(pa.Table.from_pandas(rounded), folder / channel.table, plain)
        if self.summary.files:
            files = pd.DataFrame([file.model_dump() for file in self.summary.files])
            # A spreadsheet would run a name that begins like a formula.
            files.replace(r"^([=+\-@\t\r])", r"'\1", regex=True).to_csv(folder / "files.csv", index=False)
        write_summary(folder, self.summary)
        self.report().write(folder)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()
