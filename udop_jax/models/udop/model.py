"""The encoder and the decoder around their shared token embedding."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from udop_jax.layers import output
from udop_jax.layers.linear import normal
from udop_jax.layers.mode import Mode
from udop_jax.models.protocol import NextToken, Weights
from udop_jax.models.udop.batch import Batch, Inputs
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.decoder import Decoder, Past
from udop_jax.models.udop.encoder import Encoder
from udop_jax.text.vocabulary import PAD


class Udop(nnx.Module):
    def __init__(self, config: UdopConfig, rngs: nnx.Rngs) -> None:
        self.token_embedding = normal(rngs, (config.vocabulary_size, config.width), 1.0)
        self.encoder = Encoder(config, rngs)
        self.decoder = Decoder(config, rngs)

    def score(self, batch: Batch, mode: Mode) -> output.TokenScores:
        """How likely each target token is, given the true ones before it."""
        embedding, targets = self.token_embedding[...], jnp.asarray(batch.targets)
        memory = self.encoder(batch.inputs, embedding, mode)
        previous = jnp.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=PAD)
        mask = jnp.asarray(batch.inputs.mask)[:, None]
        states = self.decoder(embedding[previous], memory, mask, mode)
        return output.token_scores(states, embedding, targets, mode.dtype)

    def start_decoding(
        self,
        inputs: Inputs,
        beams: int,
        length: int,
        choices: Int[Array, " choices"] | None,
        mode: Mode,
    ) -> tuple[NextToken, Past]:
        """Encodes the inputs once. The logits are those of `choices`, or of all tokens."""
        embedding = self.token_embedding[...]
        memory = self.encoder(inputs, embedding, mode)
        mask = jnp.asarray(inputs.mask)[:, None]
        step, past = self.decoder.stepwise(memory, mask, len(memory) * beams, length, mode)
        head = (embedding if choices is None else embedding[choices]).astype(mode.dtype)

        def next_token(previous: Array, position: Array, past: Past) -> tuple[Array, Past]:
            states, past = step(embedding[previous][:, None], position, past)
            return output.logits(states[:, 0], head, mode.dtype), past

        return next_token, past


@functools.cache
def _abstract(config: UdopConfig) -> tuple[nnx.GraphDef[Udop], Any]:
    return nnx.split(nnx.eval_shape(lambda: Udop(config, nnx.Rngs(0))))


def weight_shapes(config: UdopConfig) -> Weights:
    """The weights' shapes and types, without allocating them."""
    return nnx.to_pure_dict(_abstract(config)[1])


@functools.partial(jax.jit, static_argnums=0)
def initial_weights(config: UdopConfig, seed: int) -> Weights:
    return nnx.to_pure_dict(nnx.state(Udop(config, nnx.Rngs(jax.random.key(seed, impl="rbg")))))


def bind(config: UdopConfig, weights: Weights) -> Udop:
    """The model with these weights. Cheap, and meant to be called inside `jax.jit`."""
    graph, shapes = _abstract(config)
    state = jax.tree.map(lambda leaf: leaf, shapes)
    nnx.replace_by_pure_dict(state, jax.tree.map(jnp.asarray, weights))
    return nnx.merge(graph, state)
