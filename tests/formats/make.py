"""Save a tiny model and its outputs as the fixture of a new format: `python -m tests.formats.make`."""

from pathlib import Path

import numpy as np

from conaae.datasets import simulate
from conaae.write.saved import FORMAT
from tests.helpers import fit


def outputs(model, mdata):
    counts = model.translate(mdata, source="rna", target="prot", scale="counts", interval=0.9)
    return {
        "latent": model.get_latent_representation(mdata),
        "probabilities": model.predict(mdata, soft=True).to_numpy(),
        "novelty": model.get_novelty(mdata).to_numpy(),
        "counts": counts.X,
        "upper": counts.layers["upper"],
        "rna": model.translate(mdata, source="prot", target="rna").X[:10],
        "match": model.match(mdata, source="rna", target="prot", k=1000)[:10].toarray(),
        "effects": model.get_feature_associations("rna", "prot", n_top=2)["effect"].to_numpy(),
        "history": model.history["train_loss"].to_numpy(),
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / str(FORMAT)
    cells = simulate(150, {"rna": 70, "prot": 6}, n_types=3, n_batches=2, overlap=0.6, depth=100)
    tiny = fit(cells, labels_key="cell_type", batch_key="batch", model={"n_latent": 4})
    tiny.save(folder, save_anndata=True)
    np.savez_compressed(folder / "outputs.npz", **outputs(tiny, cells))
