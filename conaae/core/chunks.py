"""A chunk is some rows of a matrix in memory: float32, dense or CSR."""

import warnings

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

type Chunk = np.ndarray | sp.csr_matrix


def dense(chunk: Chunk) -> np.ndarray:
    """The chunk as an array."""
    return chunk if isinstance(chunk, np.ndarray) else chunk.toarray()


def row_sums(chunk: Chunk) -> np.ndarray:
    """One sum per cell."""
    return chunk @ np.ones(chunk.shape[1], np.float32)


def column_means(chunk: Chunk) -> np.ndarray:
    """One mean per feature, in double precision."""
    return np.full(chunk.shape[0], 1 / chunk.shape[0]) @ chunk


def with_values(chunk: sp.csr_matrix, values: np.ndarray) -> sp.csr_matrix:
    """The same non-zero positions, holding other values."""
    return sp.csr_matrix((values, chunk.indices, chunk.indptr), chunk.shape)


def scale_rows(chunk: sp.csr_matrix, factors: np.ndarray) -> sp.csr_matrix:
    """Each row times its factor."""
    return with_values(chunk, chunk.data * np.repeat(factors.astype(np.float32), np.diff(chunk.indptr)))


def squared(chunk: Chunk) -> Chunk:
    """Each value squared."""
    return np.square(chunk) if isinstance(chunk, np.ndarray) else with_values(chunk, np.square(chunk.data))


def stack(chunks: list[Chunk]) -> Chunk:
    """The chunks, one below the other."""
    return np.vstack(chunks) if isinstance(chunks[0], np.ndarray) else sp.vstack(chunks, format="csr")


def to_tensor(chunk: Chunk, device: torch.device) -> Tensor:
    """A float32 tensor, sparse if the chunk is."""
    if isinstance(chunk, np.ndarray):
        return torch.as_tensor(chunk, dtype=torch.float32, device=device)
    parts = [torch.as_tensor(part, device=device) for part in (chunk.indptr, chunk.indices, chunk.data)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are implicitly)")
        return torch.sparse_csr_tensor(parts[0], parts[1], parts[2].float(), chunk.shape, check_invariants=False)


def to_array(tensor: Tensor) -> np.ndarray:
    """The tensor on the host."""
    return tensor.detach().cpu().numpy()
