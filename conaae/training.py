"""One call to `train`: from a checked MuData, through stages 2 to 4, to a trained model."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scvi.train import Trainer

from conaae import limits
from conaae.core.graph import islands
from conaae.core.messages import logger
from conaae.core.seeds import seeded
from conaae.couple.edges import Claim
from conaae.couple.links import Links
from conaae.fitted import fit_heads
from conaae.infer.encoding import Trained
from conaae.prepare import TrainingSet, prepare
from conaae.read.setup import Setup
from conaae.read.ties import Tie
from conaae.sampling import draw_samples
from conaae.train.config import Config
from conaae.train.networks import Autoencoders
from conaae.train.plan import TrainingPlan
from conaae.train.processes import of_first_process
from conaae.train.runner import make_trainer, run


@dataclass(frozen=True)
class Outcome:
    """What a run leaves. `stop` is the interruption or error that ended it early."""

    model: Trained
    data: TrainingSet
    trainer: Trainer
    history: dict[str, list[float]]
    stop: BaseException | None


def train(
    setup: Setup,
    config: Config,
    earlier: tuple[TrainingSet, Autoencoders] | None,
    *,
    seed: int,
    max_cells: int,
    hardware: tuple[str, Any, torch.device],
    trainer_options: dict[str, Any],
) -> Outcome:
    """Train from the start, or go on from the `earlier` projections, coupling and weights."""
    start, (accelerator, devices, device) = time.perf_counter(), hardware
    with seeded(seed, device):
        if earlier is None:
            samples = draw_samples(setup.measured, setup.options.paired, max_cells, np.random.default_rng(seed), device)
            with torch.no_grad():
                data = prepare(samples, [_claim(tie, device) for tie in setup.ties], config, device)
            network = data.new_network(len(setup.classes), config)
        else:
            data, network = earlier
        plan = TrainingPlan(network, config, data.minibatches(config), data.pairs(held_out=True), seed)
        trainer = make_trainer(plan, accelerator, devices, trainer_options)
        stop = run(trainer, plan)
        names = {name: (own.modality.columns, own.features) for name, own in setup.measured.items()}
        fitted = of_first_process(fit_heads(data, network.to(device), config, setup.classes, names), trainer, device)
    history = plan.history()
    logger.info(f"Trained for {len(history['train_loss'])} epochs on {device} in {time.perf_counter() - start:.1f} s.")
    for row in fitted.diagnosis[: len(names) * (len(names) - 1) // 2]:
        if not row["supported"]:
            logger.warning(
                f"The data does not support aligning {row['modality_a']} with {row['modality_b']}: what ties them is "
                "no better than chance. No label or translation crosses between them, and their places in the "
                "embedding are arbitrary. See `diagnose()`."
            )
    return Outcome(Trained(setup.options, config, network, fitted), data, trainer, history, stop)


def check_preset(setup: Setup, config: Config) -> None:
    """Refuse data that a published method cannot use."""
    if not config.published:
        return
    for name, own in setup.measured.items():
        if len(own.modality.columns) > (limit := limits.MAX_PRESET_FEATURES[config.preset]):
            raise ValueError(
                f"Preset {config.preset!r} reads all features, up to {limit:,}; modality {name!r} has "
                f"{len(own.modality.columns):,}. Select features, give `use_rep=`, or use the default preset."
            )
    needs, has = (
        ("paired cells", lambda tie: tie.n_pairs)
        if config.uses_pairs
        else ("labels on both sides", lambda tie: tie.shared_classes)
    )
    if len(set(islands(list(setup.measured), [tie.names for tie in setup.ties if has(tie)]).values())) > 1:
        raise ValueError(
            f"Preset {config.preset!r} with these weights needs {needs}. The default preset takes any tie."
        )
    if setup.options.batch_key:
        raise ValueError(
            f"Preset {config.preset!r} does not correct batches. Drop `batch_key=`, or use the default preset."
        )


def _claim(tie: Tie, device: torch.device) -> Claim:
    links = None
    if tie.links is not None:
        features = torch.tensor(tie.links[["a", "b"]].to_numpy(np.int64).T, device=device)
        links = Links(features, torch.tensor(tie.links["weight"].to_numpy(np.float32), device=device))
    return Claim(tie.names, bool(tie.shared_classes), links)
