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
from udop_jax.layers.output import TokenScores
from udop_jax.models.protocol import Batch, Network, Weights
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

    For pixels, it is the mean squared error over the masked patches. Several terms are added up.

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
        terms, metrics, total = network.terms(batch, mode), {}, jnp.float32(0)
        for name, term in terms.items():
            real = jnp.asarray(batch.scored[name])
            count = jnp.maximum((whole or batch).scored[name].sum(), 1)
            prefix = f"{name}_" if len(terms) > 1 else ""
            if isinstance(term, TokenScores):
                loss = self._losses(term).sum(where=real) / (self.normalizing_factor or count)
                metrics[f"{prefix}accuracy"] = term.is_right.sum(where=real) / count
                metrics[f"{prefix}tokens"] = real.sum()
            else:
                loss = term.sum(where=real) / count
            metrics[f"{prefix}loss"], total = loss, total + loss
        return total, metrics | {"loss": total}

    def _losses(self, scores: TokenScores) -> Array:
        losses = self.z_loss * jnp.square(scores.log_total) - scores.log_probability
        if self.label_smoothing:
            losses += self.label_smoothing * (scores.target_logit - scores.mean_logit)
        return losses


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
        used = {part: own for part, own in weights.items() if batch.uses(part)}

        def of(rows: Array, own: Batch) -> tuple[Weights, Metrics]:
            def loss(used: Weights) -> tuple[Array, Metrics]:
                dropout = Dropout(self.dropout_rate, self.seed, rows).fork(state.step)
                mode = dataclasses.replace(self.mode, dropout=dropout)
                return self.loss(self.bind(weights | used), own, mode, batch)

            gradients, metrics = jax.grad(loss, has_aux=True)(used)
            # Or the stored sharding would spread back into the embeddings' look-ups.
            gradients = partitioning.constrained(placement, gradients, in_use=True)
            return partitioning.constrained(placement, gradients), metrics

        size = len(jax.tree.leaves(batch)[0])
        rows, count = jnp.arange(size), self.microbatches(size)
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
