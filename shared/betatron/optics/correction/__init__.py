"""Circuit changes that undo the fitted errors."""
