"""Matrix products in mixed precision."""

import functools
from collections.abc import Sequence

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


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(x: Array, kernels: list[Array], dtype: DTypeLike) -> Array:
    """From [rows, inputs] to [rows, kernels, outputs]."""
    return _product_forward(x, kernels, dtype)[0]


def _joined(kernels: list[Array], dtype: DTypeLike) -> Array:
    return jnp.stack([kernel.astype(dtype) for kernel in kernels], axis=1)


def _product_forward(x: Array, kernels: list[Array], dtype: DTypeLike) -> tuple[Array, _Operands]:
    x = x.astype(dtype)
    return contract("ni,iko->nko", x, _joined(kernels, dtype)), (x, kernels)


def _product_backward(dtype: DTypeLike, operands: _Operands, gradient: Array) -> _Operands:
    # Left to itself, autodiff keeps the gradient in float32, which halves these products' speed.
    (x, kernels), gradient = operands, gradient.astype(dtype)
    d_x = contract("nko,iko->ni", gradient, _joined(kernels, dtype))
    # One product for all kernels would merge their axis with one that devices may split.
    return d_x, [contract("ni,no->io", x, own) for own in jnp.unstack(gradient, axis=1)]


_product.defvjp(_product_forward, _product_backward)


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


class Turned(nnx.Module):
    """A `Linear` for decoding, which has neither biases nor gradients, and mostly few rows.

    A CPU rearranges a product's right operand on every call, so here that is not the kernel.
    """

    def __init__(self, kernel: Float[Array, "outputs inputs"], dtype: DTypeLike) -> None:
        self.kernel = nnx.Param(kernel.astype(dtype))

    def __call__(
        self, x: Float[Array, "*batch inputs"], dtype: DTypeLike
    ) -> Float32[Array, "*batch outputs"]:
        y = contract("oi,ni->on", self.kernel[...], x.reshape(-1, x.shape[-1]).astype(dtype))
        return jax.lax.optimization_barrier(y).T.reshape(*x.shape[:-1], -1)


def together(
    linears: Sequence[Linear | Turned], x: Float[Array, "*batch inputs"], dtype: DTypeLike
) -> list[Float32[Array, "*batch outputs"]]:
    """Applies layers of one shape to the same input in a single product, which is faster."""
    joinable = [each for each in linears if isinstance(each, Linear)]
    if len(joinable) < len(linears):
        return [each(x, dtype) for each in linears]
    flat = _product(x.reshape(-1, x.shape[-1]), [each.kernel[...] for each in linears], dtype)
    outputs = jnp.unstack(flat.reshape(*x.shape[:-1], *flat.shape[1:]), axis=-2)
    return [
        y if each.bias is None else y + each.bias[...]
        for each, y in zip(joinable, outputs, strict=True)
    ]
