"""The default model and the two published ones, as configurations of one network and loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real

from conaae import limits
from conaae.core.messages import examples
from conaae.core.state import State

TERMS = (
    "reconstruction",
    "cross_prediction",
    "alignment",
    "contrast",
    "adversarial",
    "cycle",
    "triplet",
    "classifier",
    "mmd",
    "distance",
    "neighbour",
    "scale",
)
PAIR_TERMS = ("cross_prediction", "alignment", "contrast")
STAGES = ("guided_scores", "coupling")
MIN_SPHERE_LATENT = 4


@dataclass(frozen=True)
class Config(State):
    """Everything that shapes a model and its training."""

    preset: str
    n_latent: int
    weights: dict[str, float]
    batch_size: int
    learning_rate: float
    max_epochs: int
    # Hidden widths; 0 means as wide as the input.
    hidden: list[int]
    # Published models read all features through deep, batch-normalised layers and train at one rate for all epochs.
    published: bool = True
    # None mirrors the encoders, whose widths are `hidden`.
    decoder_hidden: list[int] | None = None
    max_steps: int | None = None
    # Rows per modality for the terms that compare all rows or run the networks again; None means all.
    costly_rows: int | None = None
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    # None sets the noise from the number of cells.
    input_noise: float | None = 0.0
    margin: float = 0.3
    temperature: float = 0.05
    generator_steps: int = 1
    discriminator_steps: int = 1
    guided_scores: bool = False
    coupling: bool = False

    @property
    def on_sphere(self) -> bool:
        """Whether latent rows have unit length. A latent for direct pictures keeps all its dimensions."""
        return not self.published and self.n_latent >= MIN_SPHERE_LATENT

    @property
    def uses_pairs(self) -> bool:
        """Whether any term looks at which cells go together. If none does, no minibatch may reveal it."""
        return not self.published or any(self.weights.get(term) for term in PAIR_TERMS)


PRESETS = {
    "default": Config(
        preset="default",
        n_latent=32,
        weights={
            "reconstruction": 0.15,
            "cross_prediction": 0.15,
            "alignment": 0.5,
            "contrast": 1.0,
            "adversarial": 0.01,
            "cycle": 0.02,
            "triplet": 0.05,
            "classifier": 0.3,
            "scale": 0.05,
        },
        batch_size=256,
        learning_rate=7e-3,
        max_epochs=60,
        hidden=[128, 128],
        decoder_hidden=[48],
        published=False,
        max_steps=400,
        costly_rows=64,
        weight_decay=0.5,
        input_noise=None,
        guided_scores=True,
        coupling=True,
    ),
    "conaae": Config(
        preset="conaae",
        n_latent=50,
        weights={"reconstruction": 10, "adversarial": 10, "cycle": 10, "triplet": 10, "classifier": 1, "scale": 0.05},
        batch_size=32,
        learning_rate=1e-4,
        max_epochs=101,
        hidden=[0, 0, 0, 100],
        betas=(0.5, 0.999),
        weight_decay=1e-4,
    ),
    "coupled": Config(
        preset="coupled",
        n_latent=16,
        weights={"reconstruction": 1, "cross_prediction": 1, "alignment": 1, "distance": 0.01, "scale": 0.05},
        batch_size=128,
        learning_rate=1e-3,
        max_epochs=30,
        hidden=[256, 128],
    ),
}


def configure(preset: str, weights: Mapping[str, float] | None, skip: tuple[str, ...], **changes: object) -> Config:
    """A preset with the user's changes; a change of None keeps the preset's value."""
    if preset not in PRESETS:
        raise ValueError(f"There is no preset {preset!r}. Choose one of {examples(PRESETS)}.")
    for given, known, what in ((weights or {}, TERMS, "weights"), (skip, STAGES, "skip")):
        if unknown := [name for name in given if name not in known]:
            raise ValueError(f"`{what}` names {examples(unknown)}, but it takes {examples(known, len(known))}.")
    merged = {**PRESETS[preset].weights, **(weights or {})}
    merged = {term: _number(f"weights[{term!r}]", value) for term, value in merged.items()}
    if not any(merged.values()):
        raise ValueError("Every weight is 0, so there is nothing to train. Give at least one term a positive weight.")
    config = replace(PRESETS[preset], weights={term: merged[term] for term in TERMS if merged.get(term)})
    return changed(replace(config, **dict.fromkeys(skip, False)), **changes)  # type: ignore[arg-type]


def changed(config: Config, **changes: object) -> Config:
    """The configuration with those numbers checked and set; None changes nothing."""
    checked = {}
    for name, value in changes.items():
        if value is not None:
            checked[name] = (
                _number(name, value) if name in ("learning_rate", "input_noise", "margin") else _count(name, value)
            )
    config = replace(config, **checked)  # type: ignore[arg-type]
    if config.n_latent > limits.MAX_LATENT:
        raise ValueError(f"`n_latent` is {config.n_latent}; the limit is {limits.MAX_LATENT}.")
    return config


def _number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"`{name}` must be a finite number of 0 or more, not {value!r}.")
    return float(value)


def _count(name: str, value: object) -> int:
    least = 2 if name == "batch_size" else 1
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be a whole number of {least} or more, not {value!r}.")
    return int(value)
