import mudata
import numpy as np
import pandas as pd
import torch

from conaae import ConAAE, scvi_hooks
from conaae.couple.evidence import SIGNIFICANCE, links_p_value
from conaae.couple.links import Links
from conaae.project.side import Side
from conaae.sampling import draw_samples
from tests.helpers import DATA, needs_data


@needs_data
def test_shuffled_peaks_fail_though_each_gene_keeps_its_number_of_them():
    mdata, cpu = mudata.read_h5mu(DATA / "snare_cortex.h5mu"), torch.device("cpu")
    ConAAE.setup_mudata(mdata, paired=False, links=pd.read_csv(DATA / "snare_cortex.links.csv"))
    setup, rng = scvi_hooks.registered_setup(ConAAE, mdata), np.random.default_rng(0)
    torch.manual_seed(0)
    sides = [Side(sample, cpu) for sample in draw_samples(setup.measured, False, 20_000, rng, cpu).values()]
    a, b = (setup.ties[0].links[side].to_numpy() for side in "ab")

    def p_value(first):
        return links_p_value(*sides, Links(torch.tensor(np.stack([first, b])), torch.ones(len(b))))

    shuffled = [p_value(rng.permutation(a)) for _ in range(20)]
    assert p_value(a) <= SIGNIFICANCE < min(shuffled) and np.median(shuffled) > 0.2, shuffled
