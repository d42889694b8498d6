import numpy as np
import pytest

from conaae import metrics
from tests.helpers import join


def test_rows_are_calibrated_probabilities_over_k_partners(model, new_cells):
    matches = model.match(new_cells, source="rna", target="atac", k=10)
    assert matches.shape == (400, 400) and (matches.getnnz(1) == 10).all()
    np.testing.assert_allclose(matches.sum(1), 1, rtol=1e-5)
    assert metrics.matching_score(matches) > 20 / 400
    found = matches[matches.diagonal() > 0].toarray()
    right = found.argmax(1) == np.flatnonzero(matches.diagonal() > 0)
    assert found.max(1).mean() == pytest.approx(right.mean(), abs=0.07)


def test_cell_names_and_order_play_no_part(model, new_cells):
    reversed_atac = new_cells["atac"][::-1].copy()
    reversed_atac.obs_names = new_cells["atac"].obs_names
    matches = model.match(join(rna=new_cells["rna"], atac=reversed_atac), source="rna", target="atac")
    expected = model.match(new_cells, source="rna", target="atac")
    np.testing.assert_allclose(matches.toarray()[:, ::-1], expected.toarray(), atol=1e-4)


def test_within_a_column_and_one_to_one(model, new_cells):
    for adata in new_cells.mod.values():
        adata.obs["donor"] = np.arange(400) % 4
    rows, columns = model.match(new_cells, source="rna", target="atac", within="donor").nonzero()
    assert (rows % 4 == columns % 4).all() and len(rows) == 4000
    assigned = model.match(new_cells, source="rna", target="atac", k=30, one_to_one=True)
    assert assigned.sum(0).max() == assigned.sum(1).max() == 1 and assigned.sum() > 380
    assert assigned.diagonal().mean() > 20 / 400
