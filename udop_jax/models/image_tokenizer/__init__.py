"""Networks that give a page a discrete code for each patch, for LayoutLMv3 to predict."""

from udop_jax.models.image_tokenizer.batch import IMAGE_SIZE, Collator
from udop_jax.models.image_tokenizer.dalle import Dalle, DalleConfig
from udop_jax.models.image_tokenizer.model import ImageTokenizer, ImageTokenizerConfig

__all__ = [
    "IMAGE_SIZE",
    "Collator",
    "Dalle",
    "DalleConfig",
    "ImageTokenizer",
    "ImageTokenizerConfig",
]
