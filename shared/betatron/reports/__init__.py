"""Reports: plain data, drawn by one script both in `report.html` and in the web console."""

from betatron.reports.document import Figure, Report, Table
from betatron.reports.traces import Trace, band, heatmap, line, points

__all__ = ["Figure", "Report", "Table", "Trace", "band", "heatmap", "line", "points"]
