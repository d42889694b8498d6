"""How the data is stored never changes the answer."""

from unittest.mock import patch

import anndata
import dask.array
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from conaae import ConAAE
from conaae.datasets import simulate
from conaae.write.files import write_mudata
from tests.helpers import fit, join, with_values

CELLS = simulate(300, {"rna": 90, "atac": 120, "prot": 10}, overlap=0.4, n_batches=2)
STORAGE = [np.asarray, np.asfortranarray, sp.csr_matrix, sp.csc_matrix, sp.csr_array, sp.csc_array]


def answer(mdata, **train):
    model = fit(mdata, epochs=3, labels_key={"rna": "cell_type"}, batch_key="batch", train=train)
    latent = pd.DataFrame(model.get_latent_representation(), mdata.obs_names)
    tables = [latent, model.predict(soft=True), model.translate(source="atac", target="rna").to_df()]
    return [table.sort_index().sort_index(axis=1).to_numpy() for table in tables]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.fixture(scope="module")
def expected():
    return answer(CELLS.copy())


@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    storage=st.sampled_from(STORAGE),
    dtype=st.sampled_from([np.uint16, np.int32, np.int64, np.float32, np.float64]),
    chunk=st.sampled_from([37, 100, 4096]),
)
def test_row_order_feature_order_storage_and_chunk_size(expected, seed, storage, dtype, chunk):
    rng = np.random.default_rng(seed)
    shuffled = {name: x[rng.permutation(x.n_obs)][:, rng.permutation(x.n_vars)] for name, x in CELLS.mod.items()}
    mdata = join(**{name: with_values(x, storage(x.X.toarray().astype(dtype))) for name, x in shuffled.items()})
    with patch("conaae.read.matrix.SPARSE_CHUNK_ROWS", chunk):
        assert_same(answer(mdata), expected)
    for name, adata in mdata.mod.items():
        assert adata.X.dtype == dtype and (sp.csr_matrix(adata.X) != shuffled[name].X).nnz == 0


@pytest.mark.filterwarnings("ignore:.*view")
def test_a_view(expected):
    assert_same(answer(CELLS.copy()[:]), expected)


def test_unsorted_indices_and_stored_zeros_are_left_as_they_are(expected):
    mdata = CELLS.copy()
    full = mdata["rna"].X.toarray()
    n_cells, n_genes = full.shape
    parts = (full[:, ::-1].ravel(), np.tile(np.arange(n_genes)[::-1], n_cells), np.arange(n_cells + 1) * n_genes)
    mdata["rna"].X = sp.csr_matrix(parts, full.shape, copy=True)
    assert_same(answer(mdata), expected)
    np.testing.assert_array_equal(mdata["rna"].X.data, parts[0])


def test_a_backed_file_is_never_written(expected, tmp_path):
    write_mudata(CELLS.copy(), path := tmp_path / "cells.h5mu")
    before = path.read_bytes()
    assert_same(answer(mudata.read_h5mu(path, backed="r")), expected)
    assert path.read_bytes() == before


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr)")
@pytest.mark.parametrize("opener", ["zarr", "lazy", "dense dask"])
def test_zarr_and_dask(expected, tmp_path, opener):
    store, mdata = zarr.open_group(tmp_path / "cells.zarr"), CELLS.copy()
    for name, adata in CELLS.mod.items():
        anndata.io.write_elem(store, name, adata.X)
        mdata.mod[name] = with_values(
            adata,
            {
                "zarr": anndata.io.sparse_dataset(store[name]),
                "lazy": anndata.experimental.read_elem_lazy(store[name]),
                "dense dask": dask.array.from_array(adata.X.toarray(), (50, 40)),
            }[opener],
        )
    assert_same(answer(mdata), expected)


def test_a_file_stored_by_column_is_refused(tmp_path):
    write_mudata(join(rna=with_values(CELLS["rna"], CELLS["rna"].X.tocsc()), atac=CELLS["atac"]), tmp_path / "a.h5mu")
    with pytest.raises(ValueError, match="CSC.*tocsr"):
        ConAAE.setup_mudata(mudata.read_h5mu(tmp_path / "a.h5mu", backed="r"))


def test_a_subsample_keeps_a_rare_unlabelled_type_and_every_cell_is_embedded():
    mdata = simulate(20_000, n_types=[0.25, 0.25, 0.25, 0.247, 0.003])
    model = fit(mdata, train={"max_cells": 2000})
    latent, rare = model.get_latent_representation(), (mdata["rna"].obs["cell_type"] == "type 4").to_numpy()
    nearest = np.argsort(-latent @ latent[rare].mean(0))[: rare.sum()]
    assert len(latent) == 20_000 and rare[nearest].mean() > 0.9
    assert (
        mdata["rna"].obs["cell_type"][model._training_set.modalities["rna"].side.sample.names].eq("type 4").sum() > 15
    )
