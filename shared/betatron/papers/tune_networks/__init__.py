"""The tune paper's method: its simulator, its networks, SimGAN, and the studies that compare them."""
