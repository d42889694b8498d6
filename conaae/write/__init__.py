"""Results, written into a MuData or to disk."""
