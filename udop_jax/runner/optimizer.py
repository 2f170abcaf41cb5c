"""AdamW as in the paper, with optional rates for single weights."""

import dataclasses
import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, ArrayLike
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from udop_jax.errors import unknown
from udop_jax.models.protocol import Weights
from udop_jax.runner.step import Share

_SMALLEST_SCALE = 1e-2
_FINAL_SHARE = 0.01


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_bias_table(name: str) -> bool:
    return name.endswith("_bias")


@dataclasses.dataclass(frozen=True)
class AdamW:
    """Clips the gradient's norm, warms up linearly, and decays all but norms and biases.

    Attributes:
        decay_steps: The step by which the rate has fallen, in a line, to a hundredth. None keeps
            it constant.
        relative: Makes each weight's rate a share of its root mean square, as in the Adafactor
            that T5 was trained with. T5's weights range from 0.04 to 23, so no one absolute rate
            suits them. Bias tables, whose unit is the logit, keep the absolute rate.
        multipliers: From a regular expression to a factor on the rate of the weights it finds.
    """

    learning_rate: NonNegativeFloat = 5e-5
    warmup_steps: NonNegativeInt = 1000
    decay_steps: PositiveInt | None = None
    beta1: Share = 0.9
    beta2: Share = 0.98
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0
    relative: bool = False
    multipliers: Mapping[str, NonNegativeFloat] = dataclasses.field(default_factory=dict)

    def rate(self, step: ArrayLike) -> Array:
        """The rate of the update that follows `step` finished ones."""
        share = jnp.minimum((step + 1) / max(self.warmup_steps, 1), 1)
        if self.decay_steps is not None:
            left = (self.decay_steps - step) / max(self.decay_steps - self.warmup_steps, 1)
            share = jnp.minimum(share, jnp.maximum(left, _FINAL_SHARE))
        return self.learning_rate * share

    def transformation(self, shapes: Weights) -> optax.GradientTransformation:
        names = traverse_util.flatten_dict(shapes, sep="/")
        for pattern in self.multipliers:
            if not any(re.search(pattern, name) for name in names):
                raise unknown("weight in AdamW.multipliers:", pattern, names)
        decayed = jax.tree.map_with_path(
            lambda path, _: not _name(path).endswith(("bias", "scale")), shapes
        )
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm),
            optax.scale_by_adam(self.beta1, self.beta2),
            optax.stateless(lambda *trees: jax.tree.map_with_path(self._scaled, *trees)),
            optax.add_decayed_weights(self.weight_decay, decayed),
            optax.scale_by_learning_rate(self.rate),
        )

    def _scaled(self, path: jax.tree_util.KeyPath, update: Array, weight: Array) -> Array:
        name = _name(path)
        for pattern, factor in self.multipliers.items():
            if re.search(pattern, name):
                update *= factor
        if self.relative and not _is_bias_table(name):
            own_axes = tuple(range(int("/layers/" in name), weight.ndim))
            scale = jnp.sqrt(jnp.square(weight).mean(own_axes, keepdims=True))
            update *= jnp.maximum(scale, _SMALLEST_SCALE)
        return update
