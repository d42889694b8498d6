"""On a GPU a step is hundreds of tiny kernels, and launching them costs more than running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

type Loss = Callable[[list[Tensor]], tuple[Tensor, Tensor]]


def replayed(loss: Loss, rows: list[Tensor], weights: list[Tensor]) -> Loss:
    """The loss and its gradient, recorded once as CUDA graphs for minibatches of the shape of `rows`."""
    # Only arguments get a gradient, so the weights are passed, though the loss reads them from the network.
    arguments: Any = ([own.clone() for own in rows], weights)
    recorded: Any = torch.cuda.make_graphed_callables(lambda rows, _: loss(rows), arguments)

    def replay(rows: list[Tensor]) -> tuple[Tensor, Tensor]:
        total, terms = recorded(rows, weights)
        return total, terms.detach().clone()  # the next replay overwrites them

    return replay
