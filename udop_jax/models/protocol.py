"""What the runner asks of any model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Float32, Int

from udop_jax.layers.mode import Mode
from udop_jax.layers.output import TokenScores
from udop_jax.models.padding import Shape
from udop_jax.objectives.example import Example, Lengths

Weights = dict[str, Any]
"""Plain nested dictionaries of float32 arrays: what is optimised, sharded and saved."""

Sharder = Callable[[Any], Any]
"""From a tree of weights, or of their shapes, to the same tree of shardings."""

NextToken = Callable[
    [Int[Array, "rows stride"], Int[Array, "rows stride"], Int[Array, " rows"], Any],
    tuple[Float32[Array, "rows choices"], Any],
]
"""From the tokens before some places, those places, the one of them that is asked about, and a
cache, to logits and the next cache."""


class Drawing(NamedTuple):
    """Normalised pixels, drawn where they were masked, and each patch's mean squared error."""

    patches: Float32[Array, "batch patches 768"]
    errors: Float32[Array, "batch patches"]


class Batch(Protocol):
    """A named tuple of arrays, each with a row for each example."""

    @property
    def scored(self) -> Mapping[str, Any]:
        """For each term of the loss, a mask of the places that count."""

    @property
    def image_size(self) -> int:
        """0 without images."""

    @property
    def padding_share(self) -> Any: ...

    def uses(self, part: str) -> bool:
        """Whether its loss depends on this part of the weights."""


class Collator(Protocol):
    """Makes a model's batches. It must be a frozen dataclass of plain values."""

    @property
    def image_size(self) -> int | None: ...

    @property
    def positions_beside(self) -> int:
        """What an example costs beyond its `shape`, in positions."""

    @property
    def visible_sizes(self) -> list[int]:
        """What `visible` can be for an example with an image."""

    def visible(self, example: Example) -> int:
        """The patches that the model takes of it."""

    def shape(self, example: Example) -> Shape:
        """Without padding."""

    def largest_shape(self, lengths: Lengths, has_image: bool, draws: bool) -> Shape: ...

    def __call__(self, examples: Sequence[Example], shape: Shape, visible: int = 0) -> Any: ...


class Network(Protocol):
    def terms(self, batch: Any, mode: Mode) -> Mapping[str, TokenScores | Array]:
        """For each of the batch's `scored`: its labels' scores, or each place's squared error."""

    def flops(self, batch: Any) -> Float32[Array, ""]:
        """Of a forward and a backward pass, without padding or recomputation."""
