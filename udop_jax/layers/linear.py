"""Matrix products in mixed precision, and the layers that are little more than one."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Float32

NORM_EPSILON = 1e-6


def contract(equation: str, left: Array, right: Array) -> Float32[Array, "..."]:
    """An einsum that sums in float32, and never rounds float32 operands on an accelerator."""
    precision = "highest" if left.dtype == jnp.float32 else None
    return jnp.einsum(
        equation, left, right, precision=precision, preferred_element_type=jnp.float32
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
    return _product_forward(x, kernel, dtype)[0]


def _product_forward(
    x: Array, kernel: Array, dtype: DTypeLike
) -> tuple[Array, tuple[Array, Array]]:
    operands = x.astype(dtype), kernel.astype(dtype)
    return contract("ni,io->no", *operands), operands


def _product_backward(
    dtype: DTypeLike, operands: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    # Left to itself, autodiff keeps the gradient in float32, which halves these products' speed.
    (x, kernel), gradient = operands, gradient.astype(dtype)
    return contract("no,io->ni", gradient, kernel), contract("ni,no->io", x, gradient)


_product.defvjp(_product_forward, _product_backward)


def project(
    x: Float[Array, "*batch inputs"], kernel: Float[Array, "inputs outputs"], dtype: DTypeLike
) -> Float32[Array, "*batch outputs"]:
    """`x @ kernel`, with operands of `dtype` in both the forward and the backward pass."""
    return _product(x.reshape(-1, x.shape[-1]), kernel, dtype).reshape(*x.shape[:-1], -1)


def normal(rngs: nnx.Rngs, shape: tuple[int, ...], deviation: float) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), shape) * deviation)


class RMSNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width))

    def __call__(self, x: Float32[Array, "*batch width"]) -> Float32[Array, "*batch width"]:
        mean_square = jnp.square(x).mean(axis=-1, keepdims=True)
        return x * jax.lax.rsqrt(mean_square + NORM_EPSILON) * self.scale[...]
