"""Attention for a block of queries at a time, whose scores the backward pass recomputes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, ArrayLike, Float32

from udop_jax.layers.linear import contract, on_two_rows_or_more, stored
from udop_jax.layers.mode import Mode
from udop_jax.layers.pattern import Keys, Pattern, Queries

RESULT = "attention"
"""A rematerialisation policy that keeps the arrays of this name spares the forward pass."""

# A CPU works through the heads in turn, and one head's scores should stay in its cache.
_CPU_SCORES_PER_HEAD, _CPU_FEWEST_QUERIES = 2**18, 192
# An accelerator wants few, large products, whose sides are multiples of its matrix unit's.
_ACCELERATOR_SCORES, _ACCELERATOR_TILE = 2**26, 128


def blockwise(queries: Queries, keys: Keys, values: Keys, pattern: Pattern, mode: Mode) -> Queries:
    batch, heads, length, _ = queries.shape
    if mode.platform == "cpu" and length == 1:
        twice = pattern._replace(buckets=jax.tree.map(lambda x: x.repeat(2, 1), pattern.buckets))
        return on_two_rows_or_more(lambda own: blockwise(own, keys, values, twice, mode), queries)
    if mode.platform == "cpu":
        tile, most = 1, max(_CPU_SCORES_PER_HEAD // keys.shape[2], _CPU_FEWEST_QUERIES)
    else:
        tile, most = _ACCELERATOR_TILE, _ACCELERATOR_SCORES // (batch * heads * keys.shape[2])
    count = -(-length // max(most // tile * tile, tile))
    size = -(-length // (count * tile)) * tile
    return _attention(queries, keys, values, pattern, mode.dtype, size)


class _Saved(NamedTuple):
    """What the backward pass needs to recompute a block's weights."""

    queries: Queries
    keys: Keys
    values: Keys
    pattern: Pattern
    output: Queries
    log_total: Float32[Array, "batch heads queries 1"]


def _scan_blocks(
    body: Callable[[Any, Any, ArrayLike], tuple[Any, Any]], sums: Any, per_query: Any, size: int
) -> tuple[Any, Any]:
    """Like `lax.scan` over blocks of the second last axis. Arrays of size 1 there go to each.

    To spare padding, the last block overlaps the one before it, which runs later and overwrites
    those results. The body's third argument is false for the overlap, which it must not sum.
    """
    length = per_query[0].shape[-2]
    if size >= length:
        return body(sums, per_query, True)

    def on_block(sums: Any, start: ArrayLike) -> tuple[Any, Any]:
        def block(x: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, start, size, -2) if x.shape[-2] > 1 else x

        rows = jnp.minimum(start, length - size) + jnp.arange(size)
        return body(sums, jax.tree.map(block, per_query), (rows >= start)[:, None])

    def step(state: tuple[Any, Any], start: Array) -> tuple[tuple[Any, Any], None]:
        sums, own = on_block(state[0], start)
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=-2)
        return (sums, jax.tree.map(write, state[1], own)), None

    blank = jax.tree.map(
        lambda x: jnp.zeros((*x.shape[:-2], length, x.shape[-1]), x.dtype),
        jax.eval_shape(on_block, sums, 0)[1],
    )
    return jax.lax.scan(step, (sums, blank), jnp.arange(0, length, size), reverse=True)[0]


def _operand(x: Array, dtype: str) -> Array:
    """A CPU would widen a transposed operand to float32. Reshaping hides that it was transposed."""
    return stored(jax.lax.collapse(stored(x.astype(dtype)), 0, 2)).reshape(x.shape)


def _forward(
    queries: Queries, keys: Keys, values: Keys, pattern: Pattern, dtype: str, size: int
) -> tuple[Queries, _Saved]:
    queries, keys, values = (_operand(x, dtype) for x in (queries, keys, values))
    # Or JAX sees that all layers share the bias, and keeps it, dense, outside their loop.
    queries, shared = jax.lax.optimization_barrier((queries, pattern))

    def block(_: None, rows: tuple[Array, Pattern], __: ArrayLike) -> tuple[None, Any]:
        queries, own = rows
        scores = stored(own._replace(table=shared.table).scores(queries, keys))
        peak = scores.max(axis=-1, keepdims=True)
        weights = stored(jnp.exp(scores - peak).astype(dtype))
        total = weights.sum(axis=-1, keepdims=True, dtype=jnp.float32)
        output = contract("bhqk,bhkd->bhqd", weights, values) / total
        return None, (output, peak + jnp.log(total))

    _, results = _scan_blocks(block, None, (queries, shared._replace(table=None)), size)
    output, log_total = (checkpoint_name(x, RESULT) for x in results)
    return output, _Saved(queries, keys, values, pattern, output, log_total)


def _backward(
    dtype: str, size: int, saved: _Saved, d_output: Queries
) -> tuple[Queries, Keys, Keys, Pattern]:
    keys, values = saved.keys, saved.values
    d_output, pattern = jax.lax.optimization_barrier((_operand(d_output, dtype), saved.pattern))

    def block(sums: Any, rows: Any, counts: ArrayLike) -> tuple[Any, Any]:
        d_keys, d_values, d_table = sums
        queries, own, log_total, d_mean, d_output = rows
        log_total = jnp.where(counts, log_total, jnp.inf)
        weights = jnp.exp(own._replace(table=pattern.table).scores(queries, keys) - log_total)
        weights = stored(weights.astype(dtype))
        d_weights = contract("bhqd,bhkd->bhqk", d_output, values)
        d_scores = (weights * (d_weights - d_mean)).astype(dtype)
        # Summing into [size, keys] spares transposing the scores, by far the larger operand.
        d_keys += contract("bhdq,bhqk->bhdk", _operand(queries.mT, dtype), d_scores)
        d_values += contract("bhdq,bhqk->bhdk", _operand(d_output.mT, dtype), weights)
        if d_table is not None:
            by_pair = _to_rows(jnp.moveaxis(d_scores, 1, -1).astype(jnp.float32), len(own.buckets))
            d_table = d_table.at[own.buckets].add(by_pair, mode="promise_in_bounds")
        d_dense = None if own.dense is None else _to_rows(d_scores, len(own.dense))
        return (d_keys, d_values, d_table), (contract("bhqk,bhkd->bhqd", d_scores, keys), d_dense)

    d_mean = stored((d_output * saved.output).sum(axis=-1, keepdims=True))
    rows = (saved.queries, pattern._replace(table=None), saved.log_total, d_mean, d_output)
    zeros = jnp.zeros(keys.mT.shape, jnp.float32)
    sums = (zeros, zeros, jax.tree.map(jnp.zeros_like, pattern.table))
    (d_keys, d_values, d_table), (d_queries, d_dense) = _scan_blocks(block, sums, rows, size)
    return d_queries, d_keys.mT, d_values.mT, Pattern(table=d_table, dense=d_dense)


def _to_rows(gradient: Array, rows: int) -> Array:
    """Sums over the examples, if they share one row of a bias."""
    return gradient.sum(axis=0, keepdims=True) if rows == 1 else gradient


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _attention(*arguments: Any) -> Queries:
    return _forward(*arguments)[0]


_attention.defvjp(_forward, _backward)
