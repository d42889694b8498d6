"""Stream a translation to an h5ad file or a zarr store."""

from contextlib import nullcontext
from pathlib import Path

import h5py
import pandas as pd
import zarr
from anndata import AnnData
from anndata.io import write_elem

from conaae.infer.translation import BLOCK_VALUES, PREDICTION, Translation
from conaae.write.atomic import atomic, check_output


def write_translation(translation: Translation, path: Path, overwrite: bool) -> None:
    """Only one block of cells is in memory at a time."""
    if path.suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"`output` must end in .h5ad or .zarr, not {path.name!r}.")
    check_output(path, overwrite)
    is_zarr, shape = path.suffix == ".zarr", (len(translation.cells), len(translation.var))
    frame = AnnData(obs=pd.DataFrame(index=translation.cells), var=translation.var)
    with atomic(path) as draft:
        with nullcontext(zarr.open_group(draft, mode="w")) if is_zarr else h5py.File(draft, "w") as store:
            write_elem(store, "/", frame)
            arrays = {}
            for layer in translation.layers:
                name = layer if layer == PREDICTION else f"layers/{layer}"
                if is_zarr:
                    chunks = (min(shape[0], max(1, BLOCK_VALUES // shape[1])), shape[1])
                    arrays[layer] = store.create_array(
                        name, shape=shape, chunks=chunks, dtype="float32", overwrite=True
                    )
                else:
                    arrays[layer] = store.create_dataset(name, shape, "float32")
                arrays[layer].attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            for rows, values in translation.blocks():
                for layer, array in values.items():
                    arrays[layer][rows] = array
