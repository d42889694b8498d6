"""Pictures of the joint embedding."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from mudata import MuData
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist
from scipy.stats import pearsonr
from sklearn.manifold import TSNE

from conaae import keys
from conaae.core.chunks import dense
from conaae.pl.axes import LEGEND_BESIDE, as_label, colours, finish, new_axes
from conaae.read.columns import find_groups

MODALITY = "modality"
MAX_LEGEND_ENTRIES = 60
LEGEND_ROWS = 20
_NUMBERED_FROM = 11
_GREY = (0.8, 0.8, 0.8, 1.0)


def embedding(
    mdata: MuData,
    color: str | Sequence[str] = MODALITY,
    *,
    method: Literal["umap", "tsne"] = "umap",
    max_cells: int = 10_000,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw every modality's own embedding in one map, so that a paired cell appears once per modality.

    Parameters
    ----------
    mdata
        Data after :meth:`~conaae.ConAAE.write_to_mudata`. A 2-D embedding is drawn as it is.
    color
        ``"modality"`` or an ``obs`` column, such as ``"conaae_label"``; several give a figure each, of the same map.
    method
        How to reduce the embedding to two dimensions.
    max_cells
        The most points to draw.
    ax
        The axes, one per colouring.
    show
        Whether to show the figure.
    """
    names = [name for name, adata in mdata.mod.items() if keys.EMBEDDING in adata.obsm]
    if not names or method not in ("umap", "tsne"):
        raise ValueError("Call `model.write_to_mudata()` first, and choose `method='umap'` or `'tsne'`.")
    rng, rows = np.random.default_rng(0), {}
    for name in names:
        measured = np.flatnonzero(mdata.mod[name].obsm[keys.EMBEDDING].any(1))
        rows[name] = rng.permutation(measured)[: max_cells // len(names)]
    wanted = [color] if isinstance(color, str) else list(color)
    columns = [_column(mdata, rows, key) for key in wanted]
    order = rng.permutation(len(columns[0]))
    latent = np.vstack([mdata.mod[name].obsm[keys.EMBEDDING][own] for name, own in rows.items()])
    points = _flatten(latent[order], method)
    given: Sequence[Axes | None] = [None] * len(wanted) if ax is None else [ax] if isinstance(ax, Axes) else ax
    drawn = [
        _scatter(points, column.iloc[order], key, own) for column, key, own in zip(columns, wanted, given, strict=True)
    ]
    finish(drawn[0], show)
    return drawn[0] if isinstance(color, str) else drawn


def distances(
    inputs: ArrayLike, latent: ArrayLike, *, max_cells: int = 500, ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw a heat map of cell-to-cell distances in the input against those in the latent.

    Parameters
    ----------
    inputs
        Cells by normalised features or components, dense or sparse.
    latent
        The same cells' embedding.
    max_cells
        How many evenly spaced cells to compare.
    ax
        The axes.
    show
        Whether to show the figure.
    """
    latent = np.asarray(latent)
    if np.shape(inputs)[0] != len(latent):
        raise ValueError("`inputs` and `latent` must hold the same cells.")
    rows = np.linspace(0, len(latent) - 1, min(max_cells, len(latent))).astype(int)
    values = inputs.tocsr() if hasattr(inputs, "tocsr") else np.asarray(inputs)
    before, after = pdist(dense(values[rows])), pdist(latent[rows])
    ax = new_axes(ax)
    ax.figure.colorbar(
        ax.hexbin(before, after, gridsize=45, mincnt=1, bins="log", linewidths=0.1), ax=ax, label="pairs of cells"
    )
    ax.set(
        xlabel="distance in the input", ylabel="distance in the latent", title=f"r = {pearsonr(before, after)[0]:.2f}"
    )
    return finish(ax, show)


def _column(mdata: MuData, rows: dict[str, np.ndarray], key: str) -> pd.Series:
    """One value per point: floats for a quantity, text for groups."""
    if key == MODALITY:
        return pd.Series([name for name, own in rows.items() for _ in own], dtype=object)
    is_quantity = any(_is_quantity(data.obs[key]) for data in (mdata, *mdata.mod.values()) if key in data.obs)
    parts = []
    for name, own in rows.items():
        obs = mdata.mod[name].obs
        column = obs[key] if is_quantity and key in obs else find_groups(mdata, name, key)
        parts.append(np.full(len(own), np.nan) if column is None else column.to_numpy(object, na_value=np.nan)[own])
    joined = pd.Series(np.concatenate(parts), dtype=float if is_quantity else object)
    if joined.isna().all():
        raise ValueError(f"`color={key!r}` is neither 'modality' nor a column of `obs`.")
    return joined


def _is_quantity(column: pd.Series) -> bool:
    """A few whole numbers are clusters or time points."""
    return column.dtype.kind in "fiu" and (column.nunique() > MAX_LEGEND_ENTRIES or bool((column % 1 > 0).any()))


def _flatten(latent: np.ndarray, method: str) -> np.ndarray:
    if latent.shape[1] <= 2:
        return np.c_[latent, np.zeros(len(latent))][:, :2]
    if method == "tsne":
        return TSNE(perplexity=min(30, len(latent) / 4), max_iter=500, random_state=0).fit_transform(latent)
    import scanpy

    adata = AnnData(latent)
    scanpy.pp.neighbors(adata, use="X", transformer="sklearn")  # the default spends half a minute compiling
    scanpy.tl.umap(adata)
    return adata.obsm["X_umap"]


def _scatter(points: np.ndarray, column: pd.Series, title: str, ax: Axes | None) -> Axes:
    x, y = points.T
    style: dict[str, Any] = {"s": min(20, 20_000 / len(points)), "linewidths": 0, "rasterized": True}
    if column.dtype.kind == "f":
        ax = new_axes(ax, 5.5, 4.5)
        ax.figure.colorbar(ax.scatter(x, y, c=column, **style), ax=ax)
    else:
        groups = sorted(column.value_counts().index[:MAX_LEGEND_ENTRIES])
        codes, palette = pd.Index(groups).get_indexer(column), colours(len(groups))
        n_columns, numbered = -(-len(groups) // LEGEND_ROWS), len(groups) >= _NUMBERED_FROM
        ax = new_axes(ax, 4.5 + n_columns * (0.7 + 0.06 * max(len(as_label(group)) for group in groups)), 4.5)
        ax.scatter(x, y, c=np.vstack([palette, _GREY])[codes], **style)
        if numbered:
            _number_groups(ax, points, codes)
        labels = [f"{f'{code + 1} ' if numbered else ' '}{as_label(group)}" for code, group in enumerate(groups)]
        handles = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in palette]
        ax.legend(handles, labels, ncols=n_columns, handletextpad=0, columnspacing=0.5, **LEGEND_BESIDE)
    ax.set_title(as_label(title))
    ax.set_axis_off()
    return ax


def _number_groups(ax: Axes, points: np.ndarray, codes: np.ndarray) -> None:
    """Past ten groups, colour alone cannot tell them apart."""
    halo = [withStroke(linewidth=2, foreground="white")]
    for code in range(codes.max() + 1):
        own = points[codes == code]
        x, y = own[np.abs(own - np.median(own, 0)).sum(1).argmin()]
        ax.text(x, y, str(code + 1), size=8, ha="center", va="center", path_effects=halo)
