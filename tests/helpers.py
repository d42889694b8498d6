import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from anndata import AnnData
from mudata import MuData

from conaae import ConAAE, metrics

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CONAAE_DATA", ROOT.parent / "shared" / "data"))
needs_data = pytest.mark.skipif(not (DATA / "upstream").is_dir(), reason="the real data is not at hand")
THREE = {"rna": 200, "atac": 400, "prot": 20}
CITE = {"rna": 200, "prot": 20}


def fit(mdata, *, epochs=8, model=None, train=None, **setup):
    ConAAE.setup_mudata(mdata, **setup)
    fitted = ConAAE(mdata, **(model or {}))
    fitted.train(epochs, **({"accelerator": "cpu"} | (train or {})))
    return fitted


def join(**modalities):
    return MuData({name: adata.copy() for name, adata in modalities.items()})


def with_values(adata, values):
    return AnnData(values, adata.obs.copy(), adata.var.copy())


def foscttm(model, mdata, a="rna", b="atac"):
    return metrics.foscttm(*(model.get_latent_representation(mdata, name) for name in (a, b)))


def accuracy(model, mdata, modality):
    return np.mean(model.predict(mdata, modality).to_numpy(str) == mdata[modality].obs["cell_type"].to_numpy(str))


def clr(counts):
    logged = np.log1p(counts.toarray())
    return logged - logged.mean(1, keepdims=True)


@contextmanager
def served(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
