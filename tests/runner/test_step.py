import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from udop_jax import UdopError
from udop_jax.layers.mode import Mode
from udop_jax.layers.output import token_scores
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import Loss

RNG = np.random.default_rng(0)


def test_the_loss_and_its_gradient_are_pytorchs():
    states, table = RNG.normal(size=(2, 3, 4)).astype("f"), RNG.normal(size=(9, 4)).astype("f")
    real = np.array([[1, 1, 1], [1, 0, 0]], bool)
    batch = types.SimpleNamespace(
        scored={"text": real}, targets=RNG.integers(0, 9, (2, 3)), target_mask=real
    )

    def ours(states, table):
        class Network:
            def terms(self, batch, mode):
                return {"text": token_scores(states, table, jnp.asarray(batch.targets), mode.dtype)}

        return Loss(z_loss=0.01, label_smoothing=0.1)(Network(), batch, Mode("float32"))[0]

    leaves = [torch.tensor(x, requires_grad=True) for x in (states, table)]
    logits = (leaves[0] @ leaves[1].T)[torch.tensor(batch.target_mask)]
    labels = torch.tensor(batch.targets[batch.target_mask])
    expected = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
    expected = expected + 0.01 * logits.logsumexp(-1).square().mean()
    expected.backward()
    value, gradients = jax.value_and_grad(ours, (0, 1))(states, table)
    assert value == pytest.approx(expected.item(), rel=1e-5)
    for gradient, leaf in zip(gradients, leaves, strict=True):
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-5)


def test_the_default_optimiser_is_pytorchs_adamw_with_the_papers_settings():
    weights = {"kernel": RNG.normal(size=(3, 3)).astype("f")}
    kernel = torch.tensor(weights["kernel"], requires_grad=True)
    theirs = torch.optim.AdamW([kernel], lr=0.1, betas=(0.9, 0.98), weight_decay=0.01)
    ours = AdamW(learning_rate=0.1, warmup_steps=0)
    state = ours.init(weights)
    for step, size in enumerate((5, 0.1, 2)):
        gradient = RNG.normal(0, size, (3, 3)).astype("f")
        weights, state = ours.update(weights, state, {"kernel": gradient}, step)
        kernel.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([kernel], 1.0)
        theirs.step()
    np.testing.assert_allclose(weights["kernel"], kernel.detach(), atol=1e-5)


def test_the_rate_warms_up_and_then_falls():
    rate = AdamW(learning_rate=1.0, warmup_steps=10, decay_steps=110).rate
    assert [float(rate(step)) for step in (0, 9, 60, 500)] == pytest.approx([0.1, 1, 0.5, 0.01])


def test_relative_rates_follow_each_layers_size_and_multipliers_apply():
    weights = {"stack": {"layers": {"w": jnp.array([[2.0, 2], [20, 20]])}}, "x_bias": jnp.zeros(1)}
    settings = AdamW(0.1, 0, weight_decay=0, relative=True, multipliers={"_bias$": 3})
    gradients = jax.tree.map(jnp.ones_like, weights)
    new, _ = settings.update(weights, settings.init(weights), gradients, 0)
    np.testing.assert_allclose(new["stack"]["layers"]["w"], [[1.8] * 2, [18] * 2], rtol=1e-4)
    np.testing.assert_allclose(new["x_bias"], [-0.3], rtol=1e-4)
    with pytest.raises(UdopError, match="did you mean 'x_bias'"):
        AdamW(multipliers={"x_bais": 3}).check_multipliers(weights)
