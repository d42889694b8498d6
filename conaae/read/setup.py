"""The whole of stage 1, and the check that the MuData has not changed since."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from mudata import MuData

from conaae.read.dataset import Measured, read_modalities, reopen, signature
from conaae.read.options import Options
from conaae.read.ties import Links, LinksArgument, Tie, find_ties, given_links

type PlainLinks = list[dict[str, list[Any]]] | str | None


@dataclass(frozen=True)
class Setup:
    """What `setup_mudata` learned."""

    options: Options
    links: Links
    measured: dict[str, Measured]
    ties: list[Tie]
    signature: dict[str, str]

    @classmethod
    def read(cls, mdata: MuData, options: Options, links: LinksArgument) -> Setup:
        """Check everything. The MuData is not written to."""
        tables = given_links(links, list(mdata.mod))
        measured = read_modalities(mdata, options)
        return cls(options, tables, measured, find_ties(mdata, measured, options, tables), signature(mdata, options))

    def refreshed(self, mdata: MuData) -> Setup:
        """The setup on the matrices that the MuData holds now, if its cells, features and columns are the same."""
        now = signature(mdata, self.options)
        if changed := [name for name, digest in self.signature.items() if now.get(name) != digest]:
            raise ValueError(
                f"The cells, features, labels or batches of modality {changed[0]!r} changed after setup. "
                "Call `ConAAE.setup_mudata` again and make a new model."
            )
        return replace(self, measured={name: reopen(mdata, own, self.options) for name, own in self.measured.items()})

    @property
    def classes(self) -> list[str]:
        """The labels of all modalities."""
        return sorted({label for own in self.measured.values() for label in own.classes})

    def counts(self) -> dict[str, dict[str, int]]:
        """Per modality, its numbers of measured cells, features, labels and batches."""
        return {
            name: {
                "n_cells": int(own.present.sum()),
                "n_vars": len(own.features),
                "n_labels": len(own.classes),
                "n_batch": 1 if own.modality.batches is None else len(own.modality.batches.categories),
            }
            for name, own in self.measured.items()
        }

    def summary(self) -> str:
        """What was understood, in a few lines."""
        lines = []
        for name, counts in self.counts().items():
            own = self.measured[name]
            extras = {
                f"{counts['n_labels']:,} labels on {own.labels.notna().sum():,} cells": counts["n_labels"],
                f"{counts['n_batch']:,} batches": counts["n_batch"] > 1,
                f"{(~own.present).sum():,} empty cells taken as unmeasured": not own.present.all(),
            }
            facts = [f"{counts['n_cells']:,} cells", f"{counts['n_vars']:,} features", *filter(extras.get, extras)]
            lines.append(f"{name} ({self.options.kinds[name]}): {', '.join(facts)}")
        return "\n".join([*lines, *map(str, self.ties)])

    def plain_links(self) -> PlainLinks:
        """The links argument in a form that can be saved."""
        if isinstance(self.links, str):
            return self.links
        return [
            {str(key): column.astype(object).where(column.notna(), None).tolist() for key, column in table.items()}
            for table in self.links
        ]


def restored_links(links: PlainLinks) -> LinksArgument:
    """The inverse of `Setup.plain_links`."""
    return [pd.DataFrame(table) for table in links] if isinstance(links, list) else links
