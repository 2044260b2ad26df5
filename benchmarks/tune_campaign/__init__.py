"""Randomly drawn records with a known tune, through `betatron.estimate_tune`."""
