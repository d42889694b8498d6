"""What differs between kinds of data. A new kind is one new class here."""

import numpy as np
import scipy.sparse as sp

from conaae import limits
from conaae.core.chunks import Chunk, dense, row_sums, scale_rows, squared, with_values


class Kind:
    """Values in their own units, with no cell size and no transform."""

    name: str
    usual_names: tuple[str, ...] = ()
    is_counts = False
    has_panels = False
    is_reduced = False
    max_features = limits.MAX_FEATURES
    # Before the SVD a feature is multiplied by (variance + floor * mean variance) ** -power.
    weight_power, weight_floor = 0.0, 0.0

    def is_sparse(self, n_features: int) -> bool:
        """Whether chunks are CSR. It never depends on how the user stored them, so neither does a result."""
        return False

    def normalise(self, values: Chunk) -> Chunk:
        """The scale on which translations are given."""
        return values

    def signal(self, values: Chunk, coverage: float = 1.0) -> Chunk:
        """What is projected. `coverage` is the usual share of a cell's counts in the features at hand."""
        return self.normalise(values)

    def log_size(self, values: Chunk) -> np.ndarray:
        """The log of each cell's scale factor."""
        return np.zeros(values.shape[0], np.float32)

    def bound(self, normalised: np.ndarray) -> np.ndarray:
        """The nearest possible values."""
        return normalised

    def to_counts(self, normalised: np.ndarray, log_size: np.ndarray) -> np.ndarray:
        """The inverse of `normalise`, given each cell's scale factor."""
        return normalised


class Continuous(Kind):
    """Measurements in any units, such as electrophysiology or methylation rates."""

    name = "continuous"
    weight_power = 0.5

    def is_sparse(self, n_features: int) -> bool:
        """Wide matrices stay sparse."""
        return n_features > limits.MAX_DENSE_FEATURES


class Embedding(Kind):
    """Components that are already reduced."""

    name = "embedding"
    is_reduced = True
    max_features = limits.MAX_DENSE_FEATURES


class _SparseCounts(Kind):
    is_counts = True

    def is_sparse(self, n_features: int) -> bool:
        return True

    def log_size(self, values: Chunk) -> np.ndarray:
        return np.log(_depth(values))


class Rna(_SparseCounts):
    """Transcript counts, or gene activity."""

    name = "rna"
    usual_names = ("rna", "gex", "geneexpression", "expression", "scrna", "snrna", "activity", "geneactivity")
    weight_power, weight_floor = 0.375, 0.1
    _TOTAL = 1e4

    def normalise(self, values: Chunk) -> Chunk:
        """log1p of counts per 10,000."""
        return self.signal(values)

    def signal(self, values: Chunk, coverage: float = 1.0) -> Chunk:
        """As `normalise`, allowing for the counts of absent genes."""
        scaled = scale_rows(values, self._TOTAL * coverage / _depth(values))
        np.log1p(scaled.data, out=scaled.data)
        return scaled

    def bound(self, normalised: np.ndarray) -> np.ndarray:
        """Between none and all of the cell's counts."""
        return normalised.clip(0, np.float32(np.log1p(self._TOTAL)))

    def to_counts(self, normalised: np.ndarray, log_size: np.ndarray) -> np.ndarray:
        """Counts at that depth."""
        return np.expm1(normalised) * (np.exp(log_size) / self._TOTAL)[:, None]


class Atac(_SparseCounts):
    """Fragment or read counts in peaks, bins or motifs."""

    name = "atac"
    usual_names = ("atac", "peaks", "peak", "scatac", "snatac", "accessibility", "chromatin")
    weight_power, weight_floor = 0.5, 0.2

    def normalise(self, values: Chunk) -> Chunk:
        """Open or not."""
        return sp.csr_matrix(values > 0, dtype=np.float32)

    def signal(self, values: Chunk, coverage: float = 1.0) -> Chunk:
        """Damped counts. Depth is only partly divided out, so that a shallow cell's noise is not blown up."""
        damped = with_values(values, np.log1p(values.data))
        return scale_rows(damped, (_depth(squared(damped)) / coverage) ** -0.25)

    def bound(self, normalised: np.ndarray) -> np.ndarray:
        """A probability."""
        return normalised.clip(0, 1)

    def to_counts(self, normalised: np.ndarray, log_size: np.ndarray) -> np.ndarray:
        """The cell's depth, shared out by the probabilities; a factor per feature sets the level later."""
        return normalised * np.exp(log_size)[:, None]


class Protein(Kind):
    """Antibody tag counts."""

    name = "protein"
    usual_names = ("prot", "protein", "proteins", "adt", "cite", "antibody", "antibodycapture", "proteinexpression")
    is_counts = True
    has_panels = True
    max_features = limits.MAX_DENSE_FEATURES
    _BACKGROUND = 10

    def normalise(self, values: Chunk) -> Chunk:
        """log1p minus the cell's mean log1p."""
        return np.log1p(dense(values)) - self.log_size(values)[:, None]

    def signal(self, values: Chunk, coverage: float = 1.0) -> Chunk:
        """As `normalise`, but nearly linear among the few counts that unbound antibody gives."""
        return self.normalise(values / self._BACKGROUND)

    def log_size(self, values: Chunk) -> np.ndarray:
        """The cell's mean log1p; zero for a panel of one, where subtracting it would leave nothing."""
        return np.log1p(dense(values)).mean(1) if values.shape[1] > 1 else super().log_size(values)

    def to_counts(self, normalised: np.ndarray, log_size: np.ndarray) -> np.ndarray:
        """Counts at that mean."""
        return np.expm1(normalised + log_size[:, None]).clip(0)


def _depth(values: Chunk) -> np.ndarray:
    total = row_sums(values)
    return np.where(total > 0, total, np.float32(1))


KINDS: dict[str, Kind] = {kind.name: kind for kind in (Rna(), Atac(), Protein(), Continuous(), Embedding())}


def usual_kind(modality: str) -> Kind | None:
    """The kind that a modality of this name usually holds."""
    plain = "".join(filter(str.isalnum, modality.lower()))
    return next((kind for kind in KINDS.values() if plain in kind.usual_names), None)
