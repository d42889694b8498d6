"""Each method as its tutorial runs it, with its defaults.

A method trains on a task, then returns a function that gives its outputs, so that the clock covers
preprocessing and training alone. `limit` is the most seconds a method may train; None is no limit.
"""

import importlib
import tempfile
import time
from datetime import timedelta
from functools import partialmethod
from types import SimpleNamespace
from unittest.mock import patch

import mudata as md
import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData

from benchmarks.baselines import clr

IMPORTS = {
    "conaae": ["conaae.model"],
    "multivi": ["scvi"],
    "totalvi": ["scvi"],
    "scglue": ["scglue"],
    "maxfuse": ["maxfuse"],
}


def preload(method):
    """Import a method before the clock starts."""
    for module in IMPORTS[method]:
        importlib.import_module(module)


def conaae(task, limit):
    """conaae with its defaults."""
    model = task.fit()

    def outputs():
        out = dict(zip(("rna", "other"), task.embed(model), strict=True))
        if task.setting == "linked":
            out["labels"] = model.predict(task.test_other, task.other_name).to_numpy(str)
        elif task.other_name == "prot":
            out["protein"] = model.translate(task.test_rna, source="rna", target="prot").X
        return out

    return outputs


def _time_limit(limit):
    return {"max_time": timedelta(seconds=limit)} if limit else {}


def multivi(task, limit, max_epochs=500):
    """MultiVI; each held-out modality goes through its own encoder."""
    import scvi

    scvi.settings.seed = 0
    mdata = md.MuData({"rna": task.rna, task.other_name: task.other})
    scvi.model.MULTIVI.setup_mudata(mdata, modalities={"rna_layer": "rna", "atac_layer": task.other_name})
    model = scvi.model.MULTIVI(mdata, n_genes=task.rna.n_vars, n_regions=task.other.n_vars)
    model.train(max_epochs, enable_progress_bar=False, **_time_limit(limit))

    def outputs():
        test = md.MuData({"rna": task.test_rna, task.other_name: task.test_other})
        test.obs["_indices"] = np.arange(test.n_obs)
        return {
            "rna": model.get_latent_representation(test, modality="expression"),
            "other": model.get_latent_representation(test, modality="accessibility"),
            "epochs": len(model.history["train_loss_epoch" if "train_loss_epoch" in model.history else "train_loss"]),
        }

    return outputs


def totalvi(task, limit):
    """totalVI's imputation tutorial: the held-out cells train too, as a batch whose proteins are all zero."""
    import scvi

    scvi.settings.seed = 0
    adata = AnnData(sp.vstack([task.rna.X, task.test_rna.X]).tocsr())
    adata.obs["batch"] = ["train"] * task.rna.n_obs + ["test"] * task.test_rna.n_obs
    adata.obsm["protein"] = np.vstack([task.other.X.toarray(), np.zeros(task.test_other.shape, np.float32)])
    scvi.model.TOTALVI.setup_anndata(adata, batch_key="batch", protein_expression_obsm_key="protein")
    model = scvi.model.TOTALVI(adata, latent_distribution="normal", n_layers_decoder=2)
    model.train(enable_progress_bar=False, **_time_limit(limit))

    def outputs():
        # The truth holds background counts, so the prediction keeps them too.
        _, protein = model.get_normalized_expression(
            indices=np.arange(task.rna.n_obs, adata.n_obs),
            transform_batch="train",
            n_samples=25,
            include_protein_background=True,
            return_mean=True,
        )
        return {"protein": clr(np.asarray(protein)), "epochs": len(model.history["elbo_train"])}

    return outputs


def _log_scaled(adata, target_sum=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata)
    sc.pp.scale(adata)
    return adata


def scglue(task, limit):
    """scGLUE: 100 principal or LSI components or the protein counts as input, and the links as the guidance graph."""
    import ignite
    import networkx as nx
    import scglue
    from scglue.models.base import TrainingPlugin

    class StageLimit(TrainingPlugin):
        """Ends each of the two stages at half the limit."""

        def attach(self, trainer, train_engine, **_):
            start = time.perf_counter()

            @train_engine.on(ignite.engine.Events.EPOCH_STARTED)
            def begin(_):
                epochs.append(time.process_time())

            @train_engine.on(ignite.engine.Events.EPOCH_COMPLETED)
            def end(engine):
                epochs[-1] = time.process_time() - epochs[-1]
                if limit and time.perf_counter() - start > limit / 2:
                    engine.terminate()

    epochs = []
    rna, other = task.rna.copy(), task.other.copy()
    rna.obsm["X_pca"] = sc.pp.pca(_log_scaled(rna).X, n_comps=100)
    scglue.models.configure_dataset(rna, "NB", use_highly_variable=False, use_rep="X_pca")
    if task.other_name == "atac":
        scglue.data.lsi(other, n_components=100, n_iter=15)
        scglue.models.configure_dataset(other, "NB", use_highly_variable=False, use_rep="X_lsi")
    else:
        scglue.models.configure_dataset(other, "NBMixture", use_highly_variable=False)
    graph = nx.MultiDiGraph()
    links = task.links[task.links["rna"].isin(rna.var_names) & task.links[task.other_name].isin(other.var_names)]
    edges = list(zip(links["rna"], links[task.other_name], strict=True))
    loops = [(name, name) for name in [*rna.var_names, *other.var_names]]
    graph.add_edges_from([*edges, *[edge[::-1] for edge in edges], *loops], weight=1.0, sign=1)
    # scGLUE 0.4.1 writes into what `to_numpy` returns, which pandas 3 makes read-only.
    copying = patch.object(pd.Series, "to_numpy", partialmethod(pd.Series.to_numpy, copy=True))
    scglue.models.estimate_balancing_weight = copying(scglue.data.estimate_balancing_weight)
    trainer = scglue.models.scglue.SCGLUETrainer
    fit = trainer.fit
    trainer.fit = lambda self, *args, **kwargs: fit(self, *args, **kwargs, plugins=[StageLimit()])
    with tempfile.TemporaryDirectory() as folder:
        model = scglue.models.fit_SCGLUE({"rna": rna, "other": other}, graph, fit_kws={"directory": folder})

    def outputs():
        latent = {key: model.encode_data(key, adata) for key, adata in (("rna", rna), ("other", other))}
        unit = {key: z / np.linalg.norm(z, axis=1, keepdims=True) for key, z in latent.items()}  # its metric is cosine
        return unit | {"epochs": len(epochs), "epoch_cpu_seconds": min(epochs)}

    return outputs


def maxfuse(task, limit):
    """MaxFuse with the settings of its CITE-seq tutorial; peaks are summed by gene and reduced by LSI."""
    import maxfuse
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer

    # MaxFuse 0.0.2 passes `dtype`, which anndata 0.14 no longer takes.
    maxfuse.graph.ad = SimpleNamespace(AnnData=lambda values, dtype: AnnData(values.astype(dtype)))
    links = task.links[task.links["rna"].isin(task.rna.var_names)]
    genes, columns = np.unique(links["rna"], return_inverse=True)
    rows = task.other.var_names.get_indexer(links[task.other_name])
    by_gene = sp.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (task.other.n_vars, len(genes)))
    shared = [AnnData(task.rna[:, genes].X.copy()), AnnData(task.other.X @ by_gene)]
    varies = np.logical_and(*(adata.X.toarray().std(0) > 1e-5 for adata in shared))
    depth = np.mean([np.median(adata.X.sum(1).A1) for adata in shared])
    shared = [_log_scaled(adata[:, varies], depth).X for adata in shared]
    active = [_log_scaled(task.rna).X]
    if task.other_name == "atac":
        active.append(TruncatedSVD(50, random_state=0).fit_transform(TfidfTransformer().fit_transform(task.other.X)))
    else:
        active.append(_log_scaled(task.other).X)
    active = [x[:, x.std(0) > 1e-5] for x in active]
    rank, shared_rank = min(30, active[1].shape[1] - 1), shared[0].shape[1] - 1
    np.random.seed(0)
    fusor = maxfuse.model.Fusor(*shared, *active)
    fusor.split_into_batches(max_outward_size=5000, matching_ratio=3, metacell_size=2, verbose=False)
    fusor.construct_graphs(15, 15, 30, rank, resolution1=2, resolution2=2, resolution_tol=0.1, verbose=False)
    fusor.find_initial_pivots(0.7, 0.7, min(25, shared_rank), min(20, shared_rank), verbose=False)
    fusor.refine_pivots(0.7, 0.7, 30, rank, cca_components=min(20, rank), n_iters=3, verbose=False)
    fusor.filter_bad_matches(target="pivot", filter_prop=0.3, verbose=False)

    def outputs():
        sides = [z[:, :15] for z in fusor.get_embedding(fusor.active_arr1, fusor.active_arr2)]
        sides = [z - z.mean(1, keepdims=True) for z in sides]  # its metric is correlation
        rna, other = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in sides)
        return {"rna": rna, "other": other}

    return outputs
