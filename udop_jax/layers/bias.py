"""Learnt attention biases, each in two forms.

A CPU looks rows of a table up faster than it reads a dense array. GPUs and TPUs are slow at
look-ups, and slower still at their gradients, so for them the bias is made dense, once for all
layers, by products with one-hot vectors.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from udop_jax.layers.linear import contract

DenseBias = Float[Array, "#batch heads queries keys"]

_QUERIES_AT_ONCE = 512


class LookUp(NamedTuple):
    """The bias of a query and a key is the table's row for their bucket."""

    table: Float[Array, "buckets heads"]
    buckets: Integer[Array, "#batch queries keys"]


class Bias(Protocol):
    def look_up(self) -> LookUp: ...

    def dense(self, dtype: str) -> DenseBias: ...


@dataclasses.dataclass(frozen=True, eq=False)
class SummedBias:
    """The sum of look-ups in a few short tables."""

    terms: Sequence[LookUp]

    def look_up(self) -> LookUp:
        """With a row for each combination of the terms' buckets.

        Three tables make 32,768 rows, which stay in cache. Each score then takes one look-up, and
        the tables' gradients one scatter, however many terms there are.
        """
        table, buckets = self.terms[0]
        for term in self.terms[1:]:
            table = (table[:, None] + term.table).reshape(-1, table.shape[-1])
            buckets = buckets * len(term.table) + term.buckets
        return LookUp(table, _narrowed(buckets, len(table)))

    def dense(self, dtype: str) -> DenseBias:
        @jax.checkpoint  # The one-hot vectors are larger than the result.
        def of_query(buckets: list[Array]) -> Array:
            terms = (
                contract("nh,bkn->bhk", table.astype(dtype), _one_hot(own, len(table), dtype))
                for (table, _), own in zip(self.terms, buckets, strict=True)
            )
            return sum(terms, jnp.float32(0)).astype(dtype)

        by_query = [_narrowed(own, len(table)).swapaxes(0, 1) for table, own in self.terms]
        return jnp.moveaxis(jax.lax.map(of_query, by_query, batch_size=_QUERIES_AT_ONCE), 0, 2)


@dataclasses.dataclass(frozen=True, eq=False)
class GridBias:
    """For queries that fill a grid, row by row.

    A query's row gives a key's first index into the table, and its column the second.
    """

    table: Float[Array, "down across heads"]
    down: Integer[Array, "batch rows keys"]
    across: Integer[Array, "batch columns keys"]

    def look_up(self) -> LookUp:
        table = self.table.reshape(-1, self.table.shape[-1])
        buckets = self.down[:, :, None] * self.table.shape[1] + self.across[:, None]
        return LookUp(table, _narrowed(buckets, len(table)).reshape(len(buckets), -1, self._keys))

    def dense(self, dtype: str) -> DenseBias:
        @jax.checkpoint
        def selected(table: Array) -> Array:
            down, across = map(_one_hot, (self.down, self.across), table.shape, (dtype, dtype))
            by_column = contract("bcka,dah->bkdhc", across, table.astype(dtype)).astype(dtype)
            return contract("brkd,bkdhc->bhrck", down, by_column).astype(dtype)

        return selected(self.table).reshape(len(self.down), self.table.shape[-1], -1, self._keys)

    @property
    def _keys(self) -> int:
        return self.down.shape[-1]


def _narrowed(buckets: Array, count: int) -> Array:
    return buckets.astype(np.min_scalar_type(count - 1))


def _one_hot(buckets: Array, count: int, dtype: str) -> Array:
    return jax.nn.one_hot(buckets, count, dtype=dtype)
