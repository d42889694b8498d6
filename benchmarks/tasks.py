"""The cells that every method sees, and the truth that is held back from all of them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData
from sklearn.metrics import f1_score

from benchmarks.common import DATA, read

LABEL = "cell_type"
SCORED_CELLS = 2000


@dataclass
class Task:
    """RNA and one other modality. `partner_rows` gives each test RNA cell's row in `test_other`, if it has one."""

    setting: str
    other_name: str
    rna: AnnData
    other: AnnData
    test_rna: AnnData
    test_other: AnnData
    other_labels: np.ndarray
    partner_rows: np.ndarray | None
    links: pd.DataFrame | None = None
    kinds: dict = field(default_factory=dict)

    def fit(self, setup=None, train=None, **model_options):
        """conaae, trained on the task."""
        from conaae import ConAAE

        mdata = MuData({"rna": self.rna, self.other_name: self.other})
        labels_key = LABEL if LABEL in self.rna.obs else None
        ConAAE.setup_mudata(
            mdata, **{"kinds": self.kinds, "links": self.links, "labels_key": labels_key} | (setup or {})
        )
        model = ConAAE(mdata, **model_options)
        model.train(**train or {})
        return model

    def embed(self, model):
        """Each modality's test cells, embedded alone."""
        sides = ((self.test_rna, "rna"), (self.test_other, self.other_name))
        return [model.get_latent_representation(*side) for side in sides]

    def alignment_scores(self, rna, other):
        """On up to 2,000 test cells."""
        from conaae import metrics

        rows = np.random.default_rng(0).permutation(min(len(rna), len(other)))[:SCORED_CELLS]
        both = rna[rows], other[rows if self.partner_rows is None else self.partner_rows[rows]]
        scores = {"mixing": metrics.modality_mixing(np.vstack(both), np.repeat([0, 1], len(rows)))}
        if self.partner_rows is None:
            return scores
        return {"FOSCTTM": metrics.foscttm(*both), "recall@10": metrics.recall_at_k(*both)} | scores

    def label_scores(self, guess):
        """On the labelled test cells of the other modality. Unknown counts as wrong."""
        known = pd.notna(self.other_labels)
        truth, guess = self.other_labels[known].astype(str), np.asarray(guess, str)[known]
        macro_f1 = f1_score(truth, guess, labels=np.unique(truth), average="macro")
        return {"accuracy": np.mean(truth == guess), "macro F1": macro_f1}


def bare(adata, labelled=False):
    """A copy without the annotations that a method must not see."""
    return AnnData(adata.X.copy(), obs=adata.obs[[LABEL] if labelled else []].copy(), var=adata.var[[]].copy())


def anonymous(adata, labelled=False):
    """As `bare`, under names that pair with nothing."""
    adata = bare(adata, labelled)
    adata.obs_names = [f"other_{number}" for number in range(adata.n_obs)]
    return adata


def load_task(setting, name, mdata=None, *, last_rows=False):
    """Split a data set. 20% of the cells test, at random or the `last_rows`, and of the training cells:

    - `paired`: all are pairs.
    - `bridge`: a tenth are pairs, and each other keeps one modality.
    - `labelled`: none is a pair, and both sides have labels.
    - `batch`: as `paired`, but the last batch tests.
    - `linked`: all cells train and test, with no pairs, links, and labels on RNA alone.
    """  # noqa: D400
    mdata = read(name) if mdata is None else mdata
    other_name = next(key for key in mdata.mod if key != "rna")
    rna, other = mdata["rna"], mdata[other_name]
    kinds = {
        key: "embedding" if "_dim_" in x.var_names[0] else "continuous"
        for key, x in mdata.mod.items()
        if not sp.issparse(x.X)
    }
    both = rna.obs_names.intersection(other.obs_names)
    if len(both):
        rna, other = rna[both].copy(), other[both].copy()
    rng, truth = np.random.default_rng(0), other.obs[LABEL].to_numpy(object)
    if setting == "linked":
        order = rng.permutation(other.n_obs)
        sides, links = (bare(rna, True), anonymous(other[order])), pd.read_csv(DATA / f"{name}.links.csv")
        return Task(setting, other_name, *sides, *sides, truth[order], np.argsort(order) if len(both) else None, links)
    if setting == "batch":
        held_out = (rna.obs["batch"] == max(rna.obs["batch"].unique())).to_numpy()
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    else:
        train, test = np.split(
            np.arange(rna.n_obs) if last_rows else rng.permutation(rna.n_obs), [int(0.8 * rna.n_obs)]
        )
    if setting == "labelled":
        sides = bare(rna[train], True), anonymous(other[rng.permutation(train)], True)
    else:
        pairs, rest = np.split(train, [len(train) // (10 if setting == "bridge" else 1)])
        sides = bare(rna[np.r_[pairs, rest[::2]]]), bare(other[np.r_[pairs, rest[1::2]]])
    tests = bare(rna[test], True), bare(other[test])
    return Task(setting, other_name, *sides, *tests, truth[test], np.arange(len(test)), kinds=kinds)
