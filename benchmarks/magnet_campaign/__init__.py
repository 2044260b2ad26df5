"""Random rings and model files, fitted and corrected, and judged by MAD-X."""
