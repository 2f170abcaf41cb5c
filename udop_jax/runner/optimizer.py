"""AdamW as in the paper, with optional rates for single weights."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, ArrayLike
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from udop_jax.errors import UdopError, unknown
from udop_jax.models.protocol import Weights
from udop_jax.runner.step import Share

_SMALLEST_SCALE = 1e-2
_FINAL_SHARE = 0.01


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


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
            try:
                found = any(re.search(pattern, name) for name in names)
            except re.error as error:
                raise UdopError(f"AdamW.multipliers: '{pattern}' is no regex: {error}") from error
            if not found:
                raise unknown("weight in AdamW.multipliers:", pattern, names)
        decayed = jax.tree.map_with_path(
            lambda path, _: not _name(path).endswith(("bias", "scale")), shapes
        )
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm),
            optax.scale_by_adam(self.beta1, self.beta2),
            _per_weight(_relative) if self.relative else optax.identity(),
            optax.add_decayed_weights(self.weight_decay, decayed),
            _per_weight(self._multiplied),
            optax.scale_by_learning_rate(self.rate),
        )

    def _multiplied(self, name: str, update: Array, _: Array) -> Array:
        return update * math.prod(
            f for pattern, f in self.multipliers.items() if re.search(pattern, name)
        )


def _per_weight(change: Callable[[str, Array, Array], Array]) -> optax.GradientTransformation:
    """`change` takes a weight's name, its update and its value."""
    return optax.stateless(
        lambda *trees: jax.tree.map_with_path(lambda path, *x: change(_name(path), *x), *trees)
    )


def _relative(name: str, update: Array, weight: Array) -> Array:
    if name.endswith("_bias"):
        return update
    own_axes = tuple(range(int("/layers/" in name), weight.ndim))
    scale = jnp.sqrt(jnp.square(weight).mean(own_axes, keepdims=True))
    return update * jnp.maximum(scale, _SMALLEST_SCALE)
