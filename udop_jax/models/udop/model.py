"""One encoder for vision, text and layout, and a decoder each for tokens and for pixels."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int

from udop_jax.layers import output, transformer
from udop_jax.layers.linear import Frozen, normal, smooth
from udop_jax.layers.mode import Mode
from udop_jax.layers.patches import normalised, patchify
from udop_jax.layers.transformer import DecoderLayer, States
from udop_jax.models.padding import ABSENT
from udop_jax.models.protocol import Drawing, NextToken
from udop_jax.models.udop.batch import Batch, Inputs
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.decoder import Decoder, Past
from udop_jax.models.udop.encoder import Encoded, Encoder
from udop_jax.models.udop.flops import training_flops
from udop_jax.models.udop.vision_decoder import VisionDecoder
from udop_jax.text.vocabulary import LOCATION_STEPS, OTHER_TOKENS, PAD


class Stepping(NamedTuple):
    """The decoder's matrices as its steps read them. Make it once for many batches."""

    layers: list[DecoderLayer]
    head: Frozen


class Udop(nnx.Module):
    def __init__(self, config: UdopConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.token_embedding = normal(rngs, (config.vocabulary_size, config.width), 1.0)
        self.encoder = Encoder(config, rngs)
        self.decoder = Decoder(config, rngs)
        if config.vision_decoder:
            self.vision_decoder = VisionDecoder(config, config.vision_decoder, rngs)
        end, count = config.vocabulary_size - OTHER_TOKENS, LOCATION_STEPS + 1
        locations = smooth(rngs, (count, config.width), 1.0)[...]
        self.token_embedding = nnx.Param(
            self.token_embedding[...].at[end - count : end].set(locations)
        )

    def encode(self, inputs: Inputs, mode: Mode) -> Encoded:
        """From the layout-induced vision-text embedding: each token plus the patch under it."""
        x = self._embed_tokens(inputs)
        if inputs.pixels.size:
            places = jnp.asarray(inputs.patches)[..., None]
            own = jnp.take_along_axis(patchify(jnp.asarray(inputs.pixels)), places, axis=1)
            patches = self.encoder.patch_embedding(normalised(own), mode.dtype)
            if inputs.masked_patches.size:
                masked = jnp.take_along_axis(inputs.masked_patches[..., None], places, axis=1)
                patches = jnp.where(masked, self.vision_decoder.masked_embedding[...], patches)
            x += jnp.where(places != ABSENT, patches, 0)
        return self.encoder(x, inputs, mode)

    def flops(self, batch: Batch) -> Float32[Array, ""]:
        return training_flops(self.config, batch)

    def _embed_tokens(self, inputs: Inputs) -> States:
        embedded = self.token_embedding[...][inputs.tokens]
        return jnp.where((inputs.tokens != ABSENT)[..., None], embedded, 0)

    def score(self, batch: Batch, mode: Mode) -> output.TokenScores:
        """How likely each target token is, given the true ones before it."""
        embedding, targets = self.token_embedding[...], jnp.asarray(batch.targets)
        previous = jnp.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=PAD)
        states = self.decoder(embedding[previous], self.encode(batch.inputs, mode), mode)
        head = mode.placement.constrain(embedding, "vocabulary")
        return output.token_scores(states, head, targets, mode.dtype)

    def terms(self, batch: Batch, mode: Mode) -> dict[str, output.TokenScores | Array]:
        if batch.draws:
            return {"pixels": self.draw(batch, mode).errors}
        return {"text": self.score(batch, mode)}

    def for_decoding(self, mode: Mode) -> Stepping:
        layers = transformer.for_decoding(self.decoder.layers, mode.dtype)
        return Stepping(layers, Frozen(self.token_embedding[...].T, mode.dtype))

    def start_decoding(
        self,
        stepping: Stepping,
        encoded: Encoded,
        beams: int,
        length: int,
        choices: Int[Array, " choices"] | None,
        mode: Mode,
    ) -> tuple[NextToken, Past]:
        """The logits are those of `choices`, or of all tokens."""
        embedding, rows = self.token_embedding[...], len(encoded.mask) * beams
        step, past = self.decoder.stepwise(stepping.layers, encoded, rows, length, mode)
        head = stepping.head if choices is None else Frozen(embedding[choices].T, mode.dtype)

        def next_token(
            before: Array, places: Array, asked: Array, past: Past
        ) -> tuple[Array, Past]:
            states, past = step(embedding[before], places, past)
            own = jnp.take_along_axis(states, asked[:, None, None], axis=1)
            return head(own[:, 0], mode.dtype), past

        return next_token, past

    def draw(self, batch: Batch, mode: Mode) -> Drawing:
        """The masked patches, from the others and from the text."""
        encoded, visible = self._encode_for_drawing(batch.inputs, mode)
        masked = batch.inputs.masked_patches[..., None]
        queries = jnp.where(masked, self.vision_decoder.masked_placeholder[...], visible)
        drawn = self.vision_decoder(queries, encoded, batch.characters, mode)
        true = normalised(patchify(jnp.asarray(batch.inputs.pixels)))
        return Drawing(jnp.where(masked, drawn, true), jnp.square(drawn - true).mean(axis=-1))

    def _encode_for_drawing(
        self, inputs: Inputs, mode: Mode
    ) -> tuple[Encoded, Float32[Array, "..."]]:
        """Also returns the vision decoder's queries for the visible patches."""
        return self.encode(inputs, mode), self.vision_decoder.visible_placeholder[...]
