import gzip

import pandas as pd
import pytest

from conaae import ConAAE, links
from conaae.datasets import simulate

HUMAN = ["CD8A", "CD4", "PTPRC", "ICAM2", "IL7R", "PDCD1", "NCAM1", "HLA-DRA", "CD14", "TIGIT", "IGHG1"]
GENES = pd.DataFrame({"chrom": "chr1", "start": [10_000, 50_000], "end": [20_000, 60_000], "strand": ["+", "-"]})
GENES.index = ["Plus", "Minus"]
PEAKS = {(8_100, 8_300): "Plus", (15_000, 15_200): "Plus", (61_000, 61_200): "Minus"}
MISSES = [(7_000, 7_900), (20_500, 21_000), (48_500, 49_000)]


@pytest.mark.parametrize("case", [str.upper, str.capitalize])
@pytest.mark.parametrize(
    ("antibody", "gene"),
    [
        ("CD8a_TotalSeqB", "CD8A"),
        ("ADT_CD102_A0104", "ICAM2"),
        ("CD45RA-1", "PTPRC"),
        ("CD4-2", "CD4"),
        ("anti-human CD127", "IL7R"),
        ("PD-1_TotalSeqB", "PDCD1"),
        ("CD56 (NCAM)", "NCAM1"),
        ("Hu.CD14", "CD14"),
        ("TIGIT", "TIGIT"),
        ("IgG1_control_TotalSeqB", None),
        ("ADT_RatIgG2a_kappa_isotypeCtrl_A0238", None),
        ("Mouse-IgG1", None),
        ("CD141", None),
    ],
)
def test_antibodies_as_panels_spell_them(antibody, gene, case):
    table = links.antibodies_to_genes([antibody], map(case, HUMAN))
    assert list(table["rna"]) == ([case(gene)] if gene else [])


@pytest.mark.parametrize("pattern", ["chr1:{}-{}", "chr1-{}-{}", "chr1_{}_{}", "1:{}-{}"])
def test_peaks_link_to_bodies_and_promoters(pattern):
    table = links.peaks_to_genes([pattern.format(*ends) for ends in [*PEAKS, *MISSES]], GENES)
    assert dict(zip(table["atac"], table["rna"], strict=True)) == {pattern.format(*k): v for k, v in PEAKS.items()}


def test_coordinates_from_a_gtf_by_symbol_or_id(tmp_path):
    lines = [
        f'1\tsource\tgene\t{x.start}\t{x.end}\t.\t{x.strand}\t.\tgene_id "ENSG0{number}.4"; gene_name "{x.Index}";\n'
        for number, x in enumerate(GENES.itertuples())
    ]
    (tmp_path / "genes.gtf.gz").write_bytes(gzip.compress("".join(["#!genome-build\n", *lines]).encode()))
    peaks = [f"chr1:{start}-{end}" for start, end in [*PEAKS, *MISSES]]
    table = links.peaks_to_genes(peaks, ["PLUS", "ENSG01"], gtf=tmp_path / "genes.gtf.gz")
    assert sorted(table["rna"]) == ["ENSG01", "PLUS", "PLUS"]


def test_equal_names_in_any_case_but_never_mere_numbers():
    def found(first, second, kind):
        frames = {"a": pd.DataFrame(index=first), "b": pd.DataFrame(index=second)}
        return links.between(frames, {"a": kind, "b": kind}).values.tolist()

    assert found(["Cd4", "Sox2", "7"], ["SOX2", "7"], "rna") == [["Sox2", "SOX2", 1.0]]
    assert found(["PC_1", "PC_2"], ["PC_1", "PC_2"], "continuous") == []


@pytest.mark.parametrize(
    "text",
    [
        "rna,atac,weight\nNA,p1,1\n0610007,p2,-0.5\n",
        "\ufeffRNA;ATAC;Weight\r\nNA;p1;1\r\n;;\r\n0610007 ; p2;-0.5\r\n",
        'My links\n\n"rna"\t"atac"\tweight\tnote\nNA\tp1\t1.0\tfine\n0610007\tp2\t-5e-1\n\n',
    ],
)
def test_a_table_as_users_save_it(tmp_path, text):
    (tmp_path / "links.csv").write_bytes(text.encode())
    table = links.check_table(links.read_table(tmp_path / "links.csv", ["rna", "atac"]), ["rna", "atac"])
    assert table.values.tolist() == [["NA", "p1", 1.0], ["0610007", "p2", -0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gene,peak\na,b\n", "names two of the modalities"),
        (b"rna;atac;weight\na;b;0,5\n", "decimal point"),
        (b"rna,atac\na,b,c\n", "Line 2"),
        ("rna,atac\na,b\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unreadable_table_names_the_cause(tmp_path, small, content, message):
    (tmp_path / "links.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        ConAAE.setup_mudata(small, links=tmp_path / "links.csv")


def test_too_few_links_is_an_error_with_the_names_that_did_not_match():
    mdata = simulate(100, overlap=0)
    table = pd.DataFrame({"rna": [f"ENSG{number}" for number in range(20)], "atac": mdata["atac"].var_names[:20]})
    with pytest.raises(ValueError, match="Only 0 of 20 links.*'ENSG0'.*'Gene0'"):
        ConAAE.setup_mudata(mdata, links=table)
    mdata["rna"].var = mdata["rna"].var[[]]
    with pytest.raises(ValueError, match="Nothing ties.*labels_key.*links=.*'Gene0'.*'chr1:"):
        ConAAE.setup_mudata(mdata)
