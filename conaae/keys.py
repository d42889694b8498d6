"""The names under which results are written."""

EMBEDDING = "X_conaae"
LABEL = "conaae_label"
CONFIDENCE = "conaae_confidence"
NOVELTY = "conaae_novelty"
QUERY_BATCH = "conaae_batch"
RECORD = "conaae"
UNKNOWN = "unknown"


def beside_given(column: str) -> str:
    """Where a result goes if the model was trained on a column of that name."""
    return f"{column}_predicted"


def translation_layer(source: str) -> str:
    """The layer of a target modality that holds its prediction from `source`."""
    return f"conaae_from_{source}"


def translation_table(target: str) -> str:
    """The `obsm` entry of a source modality that holds its prediction of `target`."""
    return f"conaae_{target}"
