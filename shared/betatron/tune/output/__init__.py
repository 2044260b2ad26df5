"""A tune job's result: its tables, summary and report."""
