import os
import random
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scvi
import torch
from lightning.pytorch import Callback

from conaae import ConAAE, metrics
from conaae.datasets import simulate
from conaae.train import losses
from conaae.train.config import TERMS
from conaae.train.plan import TrainingPlan
from tests.helpers import CITE, ROOT, accuracy, clr, fit, foscttm


class Watch(Callback):
    def __init__(self, after_step):
        self.after_step = after_step

    def on_train_batch_end(self, trainer, plan, *_):
        self.after_step(plan)


def weights_of(module):
    return torch.cat([weight.detach().ravel() for weight in module.parameters()])


def test_the_same_seed_gives_the_same_result_in_a_new_process(tmp_path):
    code = "import numpy, sys; from tests.test_training import linked_run; numpy.save(sys.argv[1], linked_run())"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", code, tmp_path / "z.npy"], cwd=ROOT, env=environment, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), linked_run())


def linked_run():
    mdata = simulate(400, overlap=0, n_batches=2)
    return fit(mdata, epochs=2, labels_key="cell_type", batch_key="batch").get_latent_representation()


def test_scvi_settings_seed_is_the_seed(monkeypatch):
    first = linked_run()
    monkeypatch.setattr(scvi.settings, "_seed", 5)
    assert not np.array_equal(linked_run(), first)


def test_a_run_leaves_random_state_files_and_stdout_alone(small, tmp_path, monkeypatch, capfd, recwarn):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    monkeypatch.chdir(tmp_path)
    before = state()
    model = fit(small, labels_key="cell_type")
    model.write_to_mudata()
    out, err = capfd.readouterr()
    assert not list(tmp_path.iterdir()) and not out and not [str(warning.message) for warning in recwarn]
    assert len([line for line in err.splitlines() if line.strip() and not line.startswith("Training:")]) == 4
    model.save("model")
    ConAAE.load("model")
    assert state() == before


def test_a_second_call_trains_further(small):
    model = fit(small, epochs=3)
    model.train(4)
    curve = model.history["train_loss"]["train_loss"]
    assert len(curve) == 7 and curve[3] < curve[0]


@pytest.mark.parametrize("stop", ["nan", "interrupt"])
def test_a_bad_loss_or_ctrl_c_stops_at_once_and_keeps_the_last_good_weights(small, monkeypatch, stop):
    seen, handler = [], signal.getsignal(signal.SIGINT)

    def after_step(plan):
        seen.append(weights_of(plan.network))
        if len(seen) == 2 and stop == "nan":
            monkeypatch.setattr(losses, "contrast", lambda a, *_: a.sum() * torch.nan)
        if len(seen) == 3 and stop == "interrupt":
            raise KeyboardInterrupt

    ConAAE.setup_mudata(small)
    model = ConAAE(small)
    error, message = (FloatingPointError, "The contrast loss") if stop == "nan" else (KeyboardInterrupt, "interrupted")
    with pytest.raises(error, match=message):
        model.train(50, accelerator="cpu", callbacks=[Watch(after_step)])
    assert len(seen) == 3 and torch.equal(weights_of(model.module), seen[1]) and len(model.history["train_loss"]) == 2
    assert foscttm(model, small) < 0.1 and signal.getsignal(signal.SIGINT) == handler


def test_early_stopping_watches_the_validation_error(small):
    options = {"early_stopping": True, "early_stopping_patience": 2, "early_stopping_min_delta": 10}
    assert len(fit(small, epochs=50, train=options).history["train_loss"]) == 3


def test_k1_generator_steps_alternate_with_k2_discriminator_steps(small):
    seen = []
    watch = Watch(
        lambda plan: seen.append([weights_of(plan.network.encoders), weights_of(plan.network.discriminators)])
    )
    fit(small, epochs=13, model={"generator_steps": 3, "discriminator_steps": 2}, train={"callbacks": [watch]})
    moved = [[not torch.equal(seen[n][player], seen[n + 1][player]) for n in range(12)] for player in (0, 1)]
    assert (sum(moved[0]), sum(moved[1])) == (9, 6)


@pytest.mark.parametrize("preset", ["default", "conaae", "coupled"])
def test_every_term_can_be_set_under_every_preset(small, preset):
    options = {"preset": preset, "weights": dict.fromkeys(TERMS, 0.1) | {"cycle": 0}, "input_noise": 0.1, "n_latent": 2}
    model = fit(small, epochs=2, labels_key="cell_type", model=options)
    assert {key for key in model.history if key.removesuffix("_loss") in TERMS} == {
        f"{term}_loss" for term in TERMS if term != "cycle"
    }
    assert model.get_latent_representation().shape == (200, 2)


def test_the_conaae_preset_is_the_published_network_and_labels_by_the_nearest_rna_cell():
    mdata = simulate(800, {"rna": 80, "atac": 120}, overlap=0)
    model = fit(mdata, epochs=30, labels_key="cell_type", model={"preset": "conaae"}, train={"lr": 1e-3})
    widths = [x.out_features for x in model.module.encoders[0].modules() if isinstance(x, torch.nn.Linear)]
    assert widths == [80, 80, 80, 100, 50]
    rna, atac = (model.get_latent_representation(modality=name) for name in mdata.mod)
    guess = model.predict(modality="atac", soft=True).idxmax(axis=1)
    assert metrics.nearest_label_accuracy(atac, rna, guess, mdata["rna"].obs["cell_type"]) > 0.99
    assert accuracy(model, mdata, "atac") > 0.9


@pytest.mark.parametrize(("weights", "least", "most"), [({}, 0, 0.05), ({"alignment": 0.1}, 1, 1)])
def test_the_conaae_preset_sees_the_pairing_only_with_an_anchor(small, weights, least, most):
    model = fit(small, epochs=1, labels_key="cell_type", model={"preset": "conaae", "weights": weights})
    rna, atac = model.trainer.lightning_module.minibatches.draw_epoch()
    assert least <= (rna == atac).float().mean() <= most


def test_the_coupled_preset_predicts_through_its_decoder_after_saving(tmp_path):
    fit(simulate(1000, CITE), epochs=None, model={"preset": "coupled"}).save(tmp_path / "model")
    model, new = ConAAE.load(tmp_path / "model"), simulate(200, CITE, draw=1)
    truth = clr(new["prot"].X)
    assert metrics.rmse(model.translate(new, source="rna", target="prot").X, truth) < 0.7 * truth.std(0).mean()
    counts = model.translate(new, source="prot", target="rna", scale="counts").X
    assert counts.mean() == pytest.approx(new["rna"].X.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "scglue"}, "Choose one of"),
        ({"preset": "coupled"}, "needs paired cells"),
        ({"preset": "conaae"}, "needs labels on both sides"),
        ({"weights": {"cycles": 1}}, "'cycles'.*'cycle'"),
        ({"weights": {"cycle": -1}}, "0 or more"),
        ({"n_latent": 0}, "whole number"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit(simulate(100, overlap=0), model=options)


def test_a_step_never_reads_a_value_back_from_the_device(small):
    """Meta tensors have no values, so anything that would make a GPU wait for the host raises."""
    weights = {term: 0.1 for term in TERMS if term != "neighbour"}
    plan = fit(small, epochs=1, labels_key="cell_type", model={"weights": weights}).trainer.lightning_module
    fresh = TrainingPlan(plan.network, plan.config, plan.minibatches, {}, 0)
    rows = [own[0].to("meta") for own in plan.minibatches.draw_epoch()]
    plan.minibatches.cells = [
        replace(cells, **{key: x.to("meta") for key, x in vars(cells).items() if isinstance(x, torch.Tensor)})
        for cells in plan.minibatches.cells
    ]
    fresh.to("meta").loss(rows)[0].backward()
    assert all(weight.grad.is_meta for weight in fresh.parameters())
