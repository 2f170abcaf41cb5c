import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from udop_jax.layers import blockwise
from udop_jax.layers.attention import attend
from udop_jax.layers.bias import GridBias, LookUp, SummedBias
from udop_jax.layers.distances import causal_buckets, signed_buckets
from udop_jax.layers.mode import Mode
from udop_jax.layers.pattern import Pattern

BY_XLA = functools.partial(jax.nn.dot_product_attention, implementation="xla")


def plain(queries, keys, values, tables, buckets, mask):
    scores = queries @ keys.mT
    for table, own in zip(tables, buckets, strict=True):
        scores += table[own].transpose(0, 3, 1, 2)
    return jax.nn.softmax(jnp.where(mask[:, None], scores, -jnp.inf)) @ values


def ours(back_end, dtype, platform="cpu"):
    mode = Mode(dtype, back_end, platform=platform)

    def attention(queries, keys, values, tables, buckets, mask):
        bias = SummedBias(list(map(LookUp, tables, buckets)))
        pattern = Pattern.biased(mask, bias, mode) if tables else Pattern(mask)
        return attend(queries, keys, values, pattern, mode)

    return attention


def in_place_of_cudnn(queries, keys, values, bias, mask, scale, implementation):
    """Demands what cuDNN does of its operands. Only a GPU can test the kernel itself."""
    lengths = queries.shape[1], keys.shape[1]
    assert implementation == "cudnn" and not any(length % 2 for length in lengths)
    assert all(x.shape[2:] == lengths for x in (bias, mask) if x is not None)
    assert all(x.dtype == jnp.bfloat16 for x in (queries, keys, values, bias) if x is not None)
    widened = jax.tree.map(lambda x: x.astype(jnp.float32), (queries, keys, values, bias))
    return BY_XLA(*widened, mask, scale=scale).astype(jnp.bfloat16)


def problem(kind, length):
    rng = np.random.default_rng(length)
    keys = 90 if kind == "cross" else length
    count, rows = {"encoder": (3, 2), "causal": (1, 1), "cross": (0, 0)}[kind]
    arrays = [rng.normal(0, 0.6, (2, 3, n, 8)).astype(np.float32) for n in (length, keys, keys)]
    tables = [jnp.asarray(rng.normal(size=(32, 3)), jnp.float32) for _ in range(count)]
    buckets = [jnp.asarray(rng.integers(0, 32, (rows, length, keys))) for _ in range(count)]
    padding = np.arange(keys) < np.array([keys, keys // 2 + 1])[:, None, None]
    return (
        *arrays,
        tables,
        buckets,
        np.tri(length, dtype=bool)[None] if kind == "causal" else padding,
    )


def value_and_gradients(attention, arguments):
    def both(*differentiated):
        output, back = jax.vjp(lambda *xs: attention(*xs, *arguments[4:]), *differentiated)
        return output, back(jnp.cos(jnp.arange(output.size)).reshape(output.shape))

    return jax.tree.leaves(jax.jit(both)(*arguments[:4]))


@pytest.mark.parametrize("kind", ["encoder", "causal", "cross"])
@pytest.mark.parametrize(
    ("back_end", "dtype", "platform", "length", "tolerance"),
    [
        ("blockwise", "float32", "cpu", 5, 1e-5),
        ("blockwise", "float32", "cpu", 731, 1e-5),
        ("blockwise", "bfloat16", "cpu", 640, 2e-2),
        ("blockwise", "float32", "tpu", 531, 1e-5),
        ("blockwise", "bfloat16", "gpu", 300, 2e-2),
        ("cudnn", "bfloat16", "gpu", 75, 2e-2),
        ("dense", "float32", "cpu", 20, 1e-5),
    ],
)
def test_values_and_gradients_are_those_of_plain_attention(
    kind, back_end, dtype, platform, length, tolerance, monkeypatch
):
    monkeypatch.setattr(blockwise, "_ACCELERATOR_SCORES", 1)  # Several blocks, of 128 queries.
    monkeypatch.setattr(jax.nn, "dot_product_attention", in_place_of_cudnn)
    arguments = problem(kind, length)
    actual = value_and_gradients(ours(back_end, dtype, platform), arguments)
    for own, expected in zip(actual, value_and_gradients(plain, arguments), strict=True):
        assert np.linalg.norm(own - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["encoder", "cross"])
def test_a_single_query_has_plain_attentions_values_and_gradients(kind):
    queries, keys, values, tables, buckets, mask = problem(kind, 9)
    arguments = queries[:, :, :1], keys, values, tables, [own[:, :1] for own in buckets], mask
    found, true = (value_and_gradients(f, arguments) for f in (ours("blockwise", "float32"), plain))
    jax.tree.map(lambda *own: np.testing.assert_allclose(*own, atol=1e-4), found, true)


@pytest.mark.parametrize(("back_end", "holds_all"), [("blockwise", False), ("dense", True)])
def test_only_the_dense_path_holds_all_scores(back_end, holds_all):
    arguments = problem("encoder", 2048)
    gradient = jax.grad(lambda *xs: ours(back_end, "bfloat16")(*xs).sum(), (0, 1, 2, 3))
    assert ("[2,3,2048,2048]" in str(jax.make_jaxpr(gradient)(*arguments))) == holds_all


def test_both_forms_of_a_grid_bias_are_its_table_at_each_querys_row_and_column():
    rng = np.random.default_rng(0)
    table = jnp.asarray(rng.normal(size=(6, 5, 2)), jnp.float32)
    down, across = rng.integers(0, 6, (2, 3, 7)), rng.integers(0, 5, (2, 4, 7))
    rows, columns = np.divmod(np.arange(12), 4)
    expected = table[down[:, rows], across[:, columns]]
    bias = GridBias(table, jnp.asarray(down), jnp.asarray(across))
    np.testing.assert_array_equal(bias.look_up().table[bias.look_up().buckets], expected)
    np.testing.assert_allclose(bias.dense("float32"), expected.transpose(0, 3, 1, 2), atol=1e-6)


@pytest.mark.parametrize(("platform", "looks_up"), [("cpu", True), ("gpu", False), ("tpu", False)])
def test_accelerators_get_no_gather_and_no_scatter(platform, looks_up):
    gradient = jax.grad(lambda *xs: ours("blockwise", "bfloat16", platform)(*xs).sum(), (0, 3))
    program = str(jax.make_jaxpr(gradient)(*problem("encoder", 64)))
    assert ("gather" in program, "scatter" in program) == (looks_up, looks_up)


@pytest.mark.parametrize(("limit", "signed"), [(128, True), (100, True), (128, False)])
def test_buckets_are_those_of_transformers(limit, signed):
    import torch
    from transformers.models.udop.modeling_udop import get_relative_position_bucket

    offsets = np.arange(-300, 301)
    expected = get_relative_position_bucket(torch.tensor(offsets), signed, 32, limit)
    own = (signed_buckets if signed else causal_buckets)(jnp.asarray(offsets), limit)
    assert own.tolist() == expected.tolist()
