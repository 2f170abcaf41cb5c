"""What training and decoding ask of a network."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Float32, Int

from udop_jax.layers.mode import Mode
from udop_jax.layers.output import TokenScores

Weights = dict[str, Any]
"""Plain nested dictionaries of float32 arrays: what is optimised, sharded and saved."""

Sharder = Callable[[Any], Any]
"""From a tree of weights, or of their shapes, to the same tree of shardings."""

NextToken = Callable[
    [Int[Array, " rows"], Int[Array, ""], Any], tuple[Float32[Array, "rows choices"], Any]
]
"""From each row's previous token, the position and a cache, to logits and the next cache."""


class Drawing(NamedTuple):
    """Normalised pixels, drawn where they were masked, and each patch's mean squared error."""

    patches: Float32[Array, "batch patches 768"]
    errors: Float32[Array, "batch patches"]


class Network(Protocol):
    def draw(self, batch: Any, mode: Mode) -> Drawing: ...

    def score(self, batch: Any, mode: Mode) -> TokenScores: ...

    def flops(self, batch: Any) -> Float32[Array, ""]:
        """Of a forward and a backward pass, without padding or recomputation."""

    def start_decoding(
        self,
        inputs: Any,
        beams: int,
        length: int,
        choices: Int[Array, " choices"] | None,
        mode: Mode,
    ) -> tuple[NextToken, Any]: ...
