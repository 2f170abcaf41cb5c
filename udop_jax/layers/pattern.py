"""Which keys each query sees, and with what bias. A stack makes one for all its layers."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Float32, Integer

from udop_jax.layers.bias import Bias, DenseBias
from udop_jax.layers.linear import contract, stored
from udop_jax.layers.mode import Mode

Queries = Float[Array, "batch heads queries size"]
Keys = Float[Array, "batch heads keys size"]
Mask = Bool[Array, "#batch #queries keys"]

MASKED = -(2.0**41)
"""Far below any score, but not so far that cuDNN's subtractions overflow."""


class Pattern(NamedTuple):
    """Has a look-up's `table` and `buckets`, or a `dense` bias with the mask in it, or no bias."""

    mask: Mask | None = None
    table: Float[Array, "buckets heads"] | None = None
    buckets: Integer[Array, "#batch queries keys"] | None = None
    dense: DenseBias | None = None

    @classmethod
    def biased(cls, mask: Mask, bias: Bias, mode: Mode) -> Self:
        if mode.platform == "cpu":
            return cls(mask, *bias.look_up())
        dense = jnp.where(mask[:, None], bias.dense(mode.dtype), MASKED)
        return cls(dense=mode.placement.constrain(dense, batch_axis(dense), "heads"))

    def scores(self, queries: Queries, keys: Keys) -> Float32[Array, "batch heads queries keys"]:
        scores = contract("bhqd,bhkd->bhqk", queries, keys)
        if self.table is not None:
            rows = self.table.at[self.buckets].get(mode="promise_in_bounds")
            scores += jnp.moveaxis(rows, -1, 1)
        if self.dense is not None:
            scores += self.dense
        if self.mask is not None:  # A CPU vectorises this sum, but not a selection.
            scores += stored(jnp.where(self.mask[:, None], 0, MASKED))
        return scores


def batch_axis(x: Array | None) -> str | None:
    """The name of an array's first axis, unless one row there serves all examples."""
    return "batch" if x is not None and len(x) > 1 else None
