"""Attention biases that depend on how far a key is from its query, in T5's logarithmic buckets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer, Shaped

BUCKETS = 32

_PAGE_STEPS = 100
"""Distances on the page are counted in hundredths of its side."""


class RelativeBias(NamedTuple):
    """The bias of a query and a key is the table's row for their bucket. It is never made dense."""

    table: Float[Array, "buckets heads"]
    buckets: Integer[Array, "#batch queries keys"]


def _distance_buckets(distance: Int[Array, "*shape"], count: int, limit: int) -> Array:
    """Half of the buckets hold one distance each; the others widen geometrically up to `limit`."""
    exact = count // 2
    # Comparing with whole numbers, unlike a logarithm, rounds the same way on every device.
    starts = [
        math.ceil(exact * (limit / exact) ** (step / exact) - 1e-9) for step in range(1, exact)
    ]
    return sum((distance >= start for start in starts), jnp.minimum(distance, exact))


def signed_buckets(offset: Int[Array, "*shape"], limit: int) -> Int[Array, "*shape"]:
    """For key minus query, in both directions."""
    half = BUCKETS // 2
    return half * (offset > 0) + _distance_buckets(abs(offset), half, limit)


def causal_buckets(offset: Int[Array, "*shape"], limit: int) -> Int[Array, "*shape"]:
    """For key minus query, when only earlier keys are seen."""
    return _distance_buckets(jnp.maximum(-offset, 0), BUCKETS, limit)


def offsets(
    places: Shaped[Array | np.ndarray, "batch length"],
) -> Shaped[Array, "batch length length"]:
    """Key minus query."""
    return jnp.subtract(places[:, None, :], places[:, :, None])


def page_bias(
    table: Float[Array, "buckets heads"], offset: Float[Array, "batch queries keys"]
) -> RelativeBias:
    """By distance across or down a page whose side is 1."""
    steps = (offset * _PAGE_STEPS).astype(jnp.int32)
    return RelativeBias(table, signed_buckets(steps, _PAGE_STEPS))


def summed(biases: Sequence[RelativeBias]) -> RelativeBias:
    """Several biases as one, with a row for each combination of their buckets.

    Three tables make 32,768 rows, which stay in cache. Each score then takes one look-up, and the
    tables' gradients one scatter, however many biases there are.
    """
    table, buckets = biases[0]
    for bias in biases[1:]:
        table = (table[:, None] + bias.table).reshape(-1, table.shape[-1])
        buckets = buckets * len(bias.table) + bias.buckets
    return RelativeBias(table, buckets.astype(np.min_scalar_type(len(table) - 1)))
