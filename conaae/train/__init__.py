"""Stage 4: the coupled autoencoders, their loss terms, and the one training loop."""
