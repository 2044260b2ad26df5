"""The benchmarks of `betatron kicks`, and of the magnet fit from raw kicks."""
