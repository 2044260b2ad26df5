"""What would pass for magnet errors and isn't one: each is looked for after a first fit."""
