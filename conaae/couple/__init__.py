"""Stage 3: test what ties two modalities, and infer soft pairs where true ones are missing."""
