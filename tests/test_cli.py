import logging
import os
import signal
import subprocess
import sys
from html.parser import HTMLParser

import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scvi

from conaae import ConAAE, links
from conaae.cli import main
from conaae.datasets import simulate
from conaae.write.files import write_mudata
from tests.helpers import CITE, fit, join

QUICK = ["--max-epochs", "8", "--accelerator", "cpu", "-o", "out.h5mu"]


@pytest.fixture(autouse=True)
def in_a_folder_with_input(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scvi.settings, "_seed", None)
    write_mudata(small, tmp_path / "in.h5mu")
    yield
    logging.getLogger("conaae").setLevel(logging.INFO)


def test_the_demo_leaves_a_result_and_a_picture(tmp_path):
    assert main(["demo"]) == 0
    obs = mudata.read_h5mu("conaae-demo/result.h5mu")["atac"].obs
    assert (obs["conaae_label"].astype(str) == obs["cell_type"].astype(str).replace("type 5", "unknown")).mean() > 0.95
    assert (tmp_path / "conaae-demo" / "embedding.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr)")
@pytest.mark.parametrize("name", ["rich.h5mu", "rich.zarr"])
def test_the_output_is_the_whole_input_plus_the_library_result(small, name):
    small.obs["donor"], small.obsm["X_umap"], small.uns["note"] = "d1", np.ones((200, 2)), "kept"
    small["rna"].layers["counts"], small["rna"].raw = small["rna"].X.copy(), small["rna"].copy()
    small["rna"].X = np.log1p(small["rna"].X.toarray())
    small["atac"].X = small["atac"].X.tocsc()
    small.write_h5mu(name) if name.endswith("h5mu") else small.write_zarr(name)
    options = ["--layer", "rna=counts", "--labels-key", "cell_type", "--save-model", "model"]
    assert main(["integrate", name, *options, *QUICK]) == 0
    result = mudata.read_h5mu("out.h5mu")
    expected = fit(small, layers={"rna": "counts"}, labels_key="cell_type").get_latent_representation()
    np.testing.assert_array_equal(result.obsm["X_conaae"], expected)
    np.testing.assert_array_equal(ConAAE.load("model", result, "cpu").get_latent_representation(), expected)
    np.testing.assert_array_equal(result["rna"].X, small["rna"].X)
    assert (result["rna"].raw.X != small["rna"].raw.X).nnz == 0 and (result["atac"].X != small["atac"].X).nnz == 0
    assert result.uns["note"] == "kept" and set(result.obs["donor"]) == {"d1"} and "X_umap" in result.obsm
    assert main(["integrate", "out.h5mu", "--layer", "rna=counts", *QUICK[:-1], "again.h5mu"]) == 0


def test_one_h5ad_per_modality_with_a_tsv_of_links():
    cells = simulate(800, overlap=0)
    links.peaks_to_genes(cells["atac"].var_names, cells["rna"].var).to_csv("links.tsv", sep="\t", index=False)
    cells["rna"].write_h5ad("a.h5ad"), cells["atac"].write_h5ad("b.h5ad")
    options = ["--links", "links.tsv", "--labels-key", "rna=cell_type"]
    assert main(["integrate", "rna=a.h5ad", "atac=b.h5ad", *options, *QUICK]) == 0
    obs = mudata.read_h5mu("out.h5mu")["atac"].obs
    assert (obs["conaae_label"].astype(str) == obs["cell_type"].astype(str)).mean() > 0.9


@pytest.mark.parametrize(("features", "kind"), [(CITE, "Antibody Capture"), ({"rna": 100, "atac": 150}, "Peaks")])
def test_a_cell_ranger_file(features, kind):
    rna, other = simulate(200, features).mod.values()
    matrix, names = sp.hstack([rna.X, other.X], format="csr"), ["Gene1", *rna.var_names[1:], *other.var_names]
    columns = {"name": names, "id": [f"ID{number}" for number in range(len(names))], "genome": ["GRCh38"] * len(names)}
    columns["feature_type"] = ["Gene Expression"] * rna.n_vars + [kind] * other.n_vars
    with h5py.File("filtered.h5", "w") as file:
        group = file.create_group("matrix")
        group.update(data=matrix.data.astype(np.int32), indices=matrix.indices, indptr=matrix.indptr)
        group.update(shape=matrix.shape[::-1], barcodes=np.array(list(rna.obs_names), "S"))
        group.create_group("features").update({key: np.array(values, "S") for key, values in columns.items()})
    assert main(["integrate", "filtered.h5", *QUICK]) == 0
    result = mudata.read_h5mu("out.h5mu")
    assert set(result.mod) == set(features) and result.obsm["X_conaae"].shape == (200, 32)
    assert (result["rna"].X != rna.X).nnz == 0


def test_the_report_is_one_page_in_which_labels_stay_text(tmp_path):
    cells, markup = simulate(600, CITE), '<script>alert("x")</script> $\\bad{$ {{ 7*7 }}'
    cells["rna"].obs["label"] = cells["rna"].obs["cell_type"].cat.rename_categories({"type 0": markup})
    cells["prot"].var_names = "<b>$" + cells["prot"].var_names + "^$"
    write_mudata(join(**cells.mod), tmp_path / "odd.h5mu")
    assert main(["integrate", "odd.h5mu", "--labels-key", "label", "--report", "report.html", *QUICK]) == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    sources = [dict(attributes)["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 10 and all(source.startswith("data:image/png") for source in sources)
    assert markup in texts and not {"script", "b", "link"} & {tag for tag, _ in tags}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.h5mu -o in.h5mu --overwrite", "is the input"),
        ("in.h5mu -o link.h5mu --overwrite", "is the input"),
        ("in.h5mu -o old.h5mu", "--overwrite"),
        ("in.h5mu -o out.h5mu --report old.h5mu", "--overwrite"),
        ("in.h5mu -o nowhere/out.h5mu", "does not exist"),
        ("absent.h5mu -o out.h5mu", "no file absent.h5mu"),
        ("old.h5mu -o out.h5mu", "not a whole"),
        ("in.h5mu -o out.h5mu --labels-key typo", "names no column"),
        ("in.h5mu -o out.h5mu --kind rna", "MODALITY=VALUE"),
        ("rna=in.h5mu atac=in.h5mu -o out.h5mu", "not one AnnData"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(tmp_path, capsys, arguments, message):
    (tmp_path / "old.h5mu").write_text("precious")
    (tmp_path / "link.h5mu").symlink_to("in.h5mu")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["integrate", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_kill_while_writing_leaves_no_output(monkeypatch, capsys):
    monkeypatch.setattr("conaae.write.files._copy", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert main(["integrate", "in.h5mu", "-q", *QUICK]) == 130
    assert os.listdir() == ["in.h5mu"] and capsys.readouterr().err == "conaae: error: interrupted\n"


def test_a_full_disk_leaves_no_output():
    resource = pytest.importorskip("resource")
    result = subprocess.run(
        [sys.executable, "-m", "conaae", "integrate", "in.h5mu", "-q", *QUICK],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and os.listdir() == ["in.h5mu"]


def test_help_and_import_load_nothing_heavy():
    code = "import sys, conaae.cli; conaae.cli._parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not pd.Index(loaded).isin(["numpy", "torch", "scvi", "pandas"]).any()
