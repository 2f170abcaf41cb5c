"""How one pass through a model is computed, as opposed to what its weights are."""

import dataclasses
import functools
from pathlib import Path
from typing import Self

import jax
from jaxtyping import ArrayLike

from udop_jax.errors import unknown
from udop_jax.layers.attention import BACK_ENDS
from udop_jax.layers.dropout import Dropout

DTYPES = ("auto", "bfloat16", "float32")


@functools.cache
def native_dtype() -> str:
    """bfloat16, except on a CPU that would have to emulate it, where float32 is faster."""
    cpu_info = Path("/proc/cpuinfo")
    if jax.default_backend() != "cpu" or (cpu_info.exists() and "bf16" in cpu_info.read_text()):
        return "bfloat16"
    return "float32"


@dataclasses.dataclass(frozen=True)
class Mode:
    """`dtype` is that of matrix products' operands. Sums, norms and softmax are always float32."""

    dtype: str = "auto"
    attention: str = "blockwise"
    dropout: Dropout = dataclasses.field(default_factory=Dropout, compare=False)

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise unknown("dtype", str(self.dtype), DTYPES)
        if self.attention not in BACK_ENDS:
            raise unknown("attention back end", self.attention, BACK_ENDS)
        if self.dtype == "auto":
            object.__setattr__(self, "dtype", native_dtype())

    def without_dropout(self) -> Self:
        """MAE's stacks have none."""
        return dataclasses.replace(self, dropout=Dropout())

    def for_layer(self, number: ArrayLike) -> Self:
        return dataclasses.replace(self, dropout=self.dropout.fork(number))
