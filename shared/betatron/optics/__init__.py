"""Which magnets are wrong: ring models, measurements, and the fit between them."""
