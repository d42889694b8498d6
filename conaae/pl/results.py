"""Pictures of training, and of how good the results are."""

# Without it, `inspect.signature` would look up `ConAAE`, which is not imported because scvi-tools is slow to load.
from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from conaae.metrics import feature_correlation, partner_ranks
from conaae.pl.axes import LEGEND_BESIDE, as_label, colours, finish, new_axes
from conaae.read.columns import as_text

if TYPE_CHECKING:
    from conaae.model import ConAAE

MAX_ROWS = 80
_VERDICT_COLOURS = {"supported": "#2a7ab0", "not supported": "#d1495b"}


def history(model: ConAAE, *, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Draw each loss term, their weighted sum and the validation error, by epoch.

    Parameters
    ----------
    model
        A trained model.
    ax
        The axes.
    show
        Whether to show the figure.
    """
    if model.history is None:
        raise ValueError("The model has no history. Call `model.train()` first.")
    ax = new_axes(ax, 7, 4)
    for (name, frame), colour in zip(model.history.items(), colours(len(model.history)), strict=True):
        headline = {"train_loss": "-", "validation_error": "--"}.get(name)
        style = {"color": "black", "linestyle": headline, "linewidth": 2} if headline else {"color": colour}
        ax.plot(frame.index + 1, frame[name], label=name.replace("_", " "), **style)
    ax.set(xlabel="epoch", ylabel="loss", yscale="log")
    ax.legend(**LEGEND_BESIDE)
    return finish(ax, show)


def recall(a: ArrayLike, b: ArrayLike, *, max_k: int = 50, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Draw recall@k beside chance.

    Parameters
    ----------
    a
        One modality's embedding.
    b
        The other's, with each cell in the same row.
    max_k
        The largest k.
    ax
        The axes.
    show
        Whether to show the figure.
    """
    ranks = partner_ranks(a, b)
    n_cells = len(ranks) // 2
    k = np.arange(1, min(max_k, n_cells) + 1)
    ax = new_axes(ax)
    ax.plot(k, np.searchsorted(np.sort(ranks), k) / len(ranks), label="model")
    ax.plot(k, k / n_cells, color="grey", linestyle=":", label="chance")
    ax.set(xlabel=f"k, of {n_cells:,} cells", ylabel="partner among the k nearest", ylim=(0, 1.02))
    ax.legend(frameon=False)
    return finish(ax, show)


def confusion(truth: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Draw the share of each true label that got each predicted one, for the 80 most common.

    Parameters
    ----------
    truth
        One label per cell; missing values are left out.
    predicted
        The same cells' predicted labels.
    ax
        The axes.
    show
        Whether to show the figure.
    """
    table = pd.crosstab(*(as_text(pd.Series(np.asarray(x, object))).to_numpy() for x in (truth, predicted)))
    rows = table.sum(axis=1).nlargest(MAX_ROWS).index.sort_values()
    columns = rows.append(table.sum().drop(rows, errors="ignore").nlargest(10).index)
    shares = table.div(table.sum(axis=1), axis=0).reindex(index=rows, columns=columns, fill_value=0)
    margin = 1.5 + 0.06 * max(len(as_label(name)) for name in columns)
    ax = new_axes(ax, margin + 1.5 + 0.17 * len(columns), margin + 0.5 + 0.17 * len(rows))
    ax.figure.colorbar(
        ax.imshow(shares, cmap="Blues", vmin=0, vmax=1), ax=ax, shrink=0.6, label="share of the true label"
    )
    ax.set_xticks(range(len(columns)), map(as_label, columns), rotation=90, size=8)
    ax.set_yticks(range(len(rows)), map(as_label, rows), size=8)
    ax.set(xlabel="predicted", ylabel="true")
    return finish(ax, show)


def predicted_vs_observed(
    predicted: ArrayLike, observed: ArrayLike, *, title: str = "", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw predictions against measurements, as a density.

    Parameters
    ----------
    predicted
        One feature's values, or cells by features.
    observed
        The same shape, on the same scale.
    title
        The feature's name, say.
    ax
        The axes.
    show
        Whether to show the figure.
    """
    y, x = (
        np.asarray(v.toarray() if hasattr(v, "toarray") else v, float).reshape(-1, 1) for v in (predicted, observed)
    )
    correlation, both = feature_correlation(y, x)[0], np.isfinite(x + y)
    ax = new_axes(ax)
    ax.figure.colorbar(
        ax.hexbin(x[both], y[both], gridsize=45, mincnt=1, bins="log", linewidths=0.1), ax=ax, label="values"
    )
    ax.axline((x[both].mean(),) * 2, slope=1, color="grey", linestyle=":")
    ax.set(xlabel="observed", ylabel="predicted", title=f"{as_label(title)}  r = {correlation:.2f}".strip())
    return finish(ax, show)


def diagnosis(model: ConAAE, *, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Draw :meth:`~conaae.ConAAE.diagnose`: bars for the share of matched cells, dots for the held-out score.

    Parameters
    ----------
    model
        A trained model.
    ax
        The axes.
    show
        Whether to show the figure.
    """
    table = model.diagnose()
    pairs = table["modality_a"] + " – " + table["modality_b"]
    n_overall = pairs.nunique()
    names = pairs + ": " + table["label"] if n_overall > 1 else table["label"].where(table.index > 0, pairs)
    # Where not all rows fit, the unsupported labels are the ones to see.
    shown = [
        *range(n_overall),
        *table["supported"][n_overall:].sort_values(kind="stable").index[:MAX_ROWS].sort_values(),
    ]
    table, rows = table.loc[shown], np.arange(len(shown))
    ax = new_axes(ax, 7, 1.4 + 0.19 * len(rows))
    verdicts = np.where(table["supported"], *_VERDICT_COLOURS.values())
    ax.barh(rows, table["matched"].fillna(1).clip(lower=0.01), color=verdicts, alpha=0.6)
    dots = ax.plot(table["held_out_score"], rows, "o", color="black", markersize=4, label="held-out score")
    ax.set_yticks(rows, map(as_label, names[shown]), size=8)
    ax.set(xlim=(0, 1.02), ylim=(len(rows) - 0.4, -0.6), xlabel="share of cells with a counterpart")
    handles = [Patch(color=colour, alpha=0.6, label=verdict) for verdict, colour in _VERDICT_COLOURS.items()]
    ax.legend(handles=handles + dots, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=8)
    return finish(ax, show)
