"""What all pictures share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

LONGEST_LABEL = 40
LEGEND_BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False, "fontsize": 8}


def new_axes(ax: Axes | None, width: float = 5.0, height: float = 4.0) -> Axes:
    """The given axes, or those of a new figure."""
    ax = plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, show: bool | None) -> Axes:
    """Show the figure if asked to, or by default if scanpy would and there is a screen or notebook."""
    if show is None:
        import scanpy

        show = scanpy.settings.autoshow and plt.get_backend().lower() not in ("agg", "pdf", "svg", "ps")
    if show:
        plt.show()
    return ax


def as_label(name: object) -> str:
    """The user's text, shortened if long, and never read as mathematics."""
    text = str(name)
    text = text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"
    return text.replace("$", r"\$")


def colours(n_groups: int) -> np.ndarray:
    """Colours that neighbours in a legend can be told apart by."""
    if n_groups <= 10:
        return plt.get_cmap("tab10")(np.arange(n_groups))
    strong_first = [
        plt.get_cmap(name)(np.arange(20)[start::step])
        for name, step in (("tab20", 2), ("tab20b", 4))
        for start in range(step)
    ]
    return np.resize(np.vstack(strong_first), (n_groups, 4))
