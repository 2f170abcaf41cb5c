"""From final states to log-probabilities, through the tied token embedding."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Float32, Int

from udop_jax.layers.linear import contract, stored

_PerToken = Float32[Array, "*batch"]


class TokenScores(NamedTuple):
    """All that a loss needs to know of each position's logits."""

    target_logit: _PerToken
    log_total: _PerToken
    mean_logit: _PerToken
    top_logit: _PerToken

    @property
    def log_probability(self) -> _PerToken:
        return self.target_logit - self.log_total

    @property
    def is_right(self) -> Bool[Array, "*batch"]:
        return self.target_logit == self.top_logit


def logits(
    states: Float[Array, "*batch width"], embedding: Float[Array, "tokens width"], dtype: str
) -> Float32[Array, "*batch tokens"]:
    return contract("...w,tw->...t", states.astype(dtype), embedding.astype(dtype))


def scores_of(
    values: Float32[Array, "*batch choices"], labels: Int[Array, "*batch"]
) -> TokenScores:
    """From logits, of which those that are ruled out are minus infinity."""
    target = jnp.take_along_axis(values, jnp.maximum(labels, 0)[..., None], axis=-1)[..., 0]
    mean = values.mean(axis=-1, where=jnp.isfinite(values))
    return TokenScores(target, jax.nn.logsumexp(values, axis=-1), mean, values.max(axis=-1))


def token_scores(
    states: Float32[Array, "*batch width"],
    embedding: Float32[Array, "tokens width"],
    targets: Int[Array, "*batch"],
    dtype: str,
) -> TokenScores:
    """`top_logit` has no gradient."""
    flat = _token_scores(states.reshape(targets.size, -1), embedding, targets.ravel(), dtype)
    return TokenScores(*(x.reshape(targets.shape) for x in flat))


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _token_scores(states: Array, embedding: Array, targets: Array, dtype: str) -> TokenScores:
    return _forward(states, embedding, targets, dtype)[0]


def _forward(
    states: Array, embedding: Array, targets: Array, dtype: str
) -> tuple[TokenScores, tuple[Array, ...]]:
    states, embedding = states.astype(dtype), embedding.astype(dtype)
    values = stored(logits(states, embedding, dtype))
    top = values.max(axis=-1)
    weights = stored(jnp.exp(values - top[:, None]).astype(dtype))
    total = weights.sum(axis=-1, dtype=jnp.float32)
    target = jnp.take_along_axis(values, targets[:, None], axis=-1)[:, 0]
    scores = TokenScores(target, top + jnp.log(total), values.mean(axis=-1), top)
    return scores, (states, embedding, targets, weights, total)


def _backward(dtype: str, saved: tuple[Array, ...], d: TokenScores) -> tuple[Array, Array, None]:
    # One pass over the logits, the largest array of a step, where autodiff makes several.
    states, embedding, targets, weights, total = saved
    is_target = jnp.arange(len(embedding)) == targets[:, None]
    d_values = (
        weights * (d.log_total / total)[:, None]
        + is_target * d.target_logit[:, None]
        + d.mean_logit[:, None] / len(embedding)
    ).astype(dtype)
    return contract("nt,tw->nw", d_values, embedding), contract("nt,nw->tw", d_values, states), None


_token_scores.defvjp(_forward, _backward)
