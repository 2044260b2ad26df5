"""Linear optics: transfer maps, the periodic solution, and its response to gradient errors."""
