"""Which examples go through a model together, and the few shapes that they are padded to."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp

from udop_jax.checkpoints.model import Manifest
from udop_jax.layers.mode import Mode
from udop_jax.models.padding import Shape
from udop_jax.models.udop.config import UdopConfig

_FEWEST_POSITIONS = 256  # What the shortest example counts as.
_CACHE_SHARE = 8  # A decoder's keys and values take at most an eighth of an accelerator.


class Budget(NamedTuple):
    """What a device takes at once.

    Attributes:
        positions: In an encoder. Beyond a size that fills the device, batches only add padding.
        decoded_rows: Each token reads all of a decoder's weights, for however many rows.
        cache_bytes: Of those rows' keys and values.
        spare_rows: The most that may fill a batch up. An accelerator is better off with those
            than with one more batch.
    """

    positions: int = 2048
    decoded_rows: int = 32
    cache_bytes: int = 2**30
    spare_rows: int = 4

    @classmethod
    def of(cls, mode: Mode) -> Self:
        """The defaults are a CPU's. Rounding the memory makes all hosts agree on it."""
        if mode.platform == "cpu":
            return cls()
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)
        return cls(8192, 128, _power_of_two_within(memory // _CACHE_SHARE), spare_rows=64)


class Group(NamedTuple):
    """`places` are those of its examples. The last is repeated, to fill the batch."""

    places: tuple[int, ...]
    shape: Shape


@dataclasses.dataclass(frozen=True)
class Batching:
    """Of examples that have these `shapes`. Each device gets a power of two of rows."""

    shapes: Sequence[Shape]
    manifest: Manifest
    mode: Mode
    budget: Budget

    def for_one_pass(self) -> Iterator[Group]:
        return self._groups(self._encoded_rows)

    def for_decoding(self, beams: int) -> Iterator[Group]:
        return self._groups(lambda shape: self._decoded_rows(shape, beams))

    def parts(self, group: Group) -> list[Group]:
        """A decoder's large batch as an encoder takes it: in equal parts, each at its length."""
        rows = _power_of_two_within(self._encoded_rows(group.shape)) * self._devices
        starts = range(0, len(group.places), rows)
        return [self._group(group.places[start : start + rows]) for start in starts]

    @property
    def _devices(self) -> int:
        return self.mode.placement.parts("batch")

    def _positions(self, shape: Shape) -> int:
        return shape.encoder + self.manifest.collator.positions_beside

    def _encoded_rows(self, shape: Shape) -> int:
        return self.budget.positions // max(self._positions(shape), _FEWEST_POSITIONS)

    def _decoded_rows(self, shape: Shape, beams: int) -> int:
        config = cast(UdopConfig, self.manifest.architecture)
        positions = self._positions(shape) + beams * shape.decoder
        numbers = 2 * config.decoder_layers * config.heads * config.head_size * positions
        cached = self.budget.cache_bytes // (numbers * jnp.dtype(self.mode.dtype).itemsize)
        return min(cached, self.budget.decoded_rows // beams)

    def _group(self, places: Sequence[int]) -> Group:
        longest = map(max, zip(*(self.shapes[place] for place in places), strict=True))
        return Group(tuple(places), Shape(*map(_rounded_up, longest)))

    def _groups(self, most_rows: Callable[[Shape], int]) -> Iterator[Group]:
        """Of similar length, longest first."""
        keys = [(_rounded_up(own.encoder), own.decoder) for own in self.shapes]
        order, devices = sorted(range(len(keys)), key=keys.__getitem__, reverse=True), self._devices
        while order:
            needed = -(-len(order) // devices)
            rows = _power_of_two_within(min(2 * needed - 1, needed + self.budget.spare_rows))
            while rows > max(most_rows(self._group(order[: rows * devices]).shape), 1):
                rows //= 2
            places, order = order[: rows * devices], order[rows * devices :]
            yield self._group(places + places[-1:] * (rows * devices - len(places)))


def _rounded_up(length: int) -> int:
    """To a multiple of 64, or from 2,048 on of a larger step, which is at most a sixteenth."""
    step = max(64, 2 ** (length.bit_length() - 5))
    return max(-(-length // step), 1) * step


def _power_of_two_within(count: int) -> int:
    return 2 ** (max(count, 1).bit_length() - 1)
