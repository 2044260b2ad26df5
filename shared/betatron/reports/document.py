"""What a report holds, and how it is written."""

import base64
import html
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

# A plotly.js trace. Its arrays may be NumPy arrays.
Trace = dict[str, Any]

STATIC = Path(__file__).with_name("static")


@dataclass
class Figure:
    """One plot. The axis titles include the units; `layout` adds to the plotly.js layout."""

    title: str
    x_title: str
    y_title: str
    traces: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    caption: str = ""


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[Any]]
    caption: str = ""


@dataclass
class Report:
    """Headline facts, then figures and tables in order. All strings are shown as text."""

    title: str
    facts: dict[str, str]
    sections: list[Figure | Table]

    def to_json(self) -> bytes:
        return to_json(self, fallback=_encode_array, inf_nan_mode="null")

    def write(self, folder: Path) -> None:
        """Write `report.html`, which needs no network, and `report.json`, the same for the console."""
        document = self.to_json()
        (folder / "report.json").write_bytes(document)
        with (folder / "report.html").open("wb") as page:
            page.write(
                '<!doctype html><html lang="en"><meta charset="utf-8">'
                '<meta name="viewport" content="width=device-width, initial-scale=1">'
                f"<title>{html.escape(self.title)}</title><style>".encode()
            )
            page.write((STATIC / "report.css").read_bytes())
            page.write(b'</style><body class="standalone"><main id="report"></main>')
            for script in (plotly_script(), STATIC / "report.js"):
                page.writelines([b"<script>", script.read_bytes(), b"</script>"])
            page.writelines(
                [
                    b'<script>drawReport(document.getElementById("report"), ',
                    document.replace(b"<", b"\\u003c"),
                    b")</script></body></html>",
                ]
            )


def plotly_script() -> Path:
    """plotly.js, as the plotly package ships it. Importing the package would take longer."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"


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
