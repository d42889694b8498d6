"""Linear and kernel baselines, written with scikit-learn alone."""

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import StandardScaler, normalize, scale


def kind_of(task, name):
    """What a modality of the task holds."""
    return task.kinds.get(name, name)


def normalised(adata, kind):
    """Values on the scale of `translate`."""
    if kind == "rna":
        return (1e4 * normalize(adata.X.astype(np.float32), "l1")).log1p()
    if kind == "prot":
        return clr(adata.X)
    return sp.csr_matrix(adata.X > 0, dtype=np.float32) if kind == "atac" else np.asarray(adata.X)


def clr(counts):
    """log1p minus the cell's mean log1p."""
    logged = np.log1p(counts.toarray() if sp.issparse(counts) else counts)
    return logged - logged.mean(1, keepdims=True)


def components(train, test, kind):
    """64 half-whitened principal components of both, fitted on the first; peaks get TF-IDF."""
    both = [normalised(adata, kind) for adata in (train, test)]
    if kind == "atac":
        both = [normalize(x @ sp.diags(np.log1p(train.n_obs / (1 + both[0].getnnz(0))))) for x in both]
    elif kind == "continuous":
        both = list(map(StandardScaler().fit(both[0]).transform, both))
    if kind != "embedding":
        both = list(map(PCA(min(64, min(train.shape) - 1), svd_solver="arpack").fit(both[0]).transform, both))
    spread = np.sqrt(both[0].std(0))
    return [x / spread / (both[0] / spread).std() for x in both]


def winning_kernel_ridge(train, test, targets):
    """The NeurIPS 2021 recipe: RBF kernel ridge, length 10 and penalty 0.2, on 300 row-standardised SVD components."""
    both = [normalised(adata, "rna") for adata in (train, test)]
    svd = TruncatedSVD(300, random_state=0).fit(sp.vstack(both))
    known, asked = (scale(svd.transform(x), axis=1) for x in both)
    return KernelRidge(alpha=0.2, kernel="rbf", gamma=1 / 200).fit(known, targets).predict(asked)


def cca(train, test):
    """Ridge CCA: 20 directions weighted by their strength, as unit rows of the `test` cells."""
    means = [x.mean(0) for x in train]
    white = []
    for x in train:
        values, vectors = np.linalg.eigh(np.cov(x.T) + 0.1 * np.eye(x.shape[1]))
        white.append(vectors / np.sqrt(values))
    a, b = ((x - mean) @ w for x, mean, w in zip(train, means, white, strict=True))
    left, rho, right = np.linalg.svd(a.T @ b / len(a), full_matrices=False)
    weights = (rho / np.sqrt(1.001 - rho**2))[:20]
    sides = zip(test, means, white, (left, right.T), strict=True)
    return [normalize((x - mean) @ w @ axes[:, :20] * weights) for x, mean, w, axes in sides]
