"""The architecture's dimensions. The defaults are the base model's."""

import dataclasses

from udop_jax.errors import UdopError
from udop_jax.layers.transformer import BERT, LayerShape
from udop_jax.models.dimensions import Dimensions

IMAGE_SIZE = 224
LAYOUT_ROWS = 1024

INHERITED = ("positions", "epsilon")
"""Of a model to start from, whatever the new one's config says."""


@dataclasses.dataclass(frozen=True)
class LayoutLMv3Config(Dimensions):
    """A run sets all from `vocabulary_size` on, by its vocabulary, its images and its Tasks.

    Attributes:
        coordinate_size: The width of a box's edge's embedding. Its height and width have the rest.
        layout: Whether there are the 2D embeddings and the three relative biases.
        positions: The rows of the 1D embedding, of which the text starts at `first_position`.
        tags: The outputs of the head for tagging or fields; None for no such head.
        classes: Likewise for classification.
        image_codes: Likewise for masked image modelling.
        image_tokenizer: A digest of the weights that give those codes.
    """

    width: int = 768
    heads: int = 12
    feed_forward: int = 3072
    layers: int = 12
    coordinate_size: int = 128
    layout: bool = True
    positions: int = 514
    first_position: int = 2
    epsilon: float = 1e-5
    vocabulary_size: int = 50265
    image: bool = True
    tags: int | None = None
    classes: int | None = None
    answers_questions: bool = False
    pretrains: bool = False
    image_codes: int | None = None
    image_tokenizer: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads or self.width % 2 or self.shape_size < 1:
            raise UdopError(
                "LayoutLMv3Config.width must be an even multiple of its heads, "
                "and more than four times its coordinate_size"
            )

    @property
    def shape_size(self) -> int:
        return self.width // 2 - 2 * self.coordinate_size

    @property
    def longest_input(self) -> int:
        return self.positions - self.first_position

    @property
    def layer_shape(self) -> LayerShape:
        return LayerShape(self.width, self.heads, self.width // self.heads, self.feed_forward, BERT)
