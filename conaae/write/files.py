"""Write a MuData to an h5mu file, atomically, without loading matrices that are on disk."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from anndata.io import read_elem, write_elem
from mudata import MuData

from conaae.read.files import quiet_mudata
from conaae.write.atomic import atomic

_COPIED_AT_ONCE = 2**24


def write_mudata(mdata: MuData, path: Path, **options: Any) -> None:
    """A MuData, as mudata writes it."""
    with atomic(path) as draft, quiet_mudata():
        mdata.write_h5mu(draft, **options)


def write_streamed(mdata: MuData, groups: dict[str, Any], path: Path) -> None:
    """A MuData from `OpenFiles`, which this empties. Its matrices are copied from their `groups`, file to file."""
    kept = {}
    for name, group in groups.items():
        adata: AnnData = mdata.mod[name]
        on_disk = [
            key
            for key, layer in adata.layers.items()
            if key is not None and not isinstance(layer, np.ndarray) and not sp.issparse(layer)
        ]
        kept[name] = [key for key in ("X", "raw") if key in group] + [f"layers/{key}" for key in on_disk]
        adata.X = None
        for key in on_disk:
            del adata.layers[key]
    with atomic(path) as draft, quiet_mudata():
        mdata.write_h5mu(draft)
        with h5py.File(draft, "a") as file:
            for name, keys in kept.items():
                for key in keys:
                    file["mod"][name].pop(key, None)
                    _copy(groups[name][key], file["mod"][name], key)


def _copy(element: Any, parent: h5py.Group, key: str) -> None:
    if isinstance(element, h5py.HLObject):
        parent.copy(element, key)
    elif element.attrs.get("encoding-type") in ("dataframe", "null"):
        write_elem(parent, key, read_elem(element))
    elif hasattr(element, "shape"):
        copied = parent.create_dataset(key, element.shape, element.dtype)
        step = max(1, _COPIED_AT_ONCE // int(np.prod(element.shape[1:])))
        for start in range(0, element.shape[0], step):
            copied[start : start + step] = element[start : start + step]
        copied.attrs.update(dict(element.attrs))
    else:
        group = parent.create_group(key)
        group.attrs.update(dict(element.attrs))
        for child in element:
            _copy(element[child], group, child)
