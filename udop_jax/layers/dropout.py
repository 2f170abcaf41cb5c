"""Dropout from a counter-based hash.

`jax.random` takes about 10 ns a number on a CPU, more than the matrix product before it. A hash
of each element's index fuses into its neighbours, and gives the same mask however it is sharded.
"""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, UInt32

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def _hash(seed: ArrayLike, counter: ArrayLike) -> UInt32[Array, "..."]:
    """MurmurHash3's 32-bit finaliser over a Weyl sequence."""
    bits = jnp.asarray(seed, jnp.uint32) + jnp.asarray(counter).astype(jnp.uint32) * _GOLDEN_RATIO
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


@dataclasses.dataclass
class Dropout:
    """Draws a new mask at each call. Make one for each traced function or loop body.

    `rows` numbers a microbatch's examples within the whole batch, so that each keeps its masks.
    """

    rate: float = 0.0
    seed: Any = 0  # An integer, or a traced one.
    rows: UInt32[Array, " batch"] | None = None
    _draws: int = 0

    def fork(self, branch: ArrayLike) -> Self:
        """An independent stream, such as one layer's or one step's."""
        return type(self)(self.rate, _hash(self._next_seed(), branch), self.rows)

    def _next_seed(self) -> UInt32[Array, ""]:
        self._draws += 1
        return _hash(self.seed, self._draws)

    def __call__(
        self, x: Float[Array, "*shape"], mask_shape: tuple[int, ...] | None = None
    ) -> Float[Array, "*shape"]:
        if not self.rate:
            return x
        count, *shape = mask_shape or x.shape
        seeds = _hash(self._next_seed(), jnp.arange(count) if self.rows is None else self.rows)
        places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        bits = _hash(seeds.reshape(count, *[1] * len(shape)), places)
        kept = bits >= np.uint32(self.rate * 2**32)
        return jnp.where(kept, x * (1 / (1 - self.rate)), 0)
