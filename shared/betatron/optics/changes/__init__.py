"""What changed between two measurements of a machine."""
