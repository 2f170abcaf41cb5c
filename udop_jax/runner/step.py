"""One training step, as a pure function."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike
from pydantic import NonNegativeFloat, PositiveFloat

from udop_jax.layers.dropout import Dropout
from udop_jax.layers.mode import Mode
from udop_jax.models.protocol import Network, Weights
from udop_jax.models.udop.batch import Batch
from udop_jax.runner import partitioning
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

    def __call__(
        self, network: Network, batch: Batch, mode: Mode, whole: Batch | None = None
    ) -> tuple[Array, Metrics]:
        """For a microbatch, its share of the figures of the `whole` batch."""
        whole = whole or batch
        if batch.draws:
            errors = network.draw(batch, mode).errors.sum(where=batch.inputs.masked_patches)
            loss = errors / whole.inputs.masked_patches.sum()
            return loss, {"loss": loss}
        scores = network.score(batch, mode)
        losses = self.z_loss * jnp.square(scores.log_total) - scores.log_probability
        if self.label_smoothing:
            losses += self.label_smoothing * (scores.target_logit - scores.mean_logit)
        real, tokens = jnp.asarray(batch.target_mask), whole.target_mask.sum()
        loss = losses.sum(where=real) / (self.normalizing_factor or tokens)
        right = (scores.target_logit == scores.top_logit).sum(where=real)
        return loss, {"loss": loss, "accuracy": right / tokens, "tokens": real.sum()}


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """Dropout depends on the seed and the step alone, not on the mesh or on microbatches.

    Attributes:
        bind: Makes the network from its weights.
        microbatch_size: The most examples that a device takes through the network at once.
    """

    bind: Callable[[Weights], Network]
    optimizer: AdamW
    loss: Loss
    mode: Mode
    dropout_rate: float
    seed: int
    microbatch_size: int | None = None

    def compiled(self, state: TrainState) -> Any:
        """It overwrites the state that it is given, and returns one that is sharded alike."""
        placement, outputs = self.mode.placement, None
        if placement.mesh:
            outputs = partitioning.shardings(placement, state), placement.sharding()
        return jax.jit(self, out_shardings=outputs, donate_argnums=0)

    def microbatches(self, batch_size: int) -> int:
        """The fewest equal ones that are small enough."""
        own = batch_size // self.mode.placement.parts("batch")
        fewest = -(-own // (self.microbatch_size or own))
        return next(count for count in range(fewest, own + 1) if own % count == 0)

    def __call__(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        gradients, metrics = self._gradients(state, batch)
        weights, moments = self.optimizer.update(
            state.weights, state.optimizer, gradients, state.step
        )
        metrics |= {
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": self.optimizer.rate(state.step),
            "padding": jnp.asarray(batch.padding_share),
            "flops": self.bind(state.weights).flops(batch),
        }
        return TrainState(state.step + 1, weights, moments), metrics

    def _gradients(self, state: TrainState, batch: Batch) -> tuple[Weights, Metrics]:
        placement = self.mode.placement
        weights = partitioning.constrained(placement, state.weights, in_use=True)
        used = {part: own for part, own in weights.items() if part not in batch.idle_parts}

        def of(rows: Array, own: Batch) -> tuple[Weights, Metrics]:
            def loss(used: Weights) -> tuple[Array, Metrics]:
                dropout = Dropout(self.dropout_rate, self.seed, rows).fork(state.step)
                mode = dataclasses.replace(self.mode, dropout=dropout)
                return self.loss(self.bind(weights | used), own, mode, batch)

            gradients, metrics = jax.grad(loss, has_aux=True)(used)
            # Or the stored sharding would spread back into the embeddings' look-ups.
            gradients = partitioning.constrained(placement, gradients, in_use=True)
            return partitioning.constrained(placement, gradients), metrics

        rows, count = jnp.arange(len(batch.targets)), self.microbatches(len(batch.targets))
        if count == 1:
            return of(rows, batch)

        def dealt(x: Array) -> Array:
            """Every `count`-th row goes to a microbatch, so that none changes its device."""
            parted = x.reshape(len(x) // count, count, *x.shape[1:]).swapaxes(0, 1)
            return placement.constrain(parted, None, "batch")

        def add(sums: Any, microbatch: tuple[Array, Batch]) -> tuple[Any, None]:
            gradients, metrics = optax.tree.add(sums, of(*microbatch))
            return (partitioning.constrained(placement, gradients), metrics), None

        parts = jax.tree.map(dealt, (rows, batch))
        shapes = jax.eval_shape(lambda: of(*jax.tree.map(lambda x: x[0], parts)))
        return jax.lax.scan(add, optax.tree.zeros_like(shapes), parts)[0]
