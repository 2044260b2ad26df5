"""Training data: machines with random errors, and the optics that would be measured on them."""
