"""The scripts and styles that draw a report."""

from importlib.util import find_spec
from pathlib import Path

STATIC = Path(__file__).with_name("static")

# Found without importing the plotly package, which would take longer than writing a report.
_plotly = find_spec("plotly")
assert _plotly and _plotly.origin
PLOTLY_SCRIPT = Path(_plotly.origin).with_name("package_data") / "plotly.min.js"
