"""Read h5mu, h5ad, zarr and Cell Ranger files, leaving matrices on disk where they can be streamed."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import mudata
import zarr
from anndata import AnnData
from anndata.abc import CSCDataset
from anndata.io import read_elem, sparse_dataset
from mudata import MuData

_ANNOTATION_SLOTS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp")


@contextmanager
def quiet_mudata() -> Iterator[None]:
    """Silence mudata's notices of names that two modalities share, which are fine here."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", ".*(names are not unique|Cannot join columns|Duplicated obs_names|are duplicated)"
        )
        yield


def read_mudata(path: Path) -> MuData:
    """A whole h5mu file, in memory."""
    with quiet_mudata():
        return mudata.read_h5mu(path)


class OpenFiles(ExitStack):
    """Input files, open for reading until the block ends. `groups` holds each streamed modality's place on disk."""

    def __init__(self) -> None:
        super().__init__()
        self.groups: dict[str, Any] = {}

    def mudata(self, path: Path) -> MuData:
        """An h5mu file, a MuData zarr store, or a Cell Ranger `.h5` with several feature types."""
        root = self._open(path)
        if "matrix" in root:
            return _read_cell_ranger(path)
        if "mod" not in root:
            raise ValueError(
                f"{path} holds no modalities. Give an .h5mu file, or one file each: rna=a.h5ad atac=b.h5ad."
            )
        order = [str(name) for name in root["mod"].attrs.get("mod-order", list(root["mod"]))]
        modalities = {name: self._lazy(name, root["mod"][name]) for name in order}
        slots = {slot: read_elem(root[slot]) for slot in _ANNOTATION_SLOTS if slot in root}
        with quiet_mudata():
            mdata = MuData(modalities)
        _restore_annotations(mdata, slots)
        return mdata

    def modalities(self, paths: dict[str, Path]) -> MuData:
        """One h5ad file, AnnData zarr store or Cell Ranger `.h5` per modality."""
        modalities = {}
        for name, path in paths.items():
            root = self._open(path)
            if "matrix" in root:
                found = _read_cell_ranger(path).mod
                if name not in found and len(found) > 1:
                    raise ValueError(f"{path} holds {', '.join(found)}, but no {name}. Use one of those names.")
                modalities[name] = found[name] if name in found else next(iter(found.values()))
            elif "mod" in root or "obs" not in root:
                raise ValueError(f"{path} is not one AnnData. Give an .h5mu file alone, without a name before it.")
            else:
                modalities[name] = self._lazy(name, root)
        with quiet_mudata():
            return MuData(modalities)

    def _open(self, path: Path) -> Any:
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        try:
            return zarr.open_group(path, mode="r") if path.is_dir() else self.enter_context(h5py.File(path, "r"))
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} is not a whole .h5mu, .h5ad, .h5 or .zarr file: {error}") from None

    def _lazy(self, name: str, group: Any) -> AnnData:
        self.groups[name] = group
        slots = {slot: read_elem(group[slot]) for slot in _ANNOTATION_SLOTS if slot in group}
        layers = {key: _matrix(group["layers"][key]) for key in (group["layers"] if "layers" in group else ())}
        with quiet_mudata():
            return AnnData(_matrix(group["X"]) if "X" in group else None, layers=layers, **slots)


def _matrix(element: Any) -> Any:
    if hasattr(element, "shape"):
        return element
    matrix = sparse_dataset(element)
    # Rows of a matrix stored by column cannot be streamed.
    return matrix.to_memory() if isinstance(matrix, CSCDataset) else matrix


def _restore_annotations(mdata: MuData, slots: dict[str, Any]) -> None:
    """The file's own order of cells and features may differ from that of a MuData built from its modalities."""
    mdata.uns.update(slots.get("uns", {}))
    for axis in ("obs", "var"):
        stored, frame = slots[axis], getattr(mdata, axis)
        if stored.index.equals(frame.index):
            rows: Any = slice(None)
        elif stored.index.is_unique and frame.index.isin(stored.index).all():
            rows = stored.index.get_indexer(frame.index)
        else:
            raise ValueError(
                f"The file's `{axis}_names` are out of date. Read it, call `mdata.update()` and save it again."
            )
        for key, column in stored.iloc[rows].items():
            frame[key] = column.values
        for key, value in slots.get(f"{axis}m", {}).items():
            if key not in mdata.mod:
                getattr(mdata, f"{axis}m")[key] = value.iloc[rows] if hasattr(value, "iloc") else value[rows]
        for key, value in slots.get(f"{axis}p", {}).items():
            getattr(mdata, f"{axis}p")[key] = value[rows][:, rows]


def _read_cell_ranger(path: Path) -> MuData:
    try:
        import muon
    except ImportError:
        raise ValueError(f"Reading the Cell Ranger file {path} needs muon. Install it: pip install muon") from None
    with quiet_mudata(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        mdata = muon.read_10x_h5(path, extended=False)
        for adata in mdata.mod.values():  # Cell Ranger's references repeat a few gene symbols
            adata.var_names_make_unique()
        return MuData(dict(mdata.mod))
