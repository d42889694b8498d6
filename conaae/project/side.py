"""One modality's training cells after stage 2, as the later stages see them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from conaae.core.chunks import Chunk, dense
from conaae.core.linear import TINY
from conaae.core.neighbours import kmeans, squared_distances
from conaae.core.state import State
from conaae.project.batches import BatchFit
from conaae.project.features import FeatureMatrix
from conaae.project.panels import Panel
from conaae.project.reduction import Guide, Reduction
from conaae.project.sample import Sample

MAX_NEIGHBOURHOODS = 40
CELLS_PER_NEIGHBOURHOOD = 40
NEIGHBOURHOOD_COMPONENTS = 30


@dataclass
class Neighbourhoods(State):
    """Soft clusters, over which noisy per-cell evidence is averaged."""

    centres: Tensor
    softness: float

    @classmethod
    def fit(cls, components: Tensor) -> Neighbourhoods:
        """Cluster the leading components."""
        leading = components[:, :NEIGHBOURHOOD_COMPONENTS]
        centres = kmeans(leading, max(1, min(MAX_NEIGHBOURHOODS, len(leading) // CELLS_PER_NEIGHBOURHOOD)))
        return cls(centres, 0.1 * float(squared_distances(leading, centres).amin(1).mean()) + TINY)

    def shares(self, scores: Tensor) -> Tensor:
        """Each cell's share in each cluster."""
        return (-squared_distances(scores[:, : self.centres.shape[1]], self.centres) / self.softness).softmax(1)


class Side:
    """Corrected components, labels, and the means to add guided scores."""

    def __init__(self, sample: Sample, device: torch.device) -> None:
        self.sample = sample
        self.reduction = Reduction(sample.values, sample.kind, device)
        self.batch_fit = BatchFit(self.reduction.components, sample.batches)
        self.components = self.scores([])
        self.labels = torch.as_tensor(sample.labels, device=device)
        self.neighbourhoods = Neighbourhoods.fit(self.components)
        self._shares = self.neighbourhoods.shares(self.components)

    def __len__(self) -> int:
        return len(self.sample)

    @cached_property
    def completed_features(self) -> Chunk:
        """The measured features, with unmeasured proteins filled in."""
        values = self.sample.feature_values
        if values is self.sample.values:
            return self.reduction.completed
        return Panel.fit(dense(values)).complete(dense(values)) if self.sample.feature_kind.has_panels else values

    @cached_property
    def features(self) -> FeatureMatrix:
        """The measured features, which links join."""
        if self.sample.feature_values is self.sample.values:
            return self.reduction.features
        kind = self.sample.feature_kind
        return FeatureMatrix(kind.signal(self.completed_features), kind, self.components.device)

    def uncorrected_scores(self, guides: list[Guide]) -> Tensor:
        """Components and guided scores, with their batch effects."""
        return torch.cat([self.reduction.components, *(guide.scores for guide in guides)], 1)

    def scores(self, guides: list[Guide]) -> Tensor:
        """Components and guided scores, corrected."""
        return self.batch_fit.corrected(self.uncorrected_scores(guides))

    def neighbourhood_means(self, values: Tensor, rows: Tensor) -> Tensor:
        """A value known for those rows, averaged in each neighbourhood; the overall mean counts as one more cell."""
        shares = self._shares[rows]
        return (values @ shares + values.mean()) / (shares.sum(0) + 1)

    def smooth(self, values: Tensor, rows: Tensor) -> Tensor:
        """A value known for those rows, averaged over the cells like each cell."""
        return self._shares @ self.neighbourhood_means(values, rows)
