"""Where arrays live: every device has all the weights and a share of each batch."""

import dataclasses
from typing import Self

import jax
from jax.sharding import AxisType, NamedSharding


@dataclasses.dataclass(frozen=True)
class Partitioning:
    state: NamedSharding
    batch: NamedSharding

    @classmethod
    def data_parallel(cls) -> Self:
        mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
        return cls(NamedSharding(mesh, jax.P()), NamedSharding(mesh, jax.P("data")))
