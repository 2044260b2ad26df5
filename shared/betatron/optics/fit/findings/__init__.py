"""What a fit says: error bars, suspects, rolls, waists, and reasons to doubt or refuse it."""
