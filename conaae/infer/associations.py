"""The source features that drive a translated feature."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conaae.core.chunks import to_array
from conaae.heads.kernels import Landmarks
from conaae.infer.encoding import Trained
from conaae.infer.translation import select_features, translator

_FEATURES_AT_ONCE = 64


def feature_associations(
    model: Trained, source: str, target: str, features: Sequence[str] | None, n_top: int
) -> pd.DataFrame:
    """The mean slope of each prediction along each source feature, per standard deviation of that feature."""
    head, projection = translator(model, source, target), model.modality(source).projection
    if source in model.options.use_rep or head.landmarks is None:
        raise ValueError(
            f"Associations need the model's own projection of {source!r}. Train the default preset without `use_rep=`."
        )
    if n_top < 1:
        raise ValueError(f"`n_top` must be 1 or more, not {n_top!r}.")
    names, columns = select_features(model.modality(target), target, features)
    source_names = np.array(sorted(model.modality(source).columns), object)
    to_code = (projection.loadings * projection.deviation[:, None]) @ (_mean_gradient(head.landmarks) @ head.to_code)
    n_top, rows, effects = min(n_top, len(source_names)), [], []
    for part in torch.as_tensor(columns).split(_FEATURES_AT_ONCE):
        slopes = head.slopes[:, part].T @ to_code.T
        top = slopes.abs().topk(n_top).indices
        rows.append(to_array(top).ravel())
        effects.append(to_array(slopes.gather(1, top)).ravel())
    return pd.DataFrame(
        {
            "target_feature": names.repeat(n_top),
            "source_feature": source_names[np.concatenate(rows)],
            "effect": np.concatenate(effects),
            "rank": np.tile(np.arange(1, n_top + 1), len(names)),
        }
    )


def _mean_gradient(landmarks: Landmarks) -> Tensor:
    """Scores x kernel features, averaged over the landmarks, which are a random sample of the training cells."""
    points = landmarks.points
    kernel = landmarks(points)[:, points.shape[1] :]
    radial = 2 / landmarks.width * (points.T * kernel.mean(0) - points.T @ kernel / len(points))
    radial *= landmarks.focus.square()[:, None]
    return torch.cat([torch.eye(points.shape[1], device=points.device), radial], 1)
