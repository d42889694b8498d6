"""The one training loop, as a Lightning module."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from conaae.core.pairs import Pairs
from conaae.core.seeds import seed_torch
from conaae.train import losses
from conaae.train.config import Config
from conaae.train.graphs import Loss, replayed
from conaae.train.minibatches import Minibatches
from conaae.train.networks import Autoencoders
from conaae.train.objective import Neighbourhood, Step, active_terms
from conaae.train.processes import of_first_process

WARMUP_STEPS = 20
# The default's input noise is this over the root of the number of cells, within the range.
NOISE_FACTOR = 36.0
NOISE_RANGE = (0.35, 1.2)


class TrainingPlan(LightningModule):
    """Trains the networks on tensors that are already on the device. The loader only counts steps."""

    record: Tensor

    def __init__(
        self,
        network: Autoencoders,
        config: Config,
        minibatches: Minibatches,
        validation_pairs: dict[tuple[int, int], Pairs],
        seed: int,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.config, self.minibatches = network, config, minibatches
        self._validation_pairs, self._seed = validation_pairs, seed
        by_steps = math.ceil(config.max_steps / minibatches.steps_per_epoch) if config.max_steps else math.inf
        self.n_epochs = int(min(config.max_epochs, by_steps))
        self.terms = active_terms(config, minibatches)
        if not self.terms:
            raise ValueError("No weighted term applies to these data. Give `reconstruction` a positive weight.")
        self._weights = [config.weights[term] for term in self.terms]
        if "adversarial" in self.terms:
            self.terms, self._weights = [*self.terms, "discriminator"], [*self._weights, 1.0]
        by_size = min(max(NOISE_FACTOR / math.sqrt(minibatches.n_cells), NOISE_RANGE[0]), NOISE_RANGE[1])
        self.noise = by_size if config.input_noise is None else config.input_noise
        self._neighbourhoods = [
            Neighbourhood(x, config.n_latent) for x in minibatches.cells if "neighbour" in self.terms
        ]
        # A buffer, so that it comes back with the weights from the processes of a distributed run.
        self.register_buffer("record", torch.full((self.n_epochs, len(self.terms) + 1), torch.nan))
        self.good_weights = self._copy_of_weights()
        self._rows: list[Tensor] = []
        self._values: list[Tensor] = []
        self._replayed_loss: Loss | None = None
        self._freeze_unused_weights()

    def history(self) -> dict[str, list[float]]:
        """Each term's mean, their weighted sum and the validation error, for every finished epoch."""
        record = self.record[self.record[:, 0].isfinite()].cpu()
        history = {f"{term}_loss": column.tolist() for term, column in zip(self.terms, record.T, strict=False)}
        total = record[:, :-1] @ torch.tensor([self.config.weights.get(term, 0.0) for term in self.terms])
        return {"train_loss": total.tolist(), **history, "validation_error": record[:, -1].tolist()}

    def train_dataloader(self) -> range:
        """Step numbers."""
        return range(self.minibatches.steps_per_epoch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """One fused Adam for both players; a player rests in a step by having no gradient."""
        config = self.config
        adam = torch.optim.Adam if config.published else torch.optim.AdamW
        return adam(self.parameters(), config.learning_rate, config.betas, weight_decay=config.weight_decay, fused=True)

    def on_train_start(self) -> None:
        """Give each process the first one's cells, and its own minibatches of them."""
        own = of_first_process(
            (self.minibatches, self._validation_pairs, self._neighbourhoods), self.trainer, self.device
        )
        self.minibatches, self._validation_pairs, self._neighbourhoods = own
        seed_torch(self._seed + 1 + self.global_rank, self.device)
        self.network.train()
        if self.device.type == "cuda" and self.trainer.world_size == 1:
            weights: list[Tensor] = [weight for weight in self.parameters() if weight.requires_grad]
            self._replayed_loss = replayed(self.loss, self._some_minibatch(), weights)

    def release_graphs(self) -> None:
        """Free their memory. They could not be copied or pickled with the model either."""
        self._replayed_loss = None
        self.zero_grad()

    def on_train_epoch_start(self) -> None:
        """Draw the epoch's rows."""
        self._rows, self._values = self.minibatches.draw_epoch(), []

    def loss(self, rows: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The loss of one minibatch, and its terms. Each player's part reaches only its own weights."""
        step = Step(self.network, self.config, self.minibatches, rows, self.noise, self._neighbourhoods)
        values = [step.term(name) for name in self.terms]
        total = torch.stack([value * weight for value, weight in zip(values, self._weights, strict=True)]).sum()
        return total, torch.stack([value.detach() for value in values])

    def training_step(self, batch: int, _: int) -> None:
        """One backward pass, then an update of the players whose turn it is."""
        number = self.current_epoch * self.minibatches.steps_per_epoch + batch
        optimizer: Any = self.optimizers()
        total, values = (self._replayed_loss or self.loss)([rows[batch] for rows in self._rows])
        self._values.append(values)
        optimizer.zero_grad()
        self.manual_backward(total)
        self._rest_one_player(number)
        if not self.config.published:
            remaining = 1 - number / (self.n_epochs * self.minibatches.steps_per_epoch)
            optimizer.param_groups[0]["lr"] = self.config.learning_rate * min((number + 1) / WARMUP_STEPS, remaining)
        optimizer.step()

    def on_train_epoch_end(self) -> None:
        """Record the epoch, or stop if it went wrong. This is the only place that waits for the device."""
        values = torch.stack(self._values)
        broken = ~values.isfinite()
        weights = self._copy_of_weights()
        if broken.any() or not all(bool(tensor.sum().isfinite()) for tensor in weights.values()):
            first = broken[int(broken.any(1).int().argmax())]
            terms = (
                ", ".join(term for term, bad in zip(self.terms, first, strict=True) if bad) or "gradient of the total"
            )
            raise FloatingPointError(
                f"The {terms} loss turned non-finite in epoch {self.current_epoch + 1}. The model keeps its last good "
                "weights. Lower `lr` or that term's weight, and train again."
            )
        self.good_weights = weights
        error = self._validation_error()
        self.record[self.current_epoch] = torch.cat([values.mean(0), error[None]])
        self.log("validation_error", error, batch_size=1, sync_dist=True)

    def _some_minibatch(self) -> list[Tensor]:
        return [rows[0] for rows in self.minibatches.draw_epoch()]

    def _freeze_unused_weights(self) -> None:
        """DDP and CUDA graphs expect a gradient for every weight that asks for one."""
        weights = list(self.network.eval().requires_grad_().parameters())
        total = self.loss(self._some_minibatch())[0]
        for weight, gradient in zip(weights, torch.autograd.grad(total, weights, allow_unused=True), strict=True):
            weight.requires_grad_(gradient is not None)

    def _rest_one_player(self, number: int) -> None:
        # The last of the k1 generator steps shares its backward pass with the first of the k2 discriminator steps.
        last_generator_turn = self.config.generator_steps - 1
        turn = number % (last_generator_turn + self.config.discriminator_steps)
        if turn != last_generator_turn:
            for name, weight in self.network.named_parameters():
                if name.startswith("discriminators") == (turn < last_generator_turn):
                    weight.grad = None

    def _copy_of_weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    @torch.no_grad()
    def _validation_error(self) -> Tensor:
        """On held-out cells: the error of cross-prediction, or of reconstruction where none of them is paired."""
        cells = self.minibatches.cells
        routes = [(key, pairs.rows) for key, pairs in self._validation_pairs.items() if len(pairs)]
        routes += [(key[::-1], rows.flip(0)) for key, rows in routes]
        routes = routes or [((m, m), own.held_out.nonzero().T.expand(2, -1)) for m, own in enumerate(cells)]
        self.network.eval()
        errors = []
        for (source, target), rows in routes:
            decoded = self.network.decode(target, self.network.encode(source, cells[source].inputs[rows[0]]))
            errors.append(losses.mean_square(decoded[:, :-1], cells[target].inputs[rows[1]]))
        self.network.train()
        return torch.stack(errors).mean()
