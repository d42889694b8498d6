"""Pictures, in scanpy's manner: each takes ``ax`` and ``show`` and returns its axes."""

from conaae.pl.embeddings import distances, embedding
from conaae.pl.results import confusion, diagnosis, history, predicted_vs_observed, recall

__all__ = ["confusion", "diagnosis", "distances", "embedding", "history", "predicted_vs_observed", "recall"]
