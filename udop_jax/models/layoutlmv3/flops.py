"""The arithmetic in a training step, for utilisation figures."""

import jax.numpy as jnp
from jaxtyping import Array, Float32

from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.layers.patches import PATCH_VALUES
from udop_jax.models.layoutlmv3.batch import Batch
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.padding import ABSENT


def training_flops(config: LayoutLMv3Config, batch: Batch) -> Float32[Array, ""]:
    """Of matrix products, but for those of the small heads."""
    scored = batch.scored
    patches = jnp.asarray(batch.has_image) * float(batch.image_size // PATCH_SIZE) ** 2
    length = (batch.tokens != ABSENT).sum(axis=1) + patches + (patches > 0)
    layer = 4 * config.width + 2 * config.feed_forward + 2 * length
    total = (config.layers * length * layer + patches * PATCH_VALUES).sum()
    for name, outputs in (("text", config.vocabulary_size), ("image", config.image_codes or 0)):
        total += scored[name].sum() * float(config.width + outputs) if name in scored else 0
    return 6.0 * config.width * total
