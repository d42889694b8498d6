"""Scores for alignments, translations and joint embeddings. They work in chunks, and ties count against the model."""

from conaae.metrics.alignment import foscttm, matching_score, nearest_label_accuracy, partner_ranks, recall_at_k
from conaae.metrics.embedding import cell_cycle_conservation, label_conservation, modality_mixing
from conaae.metrics.evaluation import evaluate
from conaae.metrics.prediction import auprc, feature_correlation, rmse

__all__ = [
    "auprc",
    "cell_cycle_conservation",
    "evaluate",
    "feature_correlation",
    "foscttm",
    "label_conservation",
    "matching_score",
    "modality_mixing",
    "nearest_label_accuracy",
    "partner_ranks",
    "recall_at_k",
    "rmse",
]
