import os
from unittest.mock import patch

import matplotlib
import pytest
import torch
from hypothesis import settings

from conaae.datasets import simulate
from tests.helpers import THREE, fit

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def own_environment():
    """A dask cluster leaves its thread limits in `os.environ`, where they would change a later subprocess's sums."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def model():
    """Trained on paired cells of three modalities, with labels on RNA. Tests must not change it."""
    return fit(simulate(2000, THREE), epochs=None, labels_key={"rna": "cell_type"})


@pytest.fixture
def new_cells():
    return simulate(400, THREE, draw=1)


@pytest.fixture
def small():
    return simulate(200, {"rna": 100, "atac": 150})
