"""What a report holds, and how it is written."""

import base64
import html
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic_core import to_json

from betatron.errors import InputError
from betatron.reports.assets import PLOTLY_SCRIPT, STATIC
from betatron.reports.traces import Trace

REPORT_FILE = "report.json"


@dataclass
class Figure:
    """One plot. The axis titles include the units; `layout` adds to the plotly.js layout.

    Figures with the same `x_title` zoom together. Neighbouring sections that have the same
    title and each a `tab` share one card.
    """

    title: str
    x_title: str
    y_title: str
    traces: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    caption: str = ""
    tab: str = ""


@dataclass
class Table:
    """Cells are text, numbers or None. Numbers are shown to four digits."""

    title: str
    columns: list[str]
    rows: list[list[Any]]
    caption: str = ""
    tab: str = ""


@dataclass
class Report:
    """Headline facts, then figures and tables in order. All strings are shown as text."""

    title: str
    facts: dict[str, str]
    sections: list[Figure | Table]
    warnings: list[str] = field(default_factory=list)
    version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The report that `write` left there. Its arrays stay in the form in which they are drawn."""
        stored = json.loads((folder / REPORT_FILE).read_bytes())
        if stored["version"] > cls.version:
            raise InputError(f"{folder}: written by a newer betatron; upgrade to open it")
        sections = [(Figure if "traces" in section else Table)(**section) for section in stored["sections"]]
        return cls(**stored | {"sections": sections})

    def to_json(self) -> bytes:
        return to_json(self, fallback=_encode_array, inf_nan_mode="null")

    def write(self, folder: Path) -> None:
        """Write `report.html`, which needs no network, and `report.json`, the same for the console."""
        document = self.to_json()
        (folder / REPORT_FILE).write_bytes(document)
        with (folder / "report.html").open("wb") as page:
            page.writelines(self._page(document))

    def _repr_html_(self) -> str:
        page = html.escape(b"".join(self._page(self.to_json())).decode())
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 760px; border: 0"></iframe>'

    def _page(self, document: bytes) -> list[bytes]:
        return [
            b'<!doctype html><html lang="en"><meta charset="utf-8">',
            b'<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{html.escape(self.title)}</title><style>".encode(),
            (STATIC / "report.css").read_bytes(),
            # First, so that the facts and tables show while plotly.js loads.
            b'</style><body><main class="standalone"></main><script type="module" async>',
            (STATIC / "report.js").read_bytes(),
            b'drawReport(document.querySelector("main"), ',
            document.replace(b"<", b"\\u003c"),
            b")</script><script>",
            PLOTLY_SCRIPT.read_bytes(),
            b"</script></body></html>",
        ]


def _encode_array(value: Any) -> Any:
    """Numbers go as plotly.js typed arrays, which are smaller than JSON lists and parse faster."""
    array = np.asarray(value)
    if array.ndim == 0 or array.size == 0 or array.dtype.kind not in "fiu":
        return array.tolist()
    dtype = {"uint8": "u1", "float32": "f4"}.get(array.dtype.name, "f8")
    return {
        "dtype": dtype,
        "bdata": base64.b64encode(array.astype(dtype).tobytes()).decode(),
        "shape": ",".join(map(str, array.shape)),
    }
