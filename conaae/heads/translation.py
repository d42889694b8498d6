"""Predict every feature of one modality from another's scores.

A bottleneck drops what prediction needs, so the default does not go through the latent. Kernel ridge predicts the
target's scores, a short code, and a linear readout turns the code into features. A published model's code is its
decoder's last hidden layer.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conaae.core.chunks import dense, to_array
from conaae.core.neighbours import nearest, some, some_rows
from conaae.core.state import State
from conaae.heads.kernels import Landmarks
from conaae.heads.ridge import Ridge
from conaae.heads.trust import Trust, Truth, assess
from conaae.prepare import Prepared
from conaae.project.full_features import FullFeatures
from conaae.project.panels import gap_patterns
from conaae.project.reduction import STRONG_COMPONENTS
from conaae.train.networks import Autoencoders

LANDMARKS = 600
KERNEL_WIDTH = 0.5
WEAK_FOCUS = 0.1
MAX_CELLS = 10_000
MAX_CHECKED = 1000
MIN_CHECKED = 4
ENOUGH_TRUE_PAIRS = 200
MIN_MEASURED = 10


@dataclass
class Translator(State):
    """From one source to one target. With no `landmarks`, the code comes from the decoder."""

    landmarks: Landmarks | None
    to_code: Tensor
    code_bias: Tensor
    slopes: Tensor  # code x features
    intercepts: Tensor
    count_factors: Tensor
    trust: Trust

    def code(self, scores: Tensor, latent: Tensor, network: Autoencoders, target: int) -> Tensor:
        """A short row per cell from which every feature follows linearly."""
        if self.landmarks is None:
            return network.decoder(target).hidden(latent)
        return torch.addmm(self.code_bias, self.landmarks(scores), self.to_code)


def fit_translator(
    source: Prepared, target: Prepared, latent: tuple[Tensor, Tensor], network: Autoencoders
) -> Translator:
    """Fit on true pairs; where they are few, on neighbours in the latent as well."""
    device = latent[0].device
    true_rows = torch.as_tensor(source.side.sample.paired_rows(target.side.sample), device=device)
    true_rows = true_rows[:, some_rows(true_rows.shape[1], MAX_CELLS, device)]
    rows = _with_neighbours(true_rows, source, latent)
    truth, kind = _truth(target), target.side.sample.feature_kind
    inputs = target.cells.inputs
    if (
        isinstance(inputs, FullFeatures)
        and target.side.sample.feature_values is target.side.sample.values
        and kind.name != "atac"
    ):
        checked = true_rows[:, source.cells.held_out[true_rows[0]]]
        n_true, rows = checked.shape[1], checked if checked.shape[1] >= MIN_CHECKED else rows[:, :MAX_CHECKED]
        last, scale = network.decoder(target.number).output, torch.where(inputs.scale > 0, 1 / inputs.scale, 0)
        landmarks, to_code, code_bias = None, latent[0].new_empty(0), latent[0].new_empty(0)
        codes = network.decoder(target.number).hidden(latent[0][rows[0]])
        final = trial = (last.weight[:-1].T * scale, last.bias[:-1] * scale + inputs.mean)
        truth, n_checked = truth.rows(to_array(rows[1])), len(codes)
    else:
        landmarks, to_code, code_bias, codes = _kernel_ridge(source, rows[0], target.cells.scores[rows[1]])
        truth, n_true = truth.rows(to_array(rows[1])), true_rows.shape[1]
        n_checked = max(1, min(MAX_CHECKED, len(codes) // 4, n_true if n_true >= MIN_CHECKED else MAX_CHECKED))
        trial = _readout(codes[n_checked:], truth.rows(np.arange(n_checked, len(codes))))
        final = _readout(codes, truth)
    slopes, intercepts = map(to_array, trial)
    trust, factors = assess(to_array(codes[:n_checked]), slopes, intercepts, truth.rows(np.arange(n_checked)), kind)
    if min(n_true, n_checked) < MIN_CHECKED:
        trust = Trust.unknown(len(factors))
    return Translator(landmarks, to_code, code_bias, *final, factors, trust).to(device)


def _with_neighbours(true_rows: Tensor, source: Prepared, latent: tuple[Tensor, Tensor]) -> Tensor:
    """True pairs first."""
    if true_rows.shape[1] >= ENOUGH_TRUE_PAIRS:
        return true_rows
    cells = some((~source.cells.apart).index_fill(0, true_rows[0], False).nonzero()[:, 0], MAX_CELLS // 2)
    close = nearest(latent[0][cells], latent[1], 5)[1]
    partners = close.gather(1, torch.randint_like(close[:, :1], close.shape[1]))[:, 0]
    return torch.cat([true_rows, torch.stack([cells, partners])], 1)


def _truth(target: Prepared) -> Truth:
    sample, counts = target.side.sample, target.side.completed_features
    unmeasured = np.isnan(dense(sample.feature_values)) if sample.feature_kind.has_panels else None
    return Truth(counts, sample.feature_kind.normalise(counts), to_array(target.log_sizes), unmeasured)


def _kernel_ridge(source: Prepared, rows: Tensor, targets: Tensor) -> tuple[Landmarks, Tensor, Tensor, Tensor]:
    """The map to the code, and each training cell's code as if it had been left out."""
    scores, n_components = source.cells.scores[rows], source.projection.n_components
    focus = torch.ones_like(scores[0])
    if scores.shape[1] > n_components:
        # Guided scores hold what the weak components know of the target, without their noise.
        focus[STRONG_COMPONENTS:n_components] = WEAK_FOCUS
    landmarks = Landmarks.pick(scores, min(LANDMARKS, len(scores) // 2), KERNEL_WIDTH, focus)
    whitener = landmarks.whitener()
    ridge = Ridge(landmarks(scores) @ whitener)
    slopes, intercepts = ridge.fit(to_array(targets))
    return landmarks, whitener @ slopes, intercepts, ridge.left_out(targets)


def _readout(codes: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
    """Each feature is fitted on the cells that measured it, or, if hardly any did, on its filled-in values."""
    slopes, intercepts = Ridge(codes).fit(truth.normalised)
    if truth.unmeasured is not None:
        for gaps, features in gap_patterns(truth.unmeasured.T):
            if gaps.any() and (~gaps).sum() >= MIN_MEASURED:
                rows = np.flatnonzero(~gaps)
                slopes[:, features], intercepts[features] = Ridge(codes[rows]).fit(truth.normalised[rows][:, features])
    return slopes, intercepts
