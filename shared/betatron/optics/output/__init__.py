"""A magnet job's result: its tables, files, summary and report."""
