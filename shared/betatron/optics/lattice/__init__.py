"""What a ring is made of: its model, magnets, families and circuits, and MAD-X."""
