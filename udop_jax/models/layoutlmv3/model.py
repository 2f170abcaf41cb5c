"""One post-norm encoder over text and patches, and a head for each thing that it can learn."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float32

from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.layers import output, transformer
from udop_jax.layers.linear import normal
from udop_jax.layers.mode import Mode
from udop_jax.layers.pattern import Pattern
from udop_jax.layers.transformer import PostNormLayer, States
from udop_jax.models.layoutlmv3.batch import Batch, image_boxes
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.layoutlmv3.embeddings import DEVIATION, Image, Layout, Text
from udop_jax.models.layoutlmv3.flops import training_flops
from udop_jax.models.layoutlmv3.heads import (
    FEWEST_TAGS_FOR_TWO_LAYERS,
    Classifier,
    ImageHead,
    TextHead,
)
from udop_jax.models.padding import ABSENT


class Encoder(nnx.Module):
    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        self.layers = transformer.stack(
            lambda rngs: PostNormLayer(config.layer_shape, config.epsilon, rngs),
            config.layers,
            rngs,
        )

    def __call__(self, x: States, pattern: Pattern, mode: Mode) -> States:
        return transformer.scan(
            self.layers, lambda layer, x, mode: layer(x, pattern, mode), x, mode
        )


class LayoutLMv3(nnx.Module):
    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        self.token_embedding = normal(rngs, (config.vocabulary_size, width), DEVIATION)
        self.text = Text(config, rngs)
        self.encoder = Encoder(config, rngs)
        if config.layout:
            self.layout = Layout(config, rngs)
        if config.image:
            self.image = Image(config, rngs)
        if tags := config.tags:
            self.tag_head = Classifier(width, tags, rngs, tags >= FEWEST_TAGS_FOR_TWO_LAYERS)
        if config.classes:
            self.class_head = Classifier(width, config.classes, rngs)
        if config.answers_questions:
            self.span_head = Classifier(width, 2, rngs)
        if config.pretrains:
            self.text_head = TextHead(config, rngs)
        if config.image_codes:
            self.image_head = ImageHead(config, config.image_codes, rngs)
            self.alignment_head = Classifier(width, 1, rngs)

    def encode(self, batch: Batch, mode: Mode) -> States:
        """The text's states, and then any of the image's class token and patches."""
        tokens, boxes = jnp.asarray(batch.tokens), jnp.asarray(batch.boxes)
        mask, places = tokens != ABSENT, np.arange(tokens.shape[1])
        x = self.token_embedding[...][tokens]
        x = mode.dropout(self.text(x + self.layout(boxes) if self.config.layout else x))
        if batch.image_size:
            masked = self.image_head.masked_embedding[...] if "image" in batch.labels else None
            patches, has_image = self.image(batch, masked, mode), jnp.asarray(batch.has_image)
            x = jnp.concatenate([x, patches], axis=1)
            x = jnp.where(has_image[:, None, None], mode.dropout(self.image.joint_norm(x)), x)
            mask = jnp.hstack([mask, jnp.tile(has_image[:, None], patches.shape[1])])
            own = image_boxes(batch.image_size // PATCH_SIZE)
            boxes = jnp.concatenate([boxes, jnp.tile(own, (len(x), 1, 1))], axis=1)
            places = np.concatenate([places, np.arange(len(own))])
        pattern = Pattern(mask[:, None])
        if self.config.layout:
            pattern = Pattern.biased(mask[:, None], self.layout.bias(places, boxes), mode)
        return self.encoder(x, pattern, mode)

    def logits(self, batch: Batch, mode: Mode) -> dict[str, Float32[Array, "batch places choices"]]:
        """For each of the batch's `labels`."""
        states, length = self.encode(batch, mode), batch.tokens.shape[1]
        text = states[:, :length]

        def of(name: str) -> Array:
            match name:
                case "tags":
                    return jnp.where(
                        batch.unknown_tags[:, None], -jnp.inf, self.tag_head(text, mode)
                    )
                case "category":
                    return self.class_head(text[:, :1], mode)
                case "span":
                    is_real = (batch.tokens != ABSENT)[:, None]
                    return jnp.where(is_real, self.span_head(text, mode).mT, -jnp.inf)
                case "text":
                    hidden = jnp.take_along_axis(text, batch.hidden_places[..., None], axis=1)
                    table = mode.placement.constrain(self.token_embedding[...], "vocabulary")
                    own = output.logits(self.text_head.transformed(hidden, mode), table, mode.dtype)
                    return own + self.text_head.bias[...]
                case "image":
                    return self.image_head(states[:, length + 1 :], mode)
                case "alignment":  # Beside a logit of 0, the softmax is the paper's sigmoid.
                    return jnp.pad(self.alignment_head(text, mode), [(0, 0), (0, 0), (1, 0)])
            raise ValueError(f"no head for {name}")

        return {name: of(name) for name in batch.labels}

    def predict(self, batch: Batch, mode: Mode) -> Float32[Array, "batch places choices"]:
        (logits,) = self.logits(batch, mode).values()
        return logits

    def terms(self, batch: Batch, mode: Mode) -> dict[str, output.TokenScores]:
        logits = self.logits(batch, mode)
        return {
            name: output.scores_of(logits[name], jnp.asarray(own))
            for name, own in batch.labels.items()
        }

    def flops(self, batch: Batch) -> Float32[Array, ""]:
        return training_flops(self.config, batch)
