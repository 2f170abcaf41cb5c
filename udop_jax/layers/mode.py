"""How one pass through a model is computed, as opposed to what its weights are."""

import dataclasses
import functools
from pathlib import Path
from typing import Self

import jax
from jaxtyping import ArrayLike

from udop_jax.errors import UdopError, unknown
from udop_jax.layers.dropout import Dropout
from udop_jax.layers.placement import Placement

CHOICES = {
    "dtype": ("auto", "bfloat16", "float32"),
    "attention": ("blockwise", "cudnn", "dense"),
    "remat": ("none", "keep_attention", "full"),
}

_AMPERE = 8.0


@functools.cache
def native_dtype() -> str:
    """bfloat16, except on a CPU or GPU that would have to emulate it, where float32 is faster."""
    device, cpu_info = jax.local_devices()[0], Path("/proc/cpuinfo")
    if device.platform == "cpu":
        is_native = cpu_info.exists() and "bf16" in cpu_info.read_text()
    else:
        is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
        is_native = not is_cuda or float(device.compute_capability) >= _AMPERE
    return "bfloat16" if is_native else "float32"


def check_choices(**settings: str) -> None:
    for name, chosen in settings.items():
        if chosen not in CHOICES[name]:
            raise unknown(name, str(chosen), CHOICES[name])


@dataclasses.dataclass(frozen=True)
class Mode:
    """None of these but `dropout` changes a result by more than rounding.

    Attributes:
        dtype: Of matrix products' operands, the softmax's exponentials among them. Sums and norms
            are always float32.
        attention: The back end.
        remat: What the backward pass recomputes of each layer: nothing, all but the attention
            function's result, or all.
        platform: "cpu", "gpu" or "tpu": what the program is shaped for.
    """

    dtype: str = "auto"
    attention: str = "blockwise"
    remat: str = "none"
    platform: str = dataclasses.field(default_factory=jax.default_backend)
    placement: Placement = dataclasses.field(default_factory=Placement)
    dropout: Dropout = dataclasses.field(default_factory=Dropout, compare=False)

    def __post_init__(self) -> None:
        check_choices(dtype=self.dtype, attention=self.attention, remat=self.remat)
        if self.dtype == "auto":
            object.__setattr__(self, "dtype", native_dtype())
        if self.attention == "cudnn" and (self.platform, self.dtype) != ("gpu", "bfloat16"):
            raise UdopError(
                "cuDNN's attention needs bfloat16 on an A100 or a later GPU, "
                f"not {self.dtype} on a {self.platform.upper()}"
            )

    def without_dropout(self) -> Self:
        """MAE's stacks have none."""
        return dataclasses.replace(self, dropout=Dropout())

    def for_layer(self, number: ArrayLike) -> Self:
        return dataclasses.replace(self, dropout=self.dropout.fork(number))
