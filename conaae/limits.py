"""Size limits. Each is far above real use, and input past one is refused before any long work."""

MIN_CELLS = 10
MAX_CELLS = 100_000_000
MAX_MODALITIES = 8
MAX_FEATURES = 5_000_000
MAX_DENSE_FEATURES = 8_192
MAX_PRESET_FEATURES = {"conaae": 8_192, "coupled": 250_000}
MAX_CLASSES = 2_000
MAX_BATCHES = 5_000
MAX_LATENT = 512

# Not a refusal: with this many true pairs, inferred ones add nothing, and neither they nor links are looked for.
AMPLE_PAIRS = 2_000
