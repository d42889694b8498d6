"""Decide, for every two tied modalities, which evidence to believe and whether to infer pairs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conaae import limits
from conaae.core.graph import spread
from conaae.core.messages import logger
from conaae.couple.evidence import SIGNIFICANCE, labels_p_value, links_p_value, pairs_p_value
from conaae.couple.links import Links
from conaae.couple.rounds import Coupling, couple, couple_by_pairs
from conaae.project.side import Side

MOSTLY_PAIRED = 0.8


@dataclass(frozen=True)
class Claim:
    """What is said to tie two modalities."""

    names: tuple[str, str]
    has_labels: bool
    links: Links | None


@dataclass(frozen=True)
class Edge:
    """Two modalities, the p-value of each kind of evidence that ties them, and their coupling, if they need one."""

    names: tuple[str, str]
    true_rows: Tensor
    p_values: dict[str, float]
    coupling: Coupling | None

    @property
    def is_supported(self) -> bool:
        """Whether any evidence beats chance."""
        return min(self.p_values.values()) <= SIGNIFICANCE


def build_edges(sides: dict[str, Side], claims: list[Claim], *, infer: bool, guided: bool) -> list[Edge]:
    """Test every claim, then couple. Inferred pairs only join what true pairs leave apart, best evidence first."""
    tested = [(claim, _test(sides, claim)) for claim in claims]
    tested.sort(key=lambda item: (not item[1].true_rows.shape[1], not item[1].is_supported, -len(item[1].p_values)))
    edges: list[Edge] = []
    for claim, edge in tested:
        both = (sides[claim.names[0]], sides[claim.names[1]])
        n_true, coupling = edge.true_rows.shape[1], None
        joined = claim.names[1] in spread(claim.names[:1], [done.names for done in edges if done.coupling])
        enough = n_true >= min(limits.AMPLE_PAIRS, MOSTLY_PAIRED * min(map(len, both)))
        if n_true and (enough or not infer):
            coupling = couple_by_pairs(both, edge.true_rows, guided)
        elif infer and (n_true or not joined):
            believed = _believed(edge)
            coupling = couple(
                both, edge.true_rows, "labels" in believed, claim.links if "links" in believed else None, guided
            )
        edges.append(Edge(edge.names, edge.true_rows, edge.p_values, coupling))
    return edges


def _test(sides: dict[str, Side], claim: Claim) -> Edge:
    a, b = (sides[name] for name in claim.names)
    true_rows = torch.as_tensor(a.sample.paired_rows(b.sample), device=a.components.device)
    p_values = {}
    if true_rows.shape[1]:
        p_values["pairs"] = pairs_p_value(a, b, true_rows)
        if p_values["pairs"] > SIGNIFICANCE:
            raise ValueError(
                f"The {true_rows.shape[1]:,} cells that {claim.names[0]!r} and {claim.names[1]!r} share by name "
                f"agree no better than shuffled ones (p = {p_values['pairs']:.2g}): they are probably different cells "
                "with reused names, or too few to tell. Pass `paired=False` to `setup_mudata` and tie the modalities "
                "by labels or links; if they are the same cells, check that the names were not reordered."
            )
    if claim.has_labels:
        p_values["labels"] = labels_p_value(a, b)
    if claim.links is not None:
        p_values["links"] = links_p_value(a, b, claim.links)
    return Edge(claim.names, true_rows, p_values, None)


def _believed(edge: Edge) -> list[str]:
    """The evidence that beats chance. If none does, all of it is used, and the result is marked unsupported."""
    believed = [kind for kind, p_value in edge.p_values.items() if p_value <= SIGNIFICANCE or not edge.is_supported]
    for kind in edge.p_values.keys() - believed:
        logger.info(f"The {kind} between {edge.names[0]} and {edge.names[1]} do not beat chance, so they are not used.")
    return believed
