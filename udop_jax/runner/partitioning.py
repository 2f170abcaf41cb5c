"""Where arrays live. All of the policy is in the two tables here; models only name their axes.

The mesh has three axes. `replica` and `shard` both split the batch, and `shard` also splits the
weights and the optimiser's state (ZeRO-3). `model` splits the work within each layer.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from pydantic import PositiveInt

from udop_jax.errors import UdopError
from udop_jax.layers.placement import Placement

_RULES = {
    "batch": ("replica", "shard"),
    "heads": ("model",),
    "feed_forward": ("model",),
    "vocabulary": ("model",),
    "width": ("shard",),
    # Matrices outside the layers, whose other side seldom divides, and which a step gathers once.
    "stored": ("shard", "model"),
}

# The names of a weight's last axes, by the first expression that its path matches.
_AXES: dict[str, tuple[str | None, ...]] = {
    r"(query|key|value)/kernel": ("width", "heads"),
    r"(query|key|value)/bias|_bias$": ("heads",),
    r"attention/output/kernel": ("heads", "width"),
    r"expand/kernel": ("width", "feed_forward"),
    r"expand/bias": ("feed_forward",),
    r"reduce/kernel": ("feed_forward", "width"),
    r"bias$|scale$": (),
    r"output/kernel|layout/": ("stored", None),
    r"": (None, "stored"),
}

_SETTINGS = {"shard": "STATE_SHARDS", "model": "NUM_PARTITIONS"}


@dataclasses.dataclass(frozen=True)
class PjitPartitioner:
    """Has T5X's name, so that its binding of `num_partitions` works.

    Attributes:
        num_partitions: The devices that share each layer's heads and feed-forward units.
        state_shards: The groups of those among which weights and optimiser state are split.
    """

    num_partitions: PositiveInt = 1
    state_shards: PositiveInt | Literal["all"] = 1

    def placement(self, devices: Sequence[Any] | None = None) -> Placement:
        """By default over the devices of all hosts."""
        devices, partitions = devices or jax.devices(), self.num_partitions
        if len(devices) % partitions:
            raise UdopError(f"NUM_PARTITIONS is {partitions}, but must divide {_counted(devices)}")
        groups = len(devices) // partitions
        shards = groups if self.state_shards == "all" else self.state_shards
        if groups % shards:
            raise UdopError(
                f"STATE_SHARDS x NUM_PARTITIONS is {shards} x {partitions}, "
                f"but must divide {_counted(devices)}"
            )
        grid = _arranged(devices, (groups // shards, shards, partitions))
        mesh = Mesh(grid, ("replica", "shard", "model"), (AxisType.Auto,) * 3)
        return Placement(mesh, tuple(_RULES.items()))


def _counted(devices: Sequence[Any]) -> str:
    return f"the number of devices, {len(devices)}"


def _arranged(devices: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Later axes, which carry more traffic, get the closer devices."""
    if devices[0].platform == "tpu" and len({getattr(d, "slice_index", 0) for d in devices}) == 1:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    return np.reshape(sorted(devices, key=lambda d: (d.process_index, d.id)), shape)


def described(placement: Placement) -> str:
    assert placement.mesh
    return "{replica} replicas x {shard} state shards x {model} partitions".format(
        **placement.mesh.shape
    )


def for_inference(placement: Placement) -> Placement:
    """Without ZeRO, which would gather each layer again for each token that is decoded."""
    return dataclasses.replace(
        placement, rules=tuple((_RULES | {"width": (), "stored": ()}).items())
    )


def _axes(path: jax.tree_util.KeyPath, rank: int) -> tuple[str, tuple[str | None, ...]]:
    """A weight's name, and its axes' names. Adam's moments of it have the same."""
    name = re.sub(r"/[mn]u\b", "", jax.tree_util.keystr(path, simple=True, separator="/"))
    last = next(axes for pattern, axes in _AXES.items() if re.search(pattern, name))
    return name, (None,) * (rank - len(last)) + last if rank >= len(last) else ()


def shardings(placement: Placement, tree: Any) -> Any:
    """For weights, gradients or a whole training state, or for their shapes."""

    def sharding(path: jax.tree_util.KeyPath, x: Any) -> NamedSharding:
        name, axes = _axes(path, x.ndim)
        for axis, size in zip(axes, x.shape, strict=False):
            if size % placement.parts(axis):
                settings = " x ".join(_SETTINGS[each] for each in _RULES[axis or ""])
                own = name.removeprefix("weights/")
                is_table = own.endswith("_bias")
                what = (
                    f"heads of the {own.split('/')[0]}" if is_table else f"columns or rows of {own}"
                )
                raise UdopError(
                    f"{settings} is {placement.parts(axis)}, "
                    f"which does not divide the {size} {what}"
                )
        return placement.sharding(*axes)

    return jax.tree.map_with_path(sharding, tree)


def constrained[Tree](placement: Placement, weights: Tree, *, in_use: bool = False) -> Tree:
    """Inside `jax.jit`. For use, the matrices outside the layers are gathered."""

    def constrain(path: jax.tree_util.KeyPath, x: jax.Array) -> jax.Array:
        axes = _axes(path, x.ndim)[1]
        return placement.constrain(x, *(() if in_use and "stored" in axes else axes))

    return jax.tree.map_with_path(constrain, weights)


class DataShard(NamedTuple):
    """This host's part of the data. Hosts that hold parts of one model read the same."""

    number: int = 0
    total: int = 1
    is_first_reader: bool = True


def data_shard(placement: Placement) -> DataShard:
    assert placement.mesh
    rows: dict[int, list[int]] = {}
    for row, devices in enumerate(placement.mesh.devices.reshape(placement.parts("batch"), -1)):
        for host in {device.process_index for device in devices}:
            rows.setdefault(host, []).append(row)
    shards = sorted({tuple(own) for own in rows.values()})
    if {len(own) * len(shards) for own in shards} != {placement.parts("batch")}:
        raise UdopError(
            "hosts need equally many devices, and NUM_PARTITIONS must divide that number "
            "or be a multiple of it"
        )
    own = rows[jax.process_index()]
    first = min(host for host in rows if rows[host] == own)
    return DataShard(shards.index(tuple(own)), len(shards), first == jax.process_index())


def put_shard[Tree](placement: Placement, shard: DataShard, batch: Tree) -> Tree:
    """The whole batch, from each host's rows of it."""

    def whole(x: np.ndarray) -> jax.Array:
        shape = (len(x) * shard.total, *x.shape[1:])
        return jax.make_array_from_process_local_data(placement.sharding("batch"), x, shape)

    return jax.tree.map(whole, batch)
