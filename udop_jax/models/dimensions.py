"""What all architectures' configs share."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from udop_jax.errors import UdopError


@dataclasses.dataclass(frozen=True)
class Dimensions:
    """Fields of the type `int` are sizes, and must be positive."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (isinstance(value, int) and value > 0):
                name = f"{type(self).__name__}.{field.name}"
                raise UdopError(f"{name} must be a positive integer, not {value!r}")

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(**content)
