"""A discrete autoencoder to train on one's own pages, in place of the paper's unreleased one.

Its codes are finite scalar quantisation's (Mentzer et al., 2023): each of five channels is rounded
to a few levels. Unlike a dVAE's softmax, that needs no temperature, nor a loss to keep codes used.
"""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float32, Int, UInt8

from udop_jax.layers.convolution import Convolution, Maps, in_blocks, out_of_blocks
from udop_jax.layers.linear import Linear
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import LayerNorm
from udop_jax.models.dimensions import Dimensions
from udop_jax.models.image_tokenizer.batch import IMAGE_SIZE, Batch

_LEVELS = np.array([8, 8, 8, 4, 4])
_STAGES = 3
_PAPER, _CONTRAST = 240, 32  # Of a scanned page's pixels: roughly their mean and deviation.


@dataclasses.dataclass(frozen=True)
class ImageTokenizerConfig(Dimensions):
    """`width` is the first stage's. Each later one has twice the one before."""

    width: int = 64
    image_codes: ClassVar[int] = math.prod(_LEVELS.tolist())


class Residual(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.spatial = Convolution(width, width, 3, rngs)
        self.output = Linear(width, width, rngs, biased=True, gain=0.5)

    def __call__(self, x: Maps, mode: Mode) -> Maps:
        return x + self.output(jax.nn.gelu(self.spatial(x, mode.dtype)), mode.dtype)


class Down(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.merge = Linear(4 * inputs, outputs, rngs, biased=True)
        self.residual = Residual(outputs, rngs)

    def __call__(self, x: Maps, mode: Mode) -> Maps:
        blocks = in_blocks(x)
        return self.residual(self.merge(blocks.reshape(*blocks.shape[:3], -1), mode.dtype), mode)


class Up(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.residual = Residual(inputs, rngs)
        self.output = Linear(inputs, 4 * outputs, rngs, biased=True, gain=0.5)

    def __call__(self, x: Maps, mode: Mode) -> Maps:
        return out_of_blocks(self.output(self.residual(x, mode), mode.dtype))


class ImageTokenizer(nnx.Module):
    def __init__(self, config: ImageTokenizerConfig, rngs: nnx.Rngs) -> None:
        widths = [3, *(config.width << stage for stage in range(_STAGES))]
        self.down = nnx.Dict(
            {f"stage_{n}": Down(widths[n], widths[n + 1], rngs) for n in range(_STAGES)}
        )
        self.norm = LayerNorm(widths[-1])
        self.output = Linear(widths[-1], len(_LEVELS), rngs, biased=True)
        self.embedding = Linear(len(_LEVELS), widths[-1], rngs, biased=True)
        self.up = nnx.Dict(
            {f"stage_{n}": Up(widths[n + 1], widths[n], rngs) for n in range(_STAGES)}
        )

    def _levels(self, batch: Batch, mode: Mode) -> Float32[Array, "batch 14 14 5"]:
        """Whole numbers from 0, through which gradients pass as if they were not rounded."""
        x = _standard(batch)
        for stage in range(_STAGES):
            x = self.down[f"stage_{stage}"](x, mode)
        exact = (jnp.tanh(self.output(self.norm(x), mode.dtype)) + 1) / 2 * (_LEVELS - 1)
        return exact + jax.lax.stop_gradient(jnp.round(exact) - exact)

    def _drawn(self, batch: Batch, mode: Mode) -> Maps:
        x = self.embedding(self._levels(batch, mode) / (_LEVELS - 1) * 2 - 1, mode.dtype)
        for stage in reversed(range(_STAGES)):
            x = self.up[f"stage_{stage}"](x, mode)
        return x

    def predict(self, batch: Batch, mode: Mode) -> Int[Array, "batch patches"]:
        digits = jnp.round(self._levels(batch, mode)).astype(jnp.int32)
        return (digits * np.cumprod([1, *_LEVELS[:-1]])).sum(axis=-1).reshape(len(digits), -1)

    def picture(self, batch: Batch, mode: Mode) -> UInt8[Array, "batch size size 3"]:
        return (
            (self._drawn(batch, mode) * _CONTRAST + _PAPER).round().clip(0, 255).astype(jnp.uint8)
        )

    def terms(self, batch: Batch, mode: Mode) -> dict[str, Float32[Array, " batch"]]:
        return {"pixels": jnp.square(self._drawn(batch, mode) - _standard(batch)).mean((1, 2, 3))}

    def flops(self, batch: Batch) -> Float32[Array, ""]:
        """Each kernel is applied once at each place of its stage's map."""
        stages = ((n, own[f"stage_{n}"]) for n in range(_STAGES) for own in (self.down, self.up))
        per_page = sum(
            (IMAGE_SIZE >> number + 1) ** 2 * weight.size
            for number, stage in stages
            for weight in jax.tree.leaves(nnx.state(stage))
            if weight.ndim == 2
        )
        return jnp.float32(6.0 * len(batch.pixels) * per_page)


def _standard(batch: Batch) -> Maps:
    return (jnp.asarray(batch.pixels, jnp.float32) - _PAPER) / _CONTRAST
