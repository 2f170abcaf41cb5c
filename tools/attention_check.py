"""Each attention back end's values and gradients on this host's devices, against plain float32."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from udop_jax.layers.attention import attend
from udop_jax.layers.bias import Bias, GridBias, LookUp, SummedBias
from udop_jax.layers.mode import Mode
from udop_jax.layers.pattern import Pattern
from udop_jax.runner.partitioning import PjitPartitioner

TOLERANCE = {"float32": 1e-4, "bfloat16": 2e-2}
"""Of the error's norm, as a share of the true values'."""

RESULTS = ("output", "d_queries", "d_keys", "d_values", "d_tables")

_HEADS, _HEAD_SIZE = 16, 64


class Case(NamedTuple):
    """One of the models' uses of attention. `bias` makes the bias from `tables`."""

    name: str
    queries: int
    mask: Any
    tables: Any = None
    bias: Callable[[Any], Bias] | None = None

    def plain(self, queries: Any, keys: Any, values: Any, tables: Any) -> jax.Array:
        scores = jnp.matmul(queries, keys.mT, precision="highest")
        if self.bias:
            table, buckets = self.bias(tables).look_up()
            scores += jnp.moveaxis(table[buckets], -1, 1)
        weights = jax.nn.softmax(jnp.where(self.mask[:, None], scores, -jnp.inf))
        return jnp.matmul(weights, values, precision="highest")

    def ours(self, mode: Mode, queries: Any, keys: Any, values: Any, tables: Any) -> jax.Array:
        biased = self.bias and Pattern.biased(self.mask, self.bias(tables), mode)
        return attend(queries, keys, values, biased or Pattern(self.mask), mode)


def _cases(side: int, batch: int) -> Iterator[Case]:
    rng, length = np.random.default_rng(0), side * side
    padding = np.arange(length) < np.linspace(length, length // 2, batch)[:, None, None]

    def indices(count: int, *shape: int) -> jax.Array:
        # Or XLA would spend minutes folding the constants.
        return jax.lax.optimization_barrier(
            jax.random.randint(jax.random.key(count + sum(shape)), (*shape, length), 0, count)
        )

    def summed(*rows: int) -> Callable[[Any], Bias]:
        def bias(tables: Any) -> Bias:
            buckets = (jnp.roll(indices(32, own, length), n) for n, own in enumerate(rows))
            return SummedBias(list(map(LookUp, tables, buckets)))

        return bias

    def grid(table: Any) -> Bias:
        return GridBias(table, indices(3, batch, side), indices(32, batch, side))

    tables = rng.normal(size=(3, 32, _HEADS)).astype(np.float32)
    yield Case("encoder", length, padding, tables, summed(batch, batch, 1))
    yield Case("causal", length, np.tri(length, dtype=bool)[None], tables[:1], summed(1))
    yield Case("cross, odd", 127, padding)
    yield Case("vision decoder", length, padding, tables, grid)


def _results(attention: Callable[..., jax.Array], *arguments: Any) -> list[np.ndarray]:
    def both(*own: Any) -> list[jax.Array]:
        output, back = jax.vjp(attention, *own)
        waves = jnp.cos(jnp.arange(output.size)).reshape(output.shape)
        return jax.tree.leaves([output, back(waves)])

    return jax.device_get(jax.jit(both)(*arguments))


def checks(
    modes: list[Mode], side: int
) -> Iterator[tuple[str, Mode, Callable[[], dict[str, float]]]]:
    """Functions that find the errors on all devices, an even number of which split the heads."""
    placement = PjitPartitioner(2 - jax.device_count() % 2).placement()
    batch, rng = 2 * placement.parts("batch"), np.random.default_rng(1)

    def errors(case: Case, mode: Mode, arrays: Any, expected: Any) -> dict[str, float]:
        ours = functools.partial(case.ours, dataclasses.replace(mode, placement=placement))
        results = zip(RESULTS, _results(ours, *arrays, case.tables), expected, strict=False)
        return {
            n: float(np.linalg.norm(own - true) / np.linalg.norm(true)) for n, own, true in results
        }

    for case in _cases(side, batch):
        sizes = (case.queries, side * side, side * side)
        arrays = [rng.normal(0, 0.4, (batch, _HEADS, n, _HEAD_SIZE)).astype("f") for n in sizes]
        expected = _results(case.plain, *arrays, case.tables)
        for mode in modes:
            yield case.name, mode, functools.partial(errors, case, mode, arrays, expected)
