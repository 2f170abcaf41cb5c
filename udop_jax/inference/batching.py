"""Which examples go through a model together, and the few shapes that they are padded to."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from udop_jax.models.padding import Shape


class Budget(NamedTuple):
    """What a device takes at once.

    Attributes:
        positions: In an encoder. Beyond a size that fills the device, batches only add padding.
        decoded_rows: Each token reads all of a decoder's weights, for however many rows.
        cache_bytes: Of those rows' keys and values.
        spare_rows: The most that may fill a batch up. An accelerator is better off with those
            than with one more batch.
    """

    positions: int
    decoded_rows: int
    cache_bytes: int
    spare_rows: int


CPU = Budget(positions=2048, decoded_rows=32, cache_bytes=2**30, spare_rows=4)
ACCELERATOR = Budget(positions=8192, decoded_rows=128, cache_bytes=2**32, spare_rows=64)


class Group(NamedTuple):
    """`places` are those of its examples. The last is repeated, to fill the batch."""

    places: list[int]
    shape: Shape


def _rounded_up(length: int) -> int:
    """To a multiple of 64, or from 2,048 on of a larger step, which is at most a sixteenth."""
    step = max(64, 2 ** (length.bit_length() - 5))
    return max(-(-length // step), 1) * step


def group_of(places: list[int], shapes: Sequence[Shape]) -> Group:
    longest = map(max, zip(*(shapes[place] for place in places), strict=True))
    return Group(places, Shape(*map(_rounded_up, longest)))


def power_of_two_within(count: int) -> int:
    return 2 ** (max(count, 1).bit_length() - 1)


def groups(
    shapes: Sequence[Shape], devices: int, most: Callable[[Shape], int], spare_rows: int
) -> Iterator[Group]:
    """Of similar length, longest first. Each device gets a power of two, up to `most`, of rows."""
    keys = [(_rounded_up(own.encoder), own.decoder) for own in shapes]
    order = sorted(range(len(shapes)), key=keys.__getitem__, reverse=True)
    while order:
        needed = -(-len(order) // devices)
        rows = power_of_two_within(min(2 * needed - 1, needed + spare_rows))
        while rows > max(most(group_of(order[: rows * devices], shapes).shape), 1):
            rows //= 2
        places, order = order[: rows * devices], order[rows * devices :]
        yield group_of(places + places[-1:] * (rows * devices - len(places)), shapes)
