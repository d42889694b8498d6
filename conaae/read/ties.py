"""What ties the modalities together: pairs, labels on both sides, and feature links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from os import PathLike

import numpy as np
import pandas as pd
from mudata import MuData

from conaae import limits
from conaae import links as finders
from conaae.core.graph import islands
from conaae.core.messages import examples
from conaae.read.dataset import Measured
from conaae.read.modality import name_order
from conaae.read.options import Options

type LinksArgument = pd.DataFrame | Sequence[pd.DataFrame] | str | PathLike | None
type Links = list[pd.DataFrame] | str
MIN_LINKS = 6
MIN_SHARED_CLASSES = 2
_BARCODE_EXTRAS = r"^.*[_#:](?=[ACGT]{8,})|[-_.#]\w+$"


@dataclass(frozen=True)
class Tie:
    """What two modalities share. `links` has each side's place in a chunk, and a weight."""

    names: tuple[str, str]
    n_pairs: int
    shared_classes: list[str]
    links: pd.DataFrame | None

    def __bool__(self) -> bool:
        return bool(self.n_pairs or self.shared_classes or self.links is not None)

    def __str__(self) -> str:
        counts = (self.n_pairs, len(self.shared_classes), 0 if self.links is None else len(self.links))
        return "{} and {}: {:,} pairs, {:,} shared labels, {:,} feature links".format(*self.names, *counts)


def find_ties(mdata: MuData, measured: dict[str, Measured], options: Options, links: Links) -> list[Tie]:
    """Every two modalities that something ties. A modality that nothing ties to the rest is refused."""
    automatic = isinstance(links, str)
    _check_spelling(measured)
    ties = []
    for a, b in combinations(measured.values(), 2):
        names = (a.modality.name, b.modality.name)
        n_pairs = int(a.cells.isin(b.cells).sum()) if options.paired else 0
        shared = sorted(set(a.classes) & set(b.classes))
        if isinstance(links, str):
            needed = n_pairs < min(limits.AMPLE_PAIRS, len(a.cells), len(b.cells))
            table = _found_links(mdata, a, b, options) if needed else None
        else:
            table = _given_links(links, a, b)
        if n_pairs and a.classes and b.classes:
            _check_paired_labels(a, b)
        ties.append(Tie(names, n_pairs, shared if len(shared) >= MIN_SHARED_CLASSES else [], table))
    ties = [tie for tie in ties if tie]
    _require_connected(measured, ties, options, automatic)
    return ties


def given_links(links: LinksArgument, modalities: list[str]) -> Links:
    """The user's tables, read and checked, or "auto"."""
    if isinstance(links, str) and links == "auto":
        return links
    given = [] if links is None else [links] if isinstance(links, pd.DataFrame | str | PathLike) else list(links)
    return [
        finders.check_table(x if isinstance(x, pd.DataFrame) else finders.read_table(x, modalities), modalities)
        for x in given
    ]


def _given_links(tables: list[pd.DataFrame], a: Measured, b: Measured) -> pd.DataFrame | None:
    names = [a.modality.name, b.modality.name]
    relevant = [table[[*names, "weight"]].dropna() for table in tables if set(names) <= set(table.columns)]
    if not relevant:
        return None
    table = pd.concat(relevant, ignore_index=True)
    indexed = _by_position(table, a, b)
    if len(indexed) < MIN_LINKS:
        misses = [
            f" Not in {name!r}: {examples(absent, 3)}; it has {examples(side.features, 3)}."
            for name, side in zip(names, (a, b), strict=True)
            if len(absent := pd.Index(table[name]).difference(side.features))
        ]
        raise ValueError(
            f"Only {len(indexed)} of {len(table):,} links join features of {names[0]!r} and {names[1]!r}; "
            f"at least {MIN_LINKS} are needed.{''.join(misses)} Use each modality's `var_names` in the table."
        )
    return indexed


def _found_links(mdata: MuData, a: Measured, b: Measured, options: Options) -> pd.DataFrame | None:
    names = (a.modality.name, b.modality.name)
    table = finders.between({name: mdata.mod[name].var for name in names}, options.kinds)
    indexed = _by_position(table, a, b)
    return indexed if len(indexed) >= MIN_LINKS else None


def _by_position(table: pd.DataFrame, a: Measured, b: Measured) -> pd.DataFrame:
    columns = {"weight": table["weight"].to_numpy(float)}
    for key, side in (("a", a), ("b", b)):
        found = pd.Index(side.features).get_indexer(table[side.modality.name])
        columns[key] = np.where(found >= 0, name_order(side.features)[found], -1)
    usable = pd.DataFrame(columns).query("a >= 0 and b >= 0 and weight != 0")
    return usable.groupby(["a", "b"], as_index=False)["weight"].mean()


def _check_spelling(measured: dict[str, Measured]) -> None:
    def plain(label: str) -> str:
        return re.sub(r"[\s_]+", "", label.casefold())

    for a, b in combinations(measured.values(), 2):
        ours, theirs = set(a.classes), set(b.classes)
        spelled = {plain(label): label for label in theirs - ours}
        if twins := [f"{x!r} and {spelled[plain(x)]!r}" for x in sorted(ours - theirs) if plain(x) in spelled]:
            raise ValueError(
                f"Modalities {a.modality.name!r} and {b.modality.name!r} spell {len(twins)} labels differently: "
                f"{'; '.join(twins[:5])}. Give each type one spelling."
            )
        if ours and theirs and not ours & theirs:
            raise ValueError(
                f"Modalities {a.modality.name!r} and {b.modality.name!r} share no label: one has "
                f"{examples(a.classes)}, the other {examples(b.classes)}. Use one set of names, or take the labels "
                f"from one side with `labels_key={{{a.modality.name!r}: ...}}`."
            )


def _check_paired_labels(a: Measured, b: Measured) -> None:
    ours, theirs = a.labels[a.present].dropna().align(b.labels[b.present].dropna(), join="inner")
    if (clash := ours != theirs).any():
        raise ValueError(
            f"{clash.sum():,} of {len(clash):,} cells have one label in {a.modality.name!r} and another in "
            f"{b.modality.name!r} ({examples(clash.index[clash], 3)}). Choose a side with "
            f"`labels_key={{{a.modality.name!r}: ...}}`; or, if equal names are not the same cell, pass `paired=False`."
        )


def _require_connected(measured: dict[str, Measured], ties: list[Tie], options: Options, automatic: bool) -> None:
    island = islands(list(measured), [tie.names for tie in ties])
    first = next(iter(measured))
    stranded = next((name for name in measured if island[name] != island[first]), None)
    if stranded is None:
        return
    a, b = measured[first], measured[stranded]
    hints = _suffix_hint(a, b) if options.paired else ""
    if automatic:
        hints += (
            f" `links='auto'` found fewer than {MIN_LINKS} links between names such as {examples(a.features, 3)} and "
            f"{examples(b.features, 3)}; peaks need gene coordinates, in `.var` or from `conaae.links.peaks_to_genes`."
        )
    raise ValueError(
        f"Nothing ties modality {stranded!r} to {first!r}, so any alignment would be arbitrary. Give one of: cells "
        "measured in both, under equal names; two or more labels that both have (`labels_key=`); or feature links "
        f"(`links=`).{hints}"
    )


def _suffix_hint(a: Measured, b: Measured) -> str:
    ours, theirs = (side.cells.str.replace(_BARCODE_EXTRAS, "", regex=True) for side in (a, b))
    for left, right in ((ours, b.cells), (a.cells, theirs), (ours, theirs)):
        alike = np.flatnonzero(left.isin(right) & ~left.duplicated(keep=False))
        if len(alike):
            partner = b.cells[np.argmax(right == left[alike[0]])]
            return (
                f" {len(alike):,} cell names differ only by a suffix or prefix, such as {a.cells[alike[0]]!r} and "
                f"{partner!r}: if they are the same cells, make the names equal."
            )
    return ""
