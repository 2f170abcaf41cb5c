"""Cached beam search around forced tokens. With one beam it is greedy decoding."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int

from udop_jax.models.protocol import NextToken
from udop_jax.objectives.question import FREE, Choices
from udop_jax.text.vocabulary import EOS, PAD


class _Beams(NamedTuple):
    tokens: Int[Array, "batch beams length"]
    log_probabilities: Float32[Array, "batch beams length"]
    totals: Float32[Array, "batch beams"]
    finished: Bool[Array, "batch beams"]
    states: Int[Array, "batch beams"]


def beam_search(
    next_token: NextToken,
    cache: Any,
    template: Int[Array, "batch length"],
    choices: Choices | None,
    beams: int,
) -> tuple[Int[Array, "batch length"], Float32[Array, "batch length"]]:
    """The likeliest way found to fill the template's `FREE` places, with log-probabilities.

    Forced tokens count as certain. A row ends at its first EOS, and is padded after it.
    """
    batch, length = template.shape
    rows = jnp.arange(batch)[:, None]

    def is_open(state: tuple[Array, _Beams, Any]) -> Array:
        # Totals only fall, so nothing can overtake a finished beam that leads.
        return (state[0] < length) & ~state[1].finished[:, 0].all()

    def extend(state: tuple[Array, _Beams, Any]) -> tuple[Array, _Beams, Any]:
        position, old, cache = state
        # At position 0 this reads the last place, which still holds PAD, the start token.
        logits, cache = next_token(old.tokens[:, :, position - 1].ravel(), position, cache)
        logits = logits.reshape(batch, beams, -1)
        if choices:
            logits = jnp.where(jnp.asarray(choices.moves)[old.states] < 0, -jnp.inf, logits)
        options = jax.nn.log_softmax(logits)
        forced = jnp.where(old.finished, PAD, template[:, position, None])
        only_one = jnp.where(jnp.arange(options.shape[-1]) == 0, 0.0, -jnp.inf)
        options = jnp.where((forced == FREE)[..., None], options, only_one)

        totals, best = jax.lax.top_k((old.totals[..., None] + options).reshape(batch, -1), beams)
        parents, picks = jnp.divmod(best, options.shape[-1])
        if beams > 1:
            old = jax.tree.map(lambda x: x[rows, parents], old)
            cache = jax.tree.map(lambda x: x[(rows * beams + parents).ravel()], cache)
        forced = forced[rows, parents]
        tokens, states = picks, old.states
        if choices:
            tokens = jnp.asarray(choices.tokens)[picks]
            moved = jnp.asarray(choices.moves)[states, picks].clip(0)  # A dead beam moves anyhow.
            states = jnp.where(forced == FREE, moved, states)
        tokens = jnp.where(forced == FREE, tokens, forced)
        new = _Beams(
            old.tokens.at[:, :, position].set(tokens),
            old.log_probabilities.at[:, :, position].set(options[rows, parents, picks]),
            totals,
            old.finished | (tokens == EOS),
            states,
        )
        return position + 1, new, cache

    start = _Beams(
        tokens=jnp.full((batch, beams, length), PAD, jnp.int32),
        log_probabilities=jnp.zeros((batch, beams, length), jnp.float32),
        totals=jnp.full((batch, beams), -jnp.inf, jnp.float32).at[:, 0].set(0),
        finished=jnp.zeros((batch, beams), bool),
        states=jnp.zeros((batch, beams), jnp.int32),
    )
    _, end, _ = jax.lax.while_loop(is_open, extend, (jnp.int32(0), start, cache))
    return end.tokens[:, 0], end.log_probabilities[:, 0]
