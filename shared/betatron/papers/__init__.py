"""The two papers in full: their simulators' datasets, their training, and their studies."""
