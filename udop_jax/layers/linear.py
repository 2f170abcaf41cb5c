"""Matrix products in mixed precision."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Float32

_Operands = tuple[Array, list[Array]]


def contract(equation: str, left: Array, right: Array) -> Float32[Array, "..."]:
    """An einsum that sums in float32, and never rounds float32 operands on an accelerator."""
    precision = "highest" if left.dtype == jnp.float32 else None
    return jnp.einsum(
        equation, left, right, precision=precision, preferred_element_type=jnp.float32
    )


def stored(x: Array) -> Array:
    """Has a CPU write the array out, where it would work it out again for each of its uses."""
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def on_two_rows_or_more(function: Callable[[Array], Array], rows: Array) -> Array:
    """A CPU multiplies a single row in a plain loop, three times as slowly as it does two."""
    if rows.shape[-2] > 1:
        return function(rows)
    return stored(function(stored(rows.repeat(2, axis=-2))))[..., :1, :]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _products(x: Array, kernels: list[Array], dtype: DTypeLike) -> list[Array]:
    return _forward(x, kernels, dtype)[0]


def _forward(x: Array, kernels: list[Array], dtype: DTypeLike) -> tuple[list[Array], _Operands]:
    x = x.astype(dtype)
    return [contract("ni,io->no", x, own.astype(dtype)) for own in kernels], (x, kernels)


def _backward(dtype: DTypeLike, operands: _Operands, gradients: list[Array]) -> _Operands:
    # Left to itself, autodiff keeps the gradient in float32, which halves these products' speed.
    (x, kernels), gradients = operands, [own.astype(dtype) for own in gradients]
    pairs = zip(gradients, kernels, strict=True)
    d_x = sum(contract("no,io->ni", gradient, kernel.astype(dtype)) for gradient, kernel in pairs)
    return jnp.asarray(d_x), [contract("ni,no->io", x, own) for own in gradients]


_products.defvjp(_forward, _backward)


def normal(rngs: nnx.Rngs, shape: tuple[int, ...], deviation: float) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), shape) * deviation)


def smooth(rngs: nnx.Rngs, shape: tuple[int, int], deviation: float) -> nnx.Param:
    """A table whose neighbouring rows are alike, so what is learnt at one place holds near it.

    With independent rows, a small dataset would see most of them only a few times.
    """
    phases = np.outer(np.linspace(0, np.pi, shape[0]), np.geomspace(1, 128, 16))
    waves = np.hstack([np.sin(phases), np.cos(phases)]) / 4
    return nnx.Param(waves @ normal(rngs, (32, shape[1]), deviation)[...])


class Linear(nnx.Module):
    """Takes operands of `dtype` in both the forward and the backward pass."""

    def __init__(
        self, inputs: int, outputs: int, rngs: nnx.Rngs, *, biased: bool, gain: float = 1.0
    ) -> None:
        """`gain` is the deviation of the first outputs, for inputs of unit variance."""
        self.kernel = normal(rngs, (inputs, outputs), gain * inputs**-0.5)
        self.bias = nnx.Param(jnp.zeros(outputs)) if biased else None

    def __call__(
        self, x: Float[Array, "*batch inputs"], dtype: DTypeLike
    ) -> Float32[Array, "*batch outputs"]:
        return together([self], x, dtype)[0]


class Frozen(nnx.Module):
    """A `Linear` for decoding, which has neither biases nor gradients, and mostly few rows.

    By timing on CPUs, a float32 kernel is best the left operand, and a bfloat16 one the right.
    """

    def __init__(self, kernel: Float[Array, "inputs outputs"], dtype: DTypeLike) -> None:
        self.is_left = dtype == "float32"
        self.kernel = nnx.Param((kernel.T if self.is_left else kernel).astype(dtype))

    def __call__(
        self, x: Float[Array, "*batch inputs"], dtype: DTypeLike
    ) -> Float32[Array, "*batch outputs"]:
        rows = x.reshape(-1, x.shape[-1]).astype(dtype)
        return on_two_rows_or_more(self._product, rows).reshape(*x.shape[:-1], -1)

    def _product(self, rows: Array) -> Array:
        if self.is_left:
            return stored(contract("oi,ni->on", self.kernel[...], rows)).T
        return contract("ni,io->no", rows, self.kernel[...])


def together(
    linears: Sequence[Linear | Frozen], x: Float[Array, "*batch inputs"], dtype: DTypeLike
) -> list[Float32[Array, "*batch outputs"]]:
    """Applies layers to the same input, which is cast once and kept once for their gradients."""
    trainable = [each for each in linears if isinstance(each, Linear)]
    if len(trainable) < len(linears):
        return [each(x, dtype) for each in linears]
    flat = _products(x.reshape(-1, x.shape[-1]), [each.kernel[...] for each in linears], dtype)
    outputs = (y.reshape(*x.shape[:-1], -1) for y in flat)
    return [
        y if each.bias is None else y + each.bias[...]
        for each, y in zip(trainable, outputs, strict=True)
    ]
