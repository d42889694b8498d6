"""Run a training plan under scvi-tools' `Trainer`, quietly and with a clean stop."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from scvi.train import Trainer

from conaae.core.messages import progress_bar
from conaae.train.plan import TrainingPlan


class _Progress(Callback):
    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        self._bar = progress_bar("Training", trainer.max_epochs, show=trainer.is_global_zero)

    def on_train_epoch_end(self, trainer: Any, module: LightningModule) -> None:
        self._bar.update()

    def on_train_end(self, trainer: Any, module: LightningModule) -> None:
        self._bar.close()


def make_trainer(plan: TrainingPlan, accelerator: str, devices: Any, options: dict[str, Any]) -> Trainer:
    """The user's `options` go to the trainer as they are."""
    options = {"logger": False, "benchmark": None, "use_distributed_sampler": False, **options}
    bar = [_Progress()] if options.pop("enable_progress_bar", True) else []
    options["callbacks"] = [*options.get("callbacks", []), *bar]
    if options.get("early_stopping"):
        options.setdefault("early_stopping_monitor", "validation_error")
    with _quiet_lightning():
        return Trainer(accelerator, devices, max_epochs=plan.n_epochs, enable_progress_bar=False, **options)


def run(trainer: Trainer, plan: TrainingPlan) -> BaseException | None:
    """Train. After Ctrl-C or a non-finite loss, go back to the last good weights and return what stopped it."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    stop: BaseException | None = None
    try:
        with _quiet_lightning():
            trainer.fit(plan)
    except FloatingPointError as error:
        stop = error
    except SystemExit:
        if not trainer.interrupted:
            raise
        # Lightning answers Ctrl-C by ignoring the signal from then on and ending the interpreter.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        stop = KeyboardInterrupt("Training was interrupted. The model keeps the weights of its last whole epoch.")
    finally:
        plan.release_graphs()
    if stop is not None:
        plan.network.load_state_dict(plan.good_weights)
    plan.network.eval()
    return stop


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings(
                "ignore", ".*(LeafSpec|early_stopping was automatically disabled|not a `DataLoader`)"
            )
            # CUDA graphs are recorded on a stream of their own.
            warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
