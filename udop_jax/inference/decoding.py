"""Cached beam search around forced tokens. With one beam it is greedy decoding."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int

from udop_jax.layers.placement import Placement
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


@jax.vmap
def _of_each(rows: Array, places: Array) -> Array:
    """Unlike indexing by row number, this leaves each row on its device."""
    return rows.at[places].get(mode="clip")


def _best(options: Array, count: int) -> Array:
    return jax.lax.top_k(options, count)[1] if count > 1 else options.argmax(axis=1, keepdims=True)


def beam_search(
    next_token: NextToken,
    cache: Any,
    template: Int[Array, "batch length"],
    choices: Choices | None,
    beams: int,
    stride: int,
    placement: Placement,
) -> tuple[Int[Array, "batch length"], Float32[Array, "batch length"]]:
    """The likeliest way found to fill the template's `FREE` places, with log-probabilities.

    Forced tokens count as certain. A row ends at its first EOS, and is padded after it. Each step
    takes a row to its next free place, or `stride` places towards it.
    """
    template, (batch, length) = _up_to_eos(template), template.shape
    by_row = placement.spec("batch")
    best_of = placement.on_each_device(functools.partial(_best, count=beams), by_row, by_row)
    is_free = jnp.pad(template == FREE, [(0, 0), (0, 1)])
    next_free = jax.lax.cummin(jnp.where(is_free, jnp.arange(length + 1), length), 1, reverse=True)

    def is_open(state: _State) -> Array:
        # Totals only fall, so nothing can overtake a finished beam that leads.
        return ((_of_each(next_free, state.start) < length) & ~state.beams.finished[:, :1]).any()

    def extend(state: _State) -> _State:
        start, old, cache = state
        places = start + jnp.arange(stride)
        place = jnp.minimum(_of_each(next_free, start), places[:, -1:])
        before = _of_each(old.tokens.mT, places - 1).mT
        logits, cache = next_token(
            jnp.where(places[:, None] > 0, before, PAD).reshape(-1, stride),
            places.repeat(beams, axis=0),
            (place - start).repeat(beams),
            cache,
        )
        logits = logits.reshape(batch, beams, -1)
        if choices:
            logits = jnp.where(jnp.asarray(choices.moves)[old.states] < 0, -jnp.inf, logits)
        chooses = _of_each(is_free, place) & ~old.finished
        only_one = jnp.where(jnp.arange(logits.shape[-1]) == 0, 0.0, -jnp.inf)
        options = jnp.where(chooses[..., None], jax.nn.log_softmax(logits), only_one)

        totals = (old.totals[..., None] + options).reshape(batch, -1)
        best = best_of(totals)
        parents, picks = jnp.divmod(best, options.shape[-1])
        if beams > 1:
            old, chooses = jax.tree.map(lambda x: _of_each(x, parents), (old, chooses))
            cache = jax.tree.map(
                lambda x: _of_each(x.reshape(batch, beams, *x.shape[1:]), parents).reshape(x.shape),
                cache,
            )
        tokens, states = picks, old.states
        if choices:
            tokens = jnp.asarray(choices.tokens)[picks]
            moved = jnp.asarray(choices.moves)[states, picks].clip(0)  # A dead beam moves anyhow.
            states = jnp.where(chooses, moved, states)
        here = (jnp.arange(length) == place)[:, None] & chooses[..., None]
        scores = _of_each(options.reshape(batch, -1), best)
        new = _Beams(
            jnp.where(here, tokens[..., None], old.tokens),
            jnp.where(here, scores[..., None], old.log_probabilities),
            _of_each(totals, best),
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
    state = _State(jnp.zeros((batch, 1), jnp.int32), first, cache)
    end = jax.lax.while_loop(is_open, extend, state).beams
    return _up_to_eos(end.tokens[:, 0]), end.log_probabilities[:, 0]
