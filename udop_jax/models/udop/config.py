"""The architecture's dimensions. The defaults are the paper's large model's."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from udop_jax.errors import UdopError
from udop_jax.layers.transformer import VIT, LayerShape
from udop_jax.models.dimensions import Dimensions


@dataclasses.dataclass(frozen=True)
class _VisionStack(Dimensions):
    width: int
    heads: int
    feed_forward: int
    layers: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads or self.width % 4:
            raise UdopError(f"{type(self).__name__}.width must be a multiple of its heads and of 4")

    @property
    def layer_shape(self) -> LayerShape:
        return LayerShape(self.width, self.heads, self.width // self.heads, self.feed_forward, VIT)


@dataclasses.dataclass(frozen=True)
class VisionEncoderConfig(_VisionStack):
    width: int = 1024
    heads: int = 16
    feed_forward: int = 4096
    layers: int = 24


@dataclasses.dataclass(frozen=True)
class VisionDecoderConfig(_VisionStack):
    width: int = 512
    heads: int = 16
    feed_forward: int = 2048
    layers: int = 8


@dataclasses.dataclass(frozen=True)
class UdopConfig(Dimensions):
    """The sizes of the text-layout encoder and decoder, and which other parts there are.

    Attributes:
        vocabulary_size: Set from the vocabulary when a run starts.
        paper_variant: Leaves out the encoder's 1D bias and the cell embedding, which the released
            weights have and the paper does not.
        vision_decoder: None in a model that only writes text.
        vision_encoder: Makes the model UDOP-Dual.
    """

    width: int = 1024
    heads: int = 16
    head_size: int = 64
    feed_forward: int = 4096
    encoder_layers: int = 24
    decoder_layers: int = 24
    vocabulary_size: int = 33201
    paper_variant: bool = False
    vision_decoder: VisionDecoderConfig | None = VisionDecoderConfig()
    vision_encoder: VisionEncoderConfig | None = None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        parts = {"vision_decoder": VisionDecoderConfig, "vision_encoder": VisionEncoderConfig}
        built = {name: content[name] and kind(**content[name]) for name, kind in parts.items()}
        return cls(**{**content, **built})

    @property
    def dual(self) -> bool:
        return self.vision_encoder is not None

    @property
    def layer_shape(self) -> LayerShape:
        return LayerShape(self.width, self.heads, self.head_size, self.feed_forward)
