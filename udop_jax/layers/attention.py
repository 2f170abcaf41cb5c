"""The one attention function, and its back ends."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Float32

from udop_jax.layers.linear import contract
from udop_jax.layers.relative_bias import RelativeBias

Queries = Float[Array, "batch heads queries size"]
Keys = Float[Array, "batch heads keys size"]
Mask = Bool[Array, "#batch #queries keys"]

BLOCK_SCORES = 2**18
"""About how many of a head's scores exist at one time."""

_FEWEST_QUERIES = 192  # With fewer, the products are too thin to be fast.
_MASKED = -1e30


def attend(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask,
    bias: RelativeBias | None,
    *,
    dtype: DTypeLike,
    back_end: str,
) -> Queries:
    """softmax(queries · keys + bias) · values, unscaled as in T5, over the keys that `mask` allows.

    The two products take operands of `dtype`. The softmax and the result are float32.
    """
    return BACK_ENDS[back_end](queries, keys, values, mask, bias, dtype)


def _scores(
    queries: Queries, keys: Keys, mask: Mask, bias: RelativeBias | None
) -> Float32[Array, "batch heads queries keys"]:
    scores = contract("bhqd,bhkd->bhqk", queries, keys)
    if bias is not None:
        scores += jnp.moveaxis(bias.table.at[bias.buckets].get(mode="promise_in_bounds"), -1, 1)
    return jnp.where(mask[:, None], scores, _MASKED)


def _dense(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask,
    bias: RelativeBias | None,
    dtype: DTypeLike,
) -> Queries:
    weights = jax.nn.softmax(_scores(queries.astype(dtype), keys.astype(dtype), mask, bias))
    return contract("bhqk,bhkd->bhqd", weights.astype(dtype), values.astype(dtype))


class _Saved(NamedTuple):
    """What the backward pass needs to recompute a block's weights."""

    queries: Queries
    keys: Keys
    values: Keys
    mask: Mask
    bias: RelativeBias | None
    output: Queries
    log_total: Float32[Array, "batch heads queries 1"]


def _scan_blocks(
    body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, per_query: Any, keys: Keys
) -> tuple[Any, Any]:
    """`lax.scan` over blocks of the second last axis. Arrays of size 1 there go to every block."""
    length = per_query[0].shape[-2]
    count = -(-length // max(BLOCK_SCORES // keys.shape[-2], _FEWEST_QUERIES))
    size = -(-length // count)
    if count == 1:
        return body(carry, per_query)

    def padded(x: Array) -> Array:
        padding = count * size - length if x.shape[-2] > 1 else 0
        return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, padding), (0, 0)])

    def step(carry: Any, start: Array) -> tuple[Any, Any]:
        def block(x: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, start, size, -2) if x.shape[-2] > 1 else x

        return body(carry, jax.tree.map(block, whole_blocks))

    def joined(x: Array) -> Array:
        x = jnp.moveaxis(x, 0, -3)
        return x.reshape(*x.shape[:-3], count * size, -1)[..., :length, :]

    whole_blocks = jax.tree.map(padded, per_query)
    carry, results = jax.lax.scan(step, carry, jnp.arange(count) * size)
    return carry, jax.tree.map(joined, results)


def _blockwise_forward(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask,
    bias: RelativeBias | None,
    dtype: DTypeLike,
) -> tuple[Queries, _Saved]:
    queries, keys, values = (x.astype(dtype) for x in (queries, keys, values))
    # Or JAX sees that all layers share the bias, and keeps it, dense, outside their loop.
    queries, mask, bias = jax.lax.optimization_barrier((queries, mask, bias))

    def block(_: None, rows: tuple[Array, ...]) -> tuple[None, tuple[Array, Array]]:
        queries, mask, buckets = rows
        scores = _scores(queries, keys, mask, bias and bias._replace(buckets=buckets))
        peak = scores.max(axis=-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        output = contract("bhqk,bhkd->bhqd", weights.astype(dtype), values) / total
        return None, (output, peak + jnp.log(total))

    rows = (queries, mask, bias and bias.buckets)
    _, (output, log_total) = _scan_blocks(block, None, rows, keys)
    return output, _Saved(queries, keys, values, mask, bias, output, log_total)


def _blockwise_backward(
    dtype: DTypeLike, saved: _Saved, d_output: Queries
) -> tuple[Queries, Keys, Keys, None, Any]:
    keys, values, bias = saved.keys, saved.values, saved.bias

    def block(sums: tuple[Array, ...], rows: tuple[Array, ...]) -> tuple[Any, Array]:
        d_keys, d_values, d_table = sums
        queries, mask, buckets, log_total, d_output, d_mean = rows
        scores = _scores(queries, keys, mask, bias and bias._replace(buckets=buckets))
        weights = jnp.exp(scores - log_total)
        d_weights = contract("bhqd,bhkd->bhqk", d_output, values)
        d_scores = (weights * (d_weights - d_mean)).astype(dtype)
        # Summing into [size, keys] spares transposing the scores, by far the larger operand.
        d_keys += contract("bhdq,bhqk->bhdk", queries.mT, d_scores)
        d_values += contract("bhdq,bhqk->bhdk", d_output.mT, weights.astype(dtype))
        if bias is not None:
            by_pair = jnp.moveaxis(d_scores, 1, -1).astype(jnp.float32)
            if len(buckets) == 1:
                by_pair = by_pair.sum(axis=0, keepdims=True)
            d_table = d_table.at[buckets].add(by_pair, mode="promise_in_bounds")
        return (d_keys, d_values, d_table), contract("bhqk,bhkd->bhqd", d_scores, keys)

    d_output = d_output.astype(dtype)
    d_mean = (d_output * saved.output).sum(axis=-1, keepdims=True)
    rows = (saved.queries, saved.mask, bias and bias.buckets, saved.log_total, d_output, d_mean)
    zeros = jnp.zeros(keys.mT.shape, jnp.float32)
    sums = (zeros, zeros, bias and jnp.zeros_like(bias.table))
    (d_keys, d_values, d_table), d_queries = _scan_blocks(block, sums, rows, keys)
    d_bias = None if bias is None else RelativeBias(d_table, None)  # type: ignore[arg-type]
    return d_queries, d_keys.mT, d_values.mT, None, d_bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def _blockwise(*arguments: Any) -> Queries:
    """Takes the queries a block at a time, and recomputes their scores in the backward pass."""
    return _blockwise_forward(*arguments)[0]


_blockwise.defvjp(_blockwise_forward, _blockwise_backward)

BACK_ENDS: dict[str, Callable[..., Queries]] = {"blockwise": _blockwise, "dense": _dense}
