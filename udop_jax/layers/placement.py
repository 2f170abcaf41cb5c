"""Arrays' axes have names here. Which devices split them is for the runner's rules to say."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding


@dataclasses.dataclass(frozen=True)
class Placement:
    """`rules` pair the name of an array's axis with the mesh's axes that split it.

    Names are given from an array's first axis on. Without a mesh, everything is on one device.
    """

    mesh: Mesh | None = None
    rules: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def spec(self, *names: str | None) -> jax.P:
        return jax.P(*(dict(self.rules).get(name or "") or None for name in names))

    def sharding(self, *names: str | None) -> NamedSharding:
        assert self.mesh
        return NamedSharding(self.mesh, self.spec(*names))

    def parts(self, name: str | None) -> int:
        """Into how many an axis of this name is split."""
        sizes = self.mesh.shape if self.mesh else {}
        return math.prod(sizes[axis] for axis in dict(self.rules).get(name or "", ()))

    @property
    def is_split(self) -> bool:
        return self.mesh is not None and self.mesh.size > 1

    def constrain[Tree](self, tree: Tree, *names: str | None) -> Tree:
        """Inside `jax.jit`. An axis that has no name is whole on every device."""
        if not self.is_split:
            return tree
        return jax.lax.with_sharding_constraint(tree, self.sharding(*names))

    def on_each_device(
        self, function: Callable[..., Any], inputs: Any, output: jax.P
    ) -> Callable[..., Any]:
        """The function then sees only a device's own part of each array."""
        if not self.is_split:
            return function
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=output, check_vma=False
        )

    def put_batch[Tree](self, batch: Tree) -> Tree:
        """From NumPy arrays that every host has whole."""
        if self.mesh is None:
            return jax.device_put(batch)
        return put(batch, jax.tree.map(lambda _: self.sharding("batch"), batch))


def put[Tree](tree: Tree, shardings: Any) -> Tree:
    """Like `jax.device_put`, which would first send NumPy arrays around to compare the hosts'."""

    def one(x: Any, sharding: NamedSharding) -> jax.Array:
        if isinstance(x, jax.Array):
            return jax.device_put(x, sharding)
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(one, tree, shardings)
