"""Batch removal beside Harmony, scored by scib-metrics on the RNA cells."""

import harmonypy
import numpy as np
import pandas as pd
import scanpy as sc
import torch
from anndata import AnnData
from scib_metrics.benchmark import Benchmarker
from sklearn.linear_model import LogisticRegression

from benchmarks.common import publish, read
from conaae import ConAAE
from conaae.kinds import KINDS
from conaae.project.reduction import Reduction


def labels_in_every_batch(rna, scores):
    """The given types. Cells without one are model-labelled by logistic regression on batch-centred scores."""
    if rna.obs["cell_type"].notna().all():
        return rna.obs["cell_type"].to_numpy(str)
    known = rna.obs["cell_type"].notna().to_numpy()
    centred = scores - pd.DataFrame(scores).groupby(rna.obs["batch"].to_numpy(str)).transform("mean").to_numpy()
    guessed = LogisticRegression(C=0.05, max_iter=300).fit(centred[known], rna.obs["cell_type"][known]).predict(centred)
    return np.where(known, rna.obs["cell_type"].astype(str), guessed)


def compare(name):
    """Neither method sees a label. Harmony starts from the same 64 scores as conaae."""
    mdata = read(name)
    rna = mdata["rna"]
    torch.manual_seed(0)
    scores = Reduction(rna.X.astype(np.float32), KINDS["rna"], torch.device("cpu")).components.numpy()
    harmony = np.asarray(harmonypy.run_harmony(scores.astype(float), rna.obs, "batch", verbose=False).Z_corr)
    ConAAE.setup_mudata(mdata, batch_key="batch")
    model = ConAAE(mdata)
    model.train()
    embeddings = {
        "uncorrected": scores,
        "Harmony": harmony if len(harmony) == len(scores) else harmony.T,
        "conaae": model.get_latent_representation(modality="rna"),
    }
    obs = pd.DataFrame({"batch": rna.obs["batch"], "label": labels_in_every_batch(rna, scores)})
    adata = sc.pp.sample(AnnData(scores, obs, obsm=embeddings), n=min(len(obs), 5000), rng=0, copy=True)
    benchmarker = Benchmarker(
        adata,
        "batch",
        "label",
        list(embeddings),
        pre_integrated_embedding_obsm_key="uncorrected",
        progress_bar=False,
    )
    benchmarker.benchmark()
    results = benchmarker.get_results(min_max_scale=False).loc[list(embeddings)]
    print(results.T)
    return [
        {"data": name, "method": method} | {key: float(row[key]) for key in ("Batch correction", "Bio conservation")}
        for method, row in results.iterrows()
    ]


if __name__ == "__main__":
    publish("batches", [row for name in ("cite_pbmc", "cite_mosaic_small") for row in compare(name)])
