"""Stage 1: check a MuData, join its cells and features by name, and learn what ties its modalities."""
