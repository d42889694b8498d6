"""Stage 2: reduce each modality to a few dozen scores, free of batch effects."""
