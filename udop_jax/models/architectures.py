"""The kinds of model that there are, with the network and the collator of each."""

from flax import nnx

from udop_jax.models import image_tokenizer
from udop_jax.models.image_tokenizer import DalleConfig, ImageTokenizerConfig
from udop_jax.models.layoutlmv3 import batch as layoutlmv3
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.layoutlmv3.model import LayoutLMv3
from udop_jax.models.protocol import Collator
from udop_jax.models.udop import batch as udop
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.dual import Dual
from udop_jax.models.udop.model import Udop

TextArchitecture = UdopConfig | LayoutLMv3Config
Architecture = TextArchitecture | ImageTokenizerConfig | DalleConfig

MODEL_TYPES: dict[str, type[Architecture]] = {
    "udop": UdopConfig,
    "layoutlmv3": LayoutLMv3Config,
    "image_tokenizer": ImageTokenizerConfig,
    "dalle": DalleConfig,
}
"""By their names in a model folder."""


def model_type(config: Architecture) -> str:
    return next(name for name, kind in MODEL_TYPES.items() if type(config) is kind)


def learnt_tokenizer(config: Architecture) -> str | None:
    """The digest of the image tokenizer whose codes the model predicts."""
    return config.image_tokenizer if isinstance(config, LayoutLMv3Config) else None


def module(config: Architecture, rngs: nnx.Rngs) -> nnx.Module:
    match config:
        case UdopConfig():
            return (Dual if config.dual else Udop)(config, rngs)
        case LayoutLMv3Config():
            return LayoutLMv3(config, rngs)
        case ImageTokenizerConfig():
            return image_tokenizer.ImageTokenizer(config, rngs)
        case DalleConfig():
            return image_tokenizer.Dalle(config, rngs)


def collator(config: Architecture, image_size: int | None) -> Collator:
    """An `image_size` of None leaves images out."""
    match config:
        case UdopConfig():
            return udop.Collator(image_size, config.dual)
        case LayoutLMv3Config():
            return layoutlmv3.Collator(image_size if config.image else None, config.tags or 0)
        case _:
            return image_tokenizer.Collator(image_size)
