"""How unlike any labelled cell a cell is. Past 1 it is called unknown."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conaae.core.neighbours import nearest
from conaae.core.state import State
from conaae.project.side import NEIGHBOURHOOD_COMPONENTS, Neighbourhoods, Side

MIN_LANDMARKS = 1000
NEIGHBOURS = 3
USUAL_SHARE = 0.99
MARGIN = 1.1
# Distance says little until it nears its threshold; the power keeps it from hiding the coupling's evidence.
DISTANCE_POWER = 4


@dataclass
class Novelty(State):
    """The larger of two scores: distance from the known cells of its own modality, and lack of a counterpart."""

    landmarks: Tensor
    reach: Tensor  # each landmark's distance to the others, which allows for types of unequal spread
    threshold: float
    neighbourhoods: Neighbourhoods
    strangeness: Tensor

    @classmethod
    def fit(cls, side: Side, classes: Tensor, strangeness: Tensor, held_out: Tensor) -> "Novelty":
        """`classes` is -1 for a cell that is tied to no label; `strangeness` is NaN where there is no evidence."""
        known = (classes >= 0).nonzero()[:, 0]
        sizes = torch.bincount(classes[known])
        lots = torch.empty_like(known, dtype=torch.float).exponential_() * sizes[classes[known]] ** 0.75
        n_landmarks = min(max(MIN_LANDMARKS, 5 * len(sizes)), max(1, int(0.8 * len(known))))
        ranked = known[(lots + 1e9 * (held_out[known] & (sizes[classes[known]] > 5))).argsort()]
        points = _directions(side.components, NEIGHBOURHOOD_COMPONENTS)
        landmarks = points[ranked[:n_landmarks]]
        reach = nearest(landmarks, landmarks, NEIGHBOURS + 1)[0].sum(1) / NEIGHBOURS
        evidence = strangeness.isfinite().nonzero()[:, 0]
        by_neighbourhood = side.neighbourhood_means(strangeness[evidence], evidence).nan_to_num()
        novelty = cls(landmarks, (reach + reach.mean()) / 2 + 1e-6, 1.0, side.neighbourhoods, by_neighbourhood)
        # The threshold comes from known cells that are not landmarks.
        others = novelty._distance(side.components[ranked[n_landmarks:]])
        novelty.threshold = MARGIN * max(1.0, float(others.quantile(USUAL_SHARE))) if len(others) else 1e3
        return novelty

    def __call__(self, scores: Tensor) -> Tensor:
        """One score per cell."""
        unmatched = self.neighbourhoods.shares(scores) @ self.strangeness
        far = (self._distance(scores) / self.threshold) ** DISTANCE_POWER
        return torch.maximum(unmatched, far - 0.25 * (1 - far).clamp(min=0)).add(0.25).clamp(min=0) / 1.25

    def _distance(self, scores: Tensor) -> Tensor:
        distances, rows = nearest(_directions(scores, self.landmarks.shape[1]), self.landmarks, NEIGHBOURS)
        return (distances[:, 0] / self.reach[rows].mean(1)).sqrt()


def _directions(scores: Tensor, width: int) -> Tensor:
    return normalize(scores[:, :width])
