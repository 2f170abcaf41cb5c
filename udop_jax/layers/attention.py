"""The one attention function."""

import functools

import jax
import jax.numpy as jnp

from udop_jax.layers.blockwise import blockwise
from udop_jax.layers.linear import contract
from udop_jax.layers.mode import Mode
from udop_jax.layers.pattern import MASKED, Keys, Pattern, Queries, batch_axis

_CUDNN_HEAD_SIZES = range(8, 129, 8)
_CUDNN_FEWEST_QUERIES = 64


def attend(queries: Queries, keys: Keys, values: Keys, pattern: Pattern, mode: Mode) -> Queries:
    """softmax(queries · keys + bias) · values, unscaled as in T5, over the keys that are seen.

    The two products take operands of `mode.dtype`. The scores and the result are float32.
    Examples and heads are independent, so each device runs the back end on its own share.
    """
    spec = mode.placement.spec
    own = spec("batch", "heads")
    mask, buckets, dense = map(batch_axis, (pattern.mask, pattern.buckets, pattern.dense))
    parts = Pattern._make([spec(mask), spec(None, "heads"), spec(buckets), spec(dense, "heads")])
    back_end = functools.partial(_BACK_ENDS[mode.attention], mode=mode)
    shared_out = mode.placement.on_each_device(back_end, (own, own, own, parts), own)
    with jax.named_scope("attend"):  # For profiles.
        return shared_out(queries, keys, values, pattern)


def _dense(queries: Queries, keys: Keys, values: Keys, pattern: Pattern, mode: Mode) -> Queries:
    queries, keys, values = (x.astype(mode.dtype) for x in (queries, keys, values))
    weights = jax.nn.softmax(pattern.scores(queries, keys))
    return contract("bhqk,bhkd->bhqd", weights.astype(mode.dtype), values)


def _cudnn(queries: Queries, keys: Keys, values: Keys, pattern: Pattern, mode: Mode) -> Queries:
    """Leaves decoding's few queries, and head sizes without a kernel, to the blockwise path."""
    (length, size), key_count = queries.shape[2:], keys.shape[2]
    if length < _CUDNN_FEWEST_QUERIES or size not in _CUDNN_HEAD_SIZES:
        return blockwise(queries, keys, values, pattern, mode)

    # Its backward pass takes even lengths only, and no bias or mask that queries share.
    padding = [(0, 0), (0, 0), (0, length % 2), (0, key_count % 2)]
    bias = mask = None
    if pattern.dense is not None:
        bias = jnp.pad(pattern.dense, padding, constant_values=MASKED)
    elif pattern.mask is not None or key_count % 2:
        seen = True if pattern.mask is None else pattern.mask[:, None]
        mask = jnp.pad(jnp.broadcast_to(seen, (len(queries), 1, length, key_count)), padding)
    queries, keys, values = (
        jnp.pad(x.astype(mode.dtype).swapaxes(1, 2), [(0, 0), (0, x.shape[2] % 2), (0, 0), (0, 0)])
        for x in (queries, keys, values)
    )
    output = jax.nn.dot_product_attention(
        queries, keys, values, bias=bias, mask=mask, scale=1.0, implementation="cudnn"
    )
    return output[:, :length].swapaxes(1, 2).astype(jnp.float32)


_BACK_ENDS = {"blockwise": blockwise, "cudnn": _cudnn, "dense": _dense}
