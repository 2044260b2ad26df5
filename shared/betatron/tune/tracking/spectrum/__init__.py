"""What one mean spectrum shows: plain functions, which remember nothing."""
