"""The arguments of `setup_mudata`, checked and made explicit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData
from mudata import MuData

from conaae import limits
from conaae.core.messages import examples
from conaae.core.state import State
from conaae.kinds import KINDS, usual_kind
from conaae.read.columns import ColumnKey, as_text, resolve_keys

EXAMPLE_CALL = "ConAAE.setup_mudata(mudata.MuData({'rna': rna, 'atac': atac}))"


@dataclass
class Options(State):
    """Where each modality's values, labels and batches are, and what kind they are."""

    kinds: dict[str, str]
    layers: dict[str, str]
    use_rep: dict[str, str]
    labels_key: dict[str, str]
    unlabeled_category: str | None
    batch_key: dict[str, str]
    unmeasured: dict[str, dict[str, list[str]]]
    paired: bool

    @classmethod
    def resolve(
        cls,
        mdata: MuData,
        modalities: Sequence[str] | None,
        *,
        kinds: Mapping[str, str] | None,
        layers: Mapping[str, str | None] | None,
        use_rep: Mapping[str, str | None] | None,
        labels_key: ColumnKey,
        unlabeled_category: object,
        batch_key: ColumnKey,
        measured: Mapping[str, pd.DataFrame] | None,
        paired: bool,
    ) -> Options:
        """Check the arguments against the MuData."""
        names = _modalities(mdata, modalities)
        kinds, use_rep = _per_modality(kinds, "kinds", mdata), _per_modality(use_rep, "use_rep", mdata)
        columns = {}
        for argument, key in (("labels_key", labels_key), ("batch_key", batch_key)):
            explicit = key if isinstance(key, str | None) else _only(_per_modality(key, argument, mdata), names)
            columns[argument] = resolve_keys(mdata, names, explicit or None, argument)
        masks = _only(_per_modality(measured, "measured", mdata), names)
        return cls(
            kinds={name: _kind(name, kinds.get(name), name in use_rep) for name in names},
            layers=_only(_per_modality(layers, "layers", mdata), names),
            use_rep=_only(use_rep, names),
            unlabeled_category=None if unlabeled_category is None else _text(unlabeled_category),
            unmeasured={name: _unmeasured(name, mask, mdata.mod[name].var_names) for name, mask in masks.items()},
            paired=bool(paired),
            **columns,
        )


def require_mudata(mdata: object) -> None:
    """Refuse anything else, showing the call to make."""
    if not isinstance(mdata, MuData):
        hint = " Split it by `var['feature_types']` if it holds several." if isinstance(mdata, AnnData) else ""
        raise TypeError(
            f"Expected a MuData with one AnnData per modality, not {type(mdata).__name__}. Call `{EXAMPLE_CALL}`.{hint}"
        )


def _modalities(mdata: MuData, modalities: Sequence[str] | None) -> list[str]:
    require_mudata(mdata)
    if isinstance(modalities, Mapping):
        meant = [name for name in dict.fromkeys(modalities.values()) if name in mdata.mod]
        raise TypeError(
            "`modalities` is a list of names here, not a dictionary as in MultiVI. "
            f"Call `ConAAE.setup_mudata(mdata, modalities={meant if len(meant) > 1 else list(mdata.mod)})`."
        )
    given = mdata.mod if modalities is None else [modalities] if isinstance(modalities, str) else modalities
    names = list(dict.fromkeys(given))
    _require_known(names, "modalities", mdata)
    if not 2 <= len(names) <= limits.MAX_MODALITIES:
        raise ValueError(
            f"ConAAE integrates 2 to {limits.MAX_MODALITIES} modalities, but got {len(names)} ({examples(names)}). "
            f"Call, for example, `{EXAMPLE_CALL}`; batches of one modality belong in one AnnData with `batch_key=`."
        )
    return names


def _require_known(names: Any, argument: str, mdata: MuData) -> None:
    if unknown := [name for name in names if name not in mdata.mod]:
        raise ValueError(f"`{argument}` names {examples(unknown)}, but the modalities are {examples(mdata.mod, 10)}.")


def _per_modality(value: Any, argument: str, mdata: MuData) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise TypeError(
            f"`{argument}` takes one entry per modality, as in `{argument}={{{next(iter(mdata.mod))!r}: ...}}`."
        )
    _require_known(value, argument, mdata)
    return {str(name): str(x) if isinstance(x, str) else x for name, x in value.items() if x is not None}


def _only(values: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _kind(name: str, given: str | None, has_rep: bool) -> str:
    usual = usual_kind(name)
    kind = given or (usual.name if usual else "continuous" if has_rep else None)
    if kind not in KINDS:
        problem = f"{given!r} is not a kind of data" if given else "its name does not tell what kind of data it holds"
        raise ValueError(f"Modality {name!r}: {problem}. Pass `kinds={{{name!r}: ...}}` with one of {examples(KINDS)}.")
    return str(kind)


def _text(value: object) -> str:
    return str(as_text(pd.Series([value])).iloc[0])


def _unmeasured(name: str, mask: object, features: pd.Index) -> dict[str, list[str]]:
    if not isinstance(mask, pd.DataFrame) or not mask.isin([True, False]).all(axis=None):
        raise TypeError(f"`measured[{name!r}]` must be a DataFrame of True and False, with batches as rows.")
    if len(unknown := mask.columns.difference(features)):
        raise ValueError(f"`measured[{name!r}]` has columns that are not its features: {examples(unknown)}.")
    return {_text(batch): [str(x) for x in mask.columns[~row.to_numpy(bool)]] for batch, row in mask.iterrows()}
