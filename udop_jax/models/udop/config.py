"""The architecture's dimensions."""

import dataclasses

from udop_jax.errors import UdopError
from udop_jax.layers.transformer import LayerShape


@dataclasses.dataclass(frozen=True)
class UdopConfig:
    """The defaults are the released large model's.

    Attributes:
        vocabulary_size: Set from the vocabulary when a run starts.
        paper_variant: Leaves out the encoder's 1D bias and the cell embedding, which the released
            weights have and the paper does not.
    """

    width: int = 1024
    heads: int = 16
    head_size: int = 64
    feed_forward: int = 4096
    encoder_layers: int = 24
    decoder_layers: int = 24
    vocabulary_size: int = 33201
    paper_variant: bool = False

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if name != "paper_variant" and not (isinstance(value, int) and value > 0):
                raise UdopError(f"the model's {name} must be a positive integer, not {value!r}")

    @property
    def layer_shape(self) -> LayerShape:
        return LayerShape(self.width, self.heads, self.head_size, self.feed_forward)
