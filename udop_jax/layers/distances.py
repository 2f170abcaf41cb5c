"""How far a key is from its query, in T5's logarithmic buckets."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

BUCKETS = 32

_PAGE_STEPS = 100
"""Distances on the page are counted in hundredths of its side."""


def _distance_buckets(distance: Int[Array, "*shape"], count: int, limit: int) -> Array:
    """Half of the buckets hold one distance each; the others widen geometrically up to `limit`."""
    exact = count // 2
    # Comparing with whole numbers, unlike a logarithm, rounds the same way on every device.
    starts = [
        math.ceil(exact * (limit / exact) ** (step / exact) - 1e-9) for step in range(1, exact)
    ]
    return sum((distance >= start for start in starts), jnp.minimum(distance, exact))


def signed_buckets(
    offset: Int[Array, "*shape"], limit: int, count: int = BUCKETS
) -> Int[Array, "*shape"]:
    """For key minus query, in both directions."""
    half = count // 2
    return half * (offset > 0) + _distance_buckets(abs(offset), half, limit)


def causal_buckets(offset: Int[Array, "*shape"], limit: int) -> Int[Array, "*shape"]:
    """For key minus query, when only earlier keys are seen."""
    return _distance_buckets(jnp.maximum(-offset, 0), BUCKETS, limit)


def offsets(
    places: Shaped[Array | np.ndarray, "batch length"],
) -> Shaped[Array, "batch length length"]:
    """Key minus query."""
    return jnp.subtract(places[:, None, :], places[:, :, None])


def page_buckets(offset: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """For a distance across or down a page whose side is 1."""
    return signed_buckets((offset * _PAGE_STEPS).astype(jnp.int32), _PAGE_STEPS)
