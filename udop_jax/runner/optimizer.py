"""AdamW as in the paper, with optional rates for single weights."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import jax
import jax.numpy as jnp
import optax
from annotated_types import Interval
from flax import traverse_util
from jaxtyping import Array, ArrayLike
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from udop_jax.errors import UdopError, unknown
from udop_jax.models.protocol import Weights

Share = Annotated[float, Interval(ge=0, lt=1)]

Moments = dict[str, optax.OptState]
"""Adam's state for each part of a model, since a part rests during steps that do not use it."""

_SMALLEST_SCALE = 1e-2
_FINAL_SHARE = 0.01


@dataclasses.dataclass(frozen=True)
class AdamW:
    """Clips the gradient's norm, warms up linearly, and decays all but norms and biases.

    Attributes:
        decay_steps: The step by which the rate has fallen, in a line, to a hundredth. "all" is
            the run's last, through `for_run`. None keeps the rate constant.
        relative: Makes each weight's rate a share of its root mean square, as in the Adafactor
            that T5 was trained with. T5's weights range from 0.04 to 23, so no one absolute rate
            suits them. Bias tables, whose unit is the logit, keep the absolute rate.
        patch_rate: A factor on the absolute rate of the patch embedding's kernel. A page is mostly
            paper, so Adam moves all 768 rows alike, and at the full rate their sum drowns the text.
        multipliers: From a regular expression to a factor on the rate of the weights it finds.
    """

    learning_rate: NonNegativeFloat = 5e-5
    warmup_steps: NonNegativeInt = 1000
    decay_steps: PositiveInt | Literal["all"] | None = None
    beta1: Share = 0.9
    beta2: Share = 0.98
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0
    relative: bool = False
    patch_rate: NonNegativeFloat = 0.01
    multipliers: Mapping[str, NonNegativeFloat] = dataclasses.field(default_factory=dict)

    def for_run(self, steps: int) -> Self:
        return dataclasses.replace(self, decay_steps=steps) if self.decay_steps == "all" else self

    def rate(self, step: ArrayLike) -> Array:
        """The rate of the update that follows `step` finished ones."""
        share = jnp.minimum((step + 1) / max(self.warmup_steps, 1), 1)
        if isinstance(self.decay_steps, int):
            left = (self.decay_steps - step) / max(self.decay_steps - self.warmup_steps, 1)
            share = jnp.minimum(share, jnp.maximum(left, _FINAL_SHARE))
        return self.learning_rate * share

    def check_multipliers(self, weights: Weights) -> None:
        names = traverse_util.flatten_dict(weights, sep="/")
        for pattern in self.multipliers:
            try:
                found = any(re.search(pattern, name) for name in names)
            except re.error as error:
                raise UdopError(f"AdamW.multipliers: '{pattern}' is no regex: {error}") from error
            if not found:
                raise unknown("weight in AdamW.multipliers:", pattern, names)

    @property
    def _adam(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(self.beta1, self.beta2)

    def init(self, weights: Weights) -> Moments:
        return {part: self._adam.init(own) for part, own in weights.items()}

    def update(
        self, weights: Weights, moments: Moments, gradients: Weights, step: ArrayLike
    ) -> tuple[Weights, Moments]:
        """Changes only the parts that have gradients."""

        def moved(path: jax.tree_util.KeyPath, weight: Array, direction: Array) -> Array:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            if self.relative and not name.endswith("_bias"):
                direction *= _scale(name, weight)
            elif name.endswith("patch_embedding/kernel"):
                direction *= self.patch_rate
            if not name.endswith(("bias", "scale")):
                direction += self.weight_decay * weight
            factors = (f for pattern, f in self.multipliers.items() if re.search(pattern, name))
            return weight - self.rate(step) * math.prod(factors) * direction

        shrink = jnp.minimum(self.clip_norm / optax.tree.norm(gradients), 1)
        directions, moments = {}, dict(moments)
        for part, own in optax.tree.scale(shrink, gradients).items():
            directions[part], moments[part] = self._adam.update(own, moments[part])
        used = {part: weights[part] for part in gradients}
        return weights | jax.tree.map_with_path(moved, used, directions), moments


def _scale(name: str, weight: Array) -> Array:
    own_axes = tuple(range(int("/layers/" in name), weight.ndim))
    return jnp.maximum(jnp.sqrt(jnp.square(weight).mean(own_axes, keepdims=True)), _SMALLEST_SCALE)
