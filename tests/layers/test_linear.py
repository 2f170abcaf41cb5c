import jax
import numpy as np
import pytest
from flax import nnx

from udop_jax.layers.linear import Linear, together


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("count", [1, 3])
def test_gradients_of_layers_with_one_input_are_each_layers_own(dtype, count):
    rng = np.random.default_rng(0)
    # Small whole numbers, which bfloat16 holds exactly.
    x, kernels, slopes = (
        rng.integers(-4, 5, shape).astype(np.float32)
        for shape in [(32, 16), (count, 16, 24), (count, 32, 24)]
    )

    def total(x, kernels):
        layers = [Linear(16, 24, nnx.Rngs(0), biased=False) for _ in kernels]
        for layer, kernel in zip(layers, kernels, strict=True):
            layer.kernel[...] = kernel
        return sum((y * s).sum() for y, s in zip(together(layers, x, dtype), slopes, strict=True))

    d_x, d_kernels = jax.jit(jax.grad(total, (0, 1)))(x, kernels)
    np.testing.assert_array_equal(d_x, (slopes @ kernels.mT).sum(axis=0))
    np.testing.assert_array_equal(d_kernels, x.T @ slopes)
