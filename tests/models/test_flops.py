import math

import jax
import jax.extend
import numpy as np
import pytest

from tests import support
from udop_jax.documents import synthetic
from udop_jax.layers.mode import Mode
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.flops import training_flops
from udop_jax.models.weights import bind, weight_shapes
from udop_jax.objectives import Lengths, self_supervised
from udop_jax.objectives.reconstruction import ImageReconstruction


def products(jaxpr):
    """The operations of a program's matrix products, read off the program itself."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * equation.outvars[0].aval.size
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            total += equation.params.get("length", 1) * products(inner)
    return total


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("draws", [False, True])
def test_a_step_counts_three_times_the_forward_passs_products_and_no_padding(
    vocabulary, dual, draws
):
    vision = support.VISION_DECODER, support.VISION_ENCODER if dual else None
    config = UdopConfig(256, 4, 32, 512, 3, 2, len(vocabulary), False, *vision)
    objective = ImageReconstruction() if draws else self_supervised.LAYOUT_MODELING
    (example,) = objective(synthetic.slip(0), vocabulary, Lengths(), np.random.default_rng(0))
    batch = support.collate([example], 224, dual=dual)

    def forward(weights):
        network = bind(config, weights)
        return (network.draw if draws else network.score)(batch, Mode("float32", "dense"))

    expected = 3 * products(jax.make_jaxpr(forward)(weight_shapes(config)).jaxpr)
    if not dual:  # The program also embeds a patch for the tokens that have none, and drops it.
        expected -= 3 * 2 * 768 * 256 * (batch.inputs.patches < 0).sum()
    assert training_flops(config, batch) == pytest.approx(expected, rel=1e-3)
    padded = support.collate([example] * 2, 224, spare=(9, 9), dual=dual)
    assert training_flops(config, padded) == pytest.approx(2 * training_flops(config, batch))
