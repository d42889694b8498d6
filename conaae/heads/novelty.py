"""How unlike any labelled cell a cell is. Past 1 it is called unknown."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conaae.core.linear import eigen, sum_by, whitener
from conaae.core.neighbours import nearest
from conaae.core.state import State
from conaae.project.side import NEIGHBOURHOOD_COMPONENTS, Neighbourhoods, Side

MIN_LANDMARKS = 1000
NEIGHBOURS = 3
USUAL_SHARE = 0.99
MARGIN = 1.12
UNTELLING_AXIS_WEIGHT = 0.05
# Distance says little until it nears its threshold; the power keeps it from hiding the coupling's evidence.
DISTANCE_POWER = 4


@dataclass
class Remoteness(State):
    """Distance from the known cells along the axes that tell their types apart; 1 is far."""

    by_direction: bool
    axes: Tensor
    landmarks: Tensor
    reach: Tensor  # per landmark, the squared distance that counts as far; larger in a type that is spread out

    @classmethod
    def fit(cls, points: Tensor, classes: Tensor, n_landmarks: int, by_direction: bool) -> Remoteness:
        """The first points become landmarks, and the others, which are held out, set the threshold."""
        viewed = normalize(points) if by_direction else points
        axes = _telling_axes(viewed[:n_landmarks], classes[:n_landmarks])
        landmarks = viewed[:n_landmarks] @ axes
        reach = nearest(landmarks, landmarks, NEIGHBOURS + 1)[0].sum(1) / NEIGHBOURS + 1e-6
        remoteness = cls(by_direction, axes, landmarks, (reach.clamp(min=reach.mean()) * reach.mean()).sqrt())
        others = remoteness(points[n_landmarks:])
        usual = max(1.0, float(others.quantile(USUAL_SHARE))) if len(others) else 1e3
        remoteness.reach *= (usual * (MARGIN + (len(others) + 1) ** -0.5)) ** 2  # few cells understate a tail
        return remoteness

    def __call__(self, scores: Tensor) -> Tensor:
        """One value per cell."""
        points = scores[:, : len(self.axes)]
        viewed = normalize(points) if self.by_direction else points
        distances, rows = nearest(viewed @ self.axes, self.landmarks, NEIGHBOURS)
        return (distances[:, 0] / self.reach[rows].mean(1)).sqrt()


@dataclass
class Novelty(State):
    """The larger of two scores: distance from the known cells of its own modality, and lack of a counterpart."""

    # A new type lies either far out or near the centre, where only its direction gives it away.
    views: list[Remoteness]
    neighbourhoods: Neighbourhoods
    strangeness: Tensor

    @classmethod
    def fit(cls, side: Side, classes: Tensor, strangeness: Tensor, held_out: Tensor) -> Novelty:
        """`classes` is -1 for a cell that is tied to no label; `strangeness` is NaN where there is no evidence."""
        known = (classes >= 0).nonzero()[:, 0]
        sizes = torch.bincount(classes[known])
        lots = torch.empty_like(known, dtype=torch.float).exponential_() * sizes[classes[known]] ** 0.75
        n_landmarks = min(max(MIN_LANDMARKS, 5 * len(sizes)), max(1, int(0.8 * len(known))))
        ranked = known[(lots + 1e9 * (held_out[known] & (sizes[classes[known]] > 5))).argsort()]
        points = side.components[ranked, :NEIGHBOURHOOD_COMPONENTS]
        views = [Remoteness.fit(points, classes[ranked], n_landmarks, by_direction) for by_direction in (False, True)]
        evidence = strangeness.isfinite().nonzero()[:, 0]
        return cls(views, side.neighbourhoods, side.neighbourhood_means(strangeness[evidence], evidence).nan_to_num())

    def __call__(self, scores: Tensor) -> Tensor:
        """One score per cell."""
        unmatched = self.neighbourhoods.shares(scores) @ self.strangeness
        far = torch.stack([view(scores) for view in self.views]).amax(0).clamp(max=3) ** DISTANCE_POWER
        return torch.maximum(unmatched, far - 0.25 * (1 - far).clamp(min=0)).add(0.25).clamp(min=0) / 1.25


def _telling_axes(points: Tensor, classes: Tensor) -> Tensor:
    """Linear discriminant axes, each weighted by the share of its variance that lies between classes."""
    sizes = torch.bincount(classes)
    means = (sum_by(points, classes, len(sizes)) / sizes.clamp(min=1)[:, None])[classes]
    within = points - means
    ridge = (0.1 + points.shape[1] / len(points)) * float(within.square().mean()) + 1e-6
    white = whitener(within, torch.ones_like(points[:, 0]), ridge)
    between = (means - points.mean(0)) @ white
    ratio, axes = eigen(between.T @ between / len(points))
    return white @ axes * (ratio / (1 + ratio) + UNTELLING_AXIS_WEIGHT).sqrt()
