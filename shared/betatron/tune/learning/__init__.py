"""A trained network as a method for recordings. `papers.tune_networks` trains it."""
