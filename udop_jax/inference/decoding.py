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


class _State(NamedTuple):
    """The cache is right for the places before each row's `start`."""

    start: Int[Array, "batch 1"]
    beams: _Beams
    cache: Any


def _up_to_eos(tokens: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    is_eos = tokens == EOS
    return jnp.where(is_eos.cumsum(axis=1) > is_eos, PAD, tokens)


def beam_search(
    next_token: NextToken,
    cache: Any,
    template: Int[Array, "batch length"],
    choices: Choices | None,
    beams: int,
    stride: int = 1,
) -> tuple[Int[Array, "batch length"], Float32[Array, "batch length"]]:
    """The likeliest way found to fill the template's `FREE` places, with log-probabilities.

    Forced tokens count as certain. A row ends at its first EOS, and is padded after it. Each step
    takes a row to its next free place, or `stride` places towards it.
    """
    template, (batch, length) = _up_to_eos(template), template.shape
    rows = jnp.arange(batch)[:, None]
    is_free = jnp.pad(template == FREE, [(0, 0), (0, 1)])
    next_free = jax.lax.cummin(jnp.where(is_free, jnp.arange(length + 1), length), 1, reverse=True)

    def is_open(state: _State) -> Array:
        # Totals only fall, so nothing can overtake a finished beam that leads.
        return ((next_free[rows, state.start] < length) & ~state.beams.finished[:, :1]).any()

    def extend(state: _State) -> _State:
        start, old, cache = state
        places = start + jnp.arange(stride)
        place = jnp.minimum(next_free[rows, start], places[:, -1:])
        before = jnp.take_along_axis(old.tokens, (places - 1)[:, None], axis=2, mode="clip")
        logits, cache = next_token(
            jnp.where(places[:, None] > 0, before, PAD).reshape(-1, stride),
            places.repeat(beams, axis=0),
            (place - start).repeat(beams),
            cache,
        )
        logits = logits.reshape(batch, beams, -1)
        if choices:
            logits = jnp.where(jnp.asarray(choices.moves)[old.states] < 0, -jnp.inf, logits)
        chooses = is_free[rows, place] & ~old.finished
        only_one = jnp.where(jnp.arange(logits.shape[-1]) == 0, 0.0, -jnp.inf)
        options = jnp.where(chooses[..., None], jax.nn.log_softmax(logits), only_one)

        totals, best = jax.lax.top_k((old.totals[..., None] + options).reshape(batch, -1), beams)
        parents, picks = jnp.divmod(best, options.shape[-1])
        if beams > 1:
            old, chooses = jax.tree.map(lambda x: x[rows, parents], (old, chooses))
            cache = jax.tree.map(lambda x: x[(rows * beams + parents).ravel()], cache)
        tokens, states = picks, old.states
        if choices:
            tokens = jnp.asarray(choices.tokens)[picks]
            moved = jnp.asarray(choices.moves)[states, picks].clip(0)  # A dead beam moves anyhow.
            states = jnp.where(chooses, moved, states)
        here = (jnp.arange(length) == place)[:, None] & chooses[..., None]
        new = _Beams(
            jnp.where(here, tokens[..., None], old.tokens),
            jnp.where(here, options[rows, parents, picks][..., None], old.log_probabilities),
            totals,
            old.finished | (chooses & (tokens == EOS)),
            states,
        )
        return _State(jnp.minimum(place + 1, length), new, cache)

    first = _Beams(
        tokens=jnp.where(template == FREE, PAD, template)[:, None].repeat(beams, axis=1),
        log_probabilities=jnp.zeros((batch, beams, length), jnp.float32),
        totals=jnp.full((batch, beams), -jnp.inf, jnp.float32).at[:, 0].set(0),
        finished=jnp.zeros((batch, beams), bool),
        states=jnp.zeros((batch, beams), jnp.int32),
    )
    end = jax.lax.while_loop(is_open, extend, _State(jnp.zeros_like(rows), first, cache)).beams
    return _up_to_eos(end.tokens[:, 0]), end.log_probabilities[:, 0]
