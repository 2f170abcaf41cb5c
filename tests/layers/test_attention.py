import jax
import jax.numpy as jnp
import numpy as np
import pytest

from udop_jax.layers.attention import attend
from udop_jax.layers.relative_bias import RelativeBias, causal_buckets, signed_buckets, summed


def plain(queries, keys, values, tables, buckets, mask):
    scores = queries @ keys.mT
    for table, own in zip(tables, buckets, strict=True):
        scores += table[own].transpose(0, 3, 1, 2)
    return jax.nn.softmax(jnp.where(mask[:, None], scores, -jnp.inf)) @ values


def ours(back_end, dtype):
    def attention(queries, keys, values, tables, buckets, mask):
        bias = summed(list(map(RelativeBias, tables, buckets))) if tables else None
        return attend(queries, keys, values, mask, bias, dtype=dtype, back_end=back_end)

    return attention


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
    ("back_end", "dtype", "length", "tolerance"),
    [
        ("blockwise", "float32", 5, 1e-5),
        ("blockwise", "float32", 731, 1e-5),
        ("blockwise", "bfloat16", 640, 2e-2),
        ("dense", "float32", 20, 1e-5),
    ],
)
def test_values_and_gradients_are_those_of_plain_attention(
    kind, back_end, dtype, length, tolerance
):
    arguments = problem(kind, length)
    actual = value_and_gradients(ours(back_end, dtype), arguments)
    for own, expected in zip(actual, value_and_gradients(plain, arguments), strict=True):
        assert np.linalg.norm(own - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(("back_end", "holds_all"), [("blockwise", False), ("dense", True)])
def test_only_the_dense_path_holds_all_scores(back_end, holds_all):
    arguments = problem("encoder", 2048)
    gradient = jax.grad(lambda *xs: ours(back_end, "bfloat16")(*xs).sum(), (0, 1, 2, 3))
    assert ("[2,3,2048,2048]" in str(jax.make_jaxpr(gradient)(*arguments))) == holds_all


@pytest.mark.parametrize(("limit", "signed"), [(128, True), (100, True), (128, False)])
def test_buckets_are_those_of_transformers(limit, signed):
    import torch
    from transformers.models.udop.modeling_udop import get_relative_position_bucket

    offsets = np.arange(-300, 301)
    expected = get_relative_position_bucket(torch.tensor(offsets), signed, 32, limit)
    own = (signed_buckets if signed else causal_buckets)(jnp.asarray(offsets), limit)
    assert own.tolist() == expected.tolist()
