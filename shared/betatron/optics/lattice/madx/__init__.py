"""MAD-X, run through cpymad in a confined process of its own."""
