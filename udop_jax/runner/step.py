"""One training step, as a pure function."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike
from pydantic import NonNegativeFloat, PositiveFloat

from udop_jax.layers.dropout import Dropout
from udop_jax.layers.mode import Mode
from udop_jax.models.protocol import Network, Weights
from udop_jax.models.udop.batch import Batch
from udop_jax.runner.optimizer import AdamW, Moments, Share

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    step: ArrayLike
    weights: Weights
    optimizer: Moments


@dataclasses.dataclass(frozen=True)
class Loss:
    """Cross-entropy over the real target tokens, with T5X's three settings.

    For pixels, it is the mean squared error over the masked patches.

    Attributes:
        z_loss: The weight of the squared log of the softmax's denominator.
        normalizing_factor: What the sum over tokens is divided by; by default their number.
    """

    z_loss: NonNegativeFloat = 0.0
    label_smoothing: Share = 0.0
    normalizing_factor: PositiveFloat | None = None

    def __call__(self, network: Network, batch: Batch, mode: Mode) -> tuple[Array, Metrics]:
        if batch.draws:
            loss = network.draw(batch, mode).errors.mean(where=batch.inputs.masked_patches)
            return loss, {"loss": loss}
        scores = network.score(batch, mode)
        losses = self.z_loss * jnp.square(scores.log_total) - scores.log_probability
        if self.label_smoothing:
            losses += self.label_smoothing * (scores.target_logit - scores.mean_logit)
        real = jnp.asarray(batch.target_mask)
        tokens = real.sum()
        loss = losses.sum(where=real) / (self.normalizing_factor or tokens)
        right = scores.target_logit == scores.top_logit
        return loss, {"loss": loss, "accuracy": right.sum(where=real) / tokens, "tokens": tokens}


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """`bind` makes the network from its weights. Dropout depends on the seed and the step alone."""

    bind: Callable[[Weights], Network]
    optimizer: AdamW
    loss: Loss
    mode: Mode
    dropout_rate: float
    seed: int

    def __call__(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        def loss(used: Weights) -> tuple[Array, Metrics]:
            dropout = Dropout(self.dropout_rate, self.seed).fork(state.step)
            mode = dataclasses.replace(self.mode, dropout=dropout)
            return self.loss(self.bind(state.weights | used), batch, mode)

        used = {part: own for part, own in state.weights.items() if part not in batch.idle_parts}
        gradients, metrics = jax.grad(loss, has_aux=True)(used)
        weights, moments = self.optimizer.update(
            state.weights, state.optimizer, gradients, state.step
        )
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        metrics["learning_rate"] = self.optimizer.rate(state.step)
        return TrainState(state.step + 1, weights, moments), metrics
