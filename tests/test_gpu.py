"""Run with `python -m benchmarks.gpu`, or `pytest -m gpu`."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from conaae import ConAAE
from conaae.datasets import simulate
from conaae.train.config import PRESETS, TERMS
from tests.formats.make import outputs
from tests.helpers import THREE, accuracy, fit, foscttm

pytestmark = pytest.mark.gpu
ON_GPU = {"accelerator": "auto"}


@pytest.mark.parametrize("overlap", [1, 0.1, 0])
def test_every_stage_runs_on_the_gpu_and_agrees_with_the_cpu(overlap, new_cells):
    setup = {"epochs": None, "labels_key": {"rna": "cell_type"}, "batch_key": "batch"}
    gpu, cpu = (fit(simulate(3000, THREE, overlap=overlap, n_batches=2), train=x, **setup) for x in (ON_GPU, None))
    assert gpu.module.device.type == gpu._training_set.device.type == "cuda"
    assert foscttm(gpu, new_cells) == pytest.approx(foscttm(cpu, new_cells), abs=0.01)
    assert accuracy(gpu, new_cells, "atac") > 0.9


@pytest.mark.parametrize("preset", PRESETS)
def test_a_model_moves_between_devices(tmp_path, new_cells, preset):
    model = fit(simulate(500, THREE), labels_key="cell_type", model={"preset": preset}, train=ON_GPU)
    expected = model.get_latent_representation(new_cells)
    model.save(tmp_path / "model")
    model.to_device("cpu")
    for other in (model, *(ConAAE.load(tmp_path / "model", accelerator=place) for place in ("cpu", "gpu"))):
        np.testing.assert_allclose(other.get_latent_representation(new_cells), expected, atol=1e-2)


def test_every_output_agrees_with_the_cpu(model, new_cells, tmp_path):
    model.save(tmp_path / "model")
    found = outputs(ConAAE.load(tmp_path / "model", accelerator="gpu"), new_cells)
    for key, values in outputs(model, new_cells).items():
        np.testing.assert_allclose(found[key], values, rtol=1e-2, atol=1e-2, err_msg=key)


@pytest.mark.parametrize("preset", PRESETS)
def test_recorded_steps_give_the_gradients_of_plain_ones(preset):
    checked = []

    class Compare(Callback):
        def on_train_epoch_start(self, _, plan):
            rows, weights = plan._some_minibatch(), [x for x in plan.parameters() if x.requires_grad]
            found = []
            for loss in (plan._replayed_loss, plan.loss):
                total, terms = loss(rows)
                found.append(torch.cat([terms, *(x.ravel() for x in torch.autograd.grad(total, weights))]))
            torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)
            checked.append(plan.current_epoch)

    options = {"preset": preset, "input_noise": 0, "generator_steps": 2}
    fit(simulate(1000), epochs=3, labels_key="cell_type", model=options, train=ON_GPU | {"callbacks": [Compare()]})
    assert checked == [0, 1, 2]


def test_each_recorded_step_draws_new_noise():
    totals = []

    class Repeat(Callback):
        def on_train_epoch_start(self, _, plan):
            rows = plan._some_minibatch()
            totals.extend(plan._replayed_loss(rows)[0].item() for _ in range(3))

    fit(simulate(1000), epochs=1, train=ON_GPU | {"callbacks": [Repeat()]})
    assert np.abs(np.diff(totals)).min() > 1e-5


@pytest.mark.parametrize("preset", PRESETS)
def test_no_step_waits_for_the_host(preset):
    class Strict(Callback):
        def on_train_batch_start(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if trainer.current_epoch else "default")

        def on_train_batch_end(self, *_):
            torch.cuda.set_sync_debug_mode("default")

    options = {"preset": preset, "weights": dict.fromkeys(TERMS, 0.1)}
    model = fit(
        simulate(1000), epochs=2, labels_key="cell_type", model=options, train=ON_GPU | {"callbacks": [Strict()]}
    )
    assert len(model.history["train_loss"]) == 2
