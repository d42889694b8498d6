"""One self-contained HTML page of a model's pictures and diagnosis."""

import base64
import io
from collections.abc import Iterator
from importlib.resources import files
from itertools import combinations
from pathlib import Path

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from mudata import MuData

from conaae import keys, pl
from conaae.infer.observed import predicted_and_observed
from conaae.model import ConAAE
from conaae.read.dataset import read_labels
from conaae.write.atomic import atomic
from conaae.write.results import result_column

MAP_POINTS = 3000
MIN_CELLS = 10
type Picture = tuple[str, Axes]


def write_report(model: ConAAE, mdata: MuData, path: Path) -> None:
    """The model has just been trained on `mdata`, and its results are written there."""
    pictures = [(caption, _png(ax)) for caption, ax in _pictures(model, mdata)]
    template = jinja2.Template(files("conaae").joinpath("report.html").read_text("utf-8"), autoescape=True)
    rows = model.diagnose().to_dict("records")
    overall = rows[: len(list(combinations(model.get_var_names(), 2)))]
    with atomic(path) as draft:
        draft.write_text(template.render(summary=repr(model), overall=overall, rows=rows, pictures=pictures), "utf-8")


def _pictures(model: ConAAE, mdata: MuData) -> Iterator[Picture]:
    trained = model._model()
    colourings = ["modality", *([result_column(trained, keys.LABEL)] if trained.fitted.classes else [])]
    maps = pl.embedding(mdata, colourings, method="tsne", max_cells=MAP_POINTS, show=False)
    assert isinstance(maps, list)
    yield from zip(("Joint embedding by modality (t-SNE)", "Joint embedding by predicted label"), maps, strict=False)
    yield "Diagnosis", pl.diagnosis(model, show=False)
    yield "Training", pl.history(model, show=False)
    held_out = model.validation_cells
    for name, cells in held_out.items():
        adata, truth = mdata.mod[name], read_labels(mdata, name, trained.options)[cells]
        if truth.notna().sum() >= MIN_CELLS:
            guess = adata.obs[colourings[1]][cells]
            yield f"Labels of held-out {name} cells", pl.confusion(truth, guess, show=False)
        if len(cells) >= MIN_CELLS:
            scores = trained.encode(mdata, name, lambda scores, _: {"scores": scores}).values["scores"]
            rows = adata.obs_names.get_indexer(cells)
            yield (
                f"Distances between held-out {name} cells: scores against latent",
                pl.distances(scores[rows], adata.obsm[keys.EMBEDDING][rows], show=False),
            )
    for a, b in combinations(held_out, 2) if trained.options.paired else ():
        if len(cells := held_out[a].intersection(held_out[b])) >= MIN_CELLS:
            yield from _paired_pictures(model, mdata, a, b, cells)


def _paired_pictures(model: ConAAE, mdata: MuData, a: str, b: str, cells: pd.Index) -> Iterator[Picture]:
    trained = model._model()
    latent = [mdata.mod[name].obsm[keys.EMBEDDING][mdata.mod[name].obs_names.get_indexer(cells)] for name in (a, b)]
    yield f"Partners of held-out cells, {a} and {b}", pl.recall(latent[0], latent[1], show=False)
    for source, target in ((a, b), (b, a)):
        correlations = trained.modality(source).translators[target].trust.correlation.cpu().numpy()
        if np.isfinite(correlations).any():
            feature = sorted(trained.modality(target).features)[np.nanargmax(correlations)]
            predicted, observed = predicted_and_observed(trained, mdata, source, target, cells, [feature])
            if np.isfinite(predicted + observed).sum() >= MIN_CELLS:
                caption = (
                    f"The {target} feature best predicted from {source}, on training cells. Held out, its "
                    f"correlation is {np.nanmax(correlations):.2f}; the median is {np.nanmedian(correlations):.2f}"
                )
                yield caption, pl.predicted_vs_observed(predicted, observed, title=feature, show=False)


def _png(ax: Axes) -> str:
    buffer = io.BytesIO()
    ax.figure.figure.savefig(buffer, format="png", dpi=100)
    plt.close(ax.figure.figure)
    return base64.b64encode(buffer.getvalue()).decode()
