"""Apply a trained model to a MuData: embeddings, labels, translations, matches, associations and new batches."""
