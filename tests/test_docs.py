"""The code in the README, the docs and the tutorials runs."""

import inspect
import re

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

import conaae
from conaae.train.config import PRESETS, TERMS
from tests.helpers import DATA, ROOT, needs_data, served

CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if CODE.search(path.read_text("utf-8"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(CODE.findall(page.read_text("utf-8"))), names)
    plt.close("all")
    assert (names["model"] if "model" in names else conaae.ConAAE.load("model")).is_trained


@needs_data
@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.name)
def test_a_tutorial_runs_and_draws(path, tmp_path, tmp_path_factory, monkeypatch):
    with served(DATA / "upstream") as mirror:
        monkeypatch.setenv("CONAAE_MIRROR", mirror)
        monkeypatch.setenv("CONAAE_CACHE", str(tmp_path_factory.getbasetemp() / "downloads"))
        notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_the_table_of_weights_is_that_of_the_presets():
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|(.*)\|(.*)\|$", (ROOT / "docs/method.md").read_text("utf-8"), re.M)
    documented = {term: [float(cell.strip() or 0) for cell in cells] for term, *cells in rows}
    assert documented == {term: [config.weights.get(term, 0) for config in PRESETS.values()] for term in TERMS}


@pytest.mark.parametrize("module", [conaae.links, conaae.metrics, conaae.pl, conaae.datasets])
def test_every_public_parameter_is_documented(module):
    for function in (getattr(module, name) for name in module.__all__):
        assert set(inspect.signature(function).parameters) <= set(inspect.getdoc(function).splitlines()), function
